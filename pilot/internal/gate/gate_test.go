package gate_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestHolding(t *testing.T) {
	type step struct {
		change   docs
		held     []string
		clusters string
	}
	held := func(each ...string) []string { return each }
	for name, steps := range map[string][]step{
		"a broken file keeps its content, and blocks no addition": {
			{docs{"a": broken, "new": cluster("new")}, held("a: "), "a b new"},
			{docs{"a": conf.File(conf.Cluster("a"), conf.Cluster("a2"))}, nil, "a a2 b new"},
		},
		"a file is held whole": {
			{docs{"new": conf.File(conf.Cluster("new"), conf.Route("r2", conf.To("nope")))}, held(`new: new:3:`), "a b"},
		},
		"undoing an edit ends its hold": {
			{docs{"a": broken}, held("a: "), "a b"},
			{docs{"a": cluster("a")}, nil, "a b"},
		},
		"a file is tried again when what it needs appears": {
			{docs{"r": route("r", "c")}, held(`r: cluster "c" is not defined`), "a b"},
			{docs{"c": cluster("c")}, nil, "a b c"},
		},
		"a misspelt name gets a suggestion": {
			{docs{"c": cluster("payments"), "r": route("r", "paymnets")}, held(`r: did you mean "payments"?`), "a b payments"},
		},
		"a name that is in a held file is traced there": {
			{docs{"c": cluster("c") + broken, "r": route("r", "c")}, held("c: ", "r: it is in c, which is held"), "a b"},
		},
		"files that need each other are accepted together": {
			{docs{"x": conf.File(conf.Cluster("x"), conf.Route("rx", conf.To("y")))}, held("x: "), "a b"},
			{docs{"y": conf.File(conf.Cluster("y"), conf.Route("ry", conf.To("x")))}, nil, "a b x y"},
		},
		"a deletion waits until nothing uses it": {
			{docs{"a": deleted}, held(`a: cluster "a" is removed from a, but route "r" still uses it`), "a b"},
			{docs{"r": route("r", "b")}, nil, "b"},
		},
		"an assignment in use stays": {
			{docs{"e": conf.File(conf.Assignment("a", "10.0.0.1:80"))}, nil, "a b"},
			{docs{"e": deleted}, held(`e: assignment "a" is removed`), "a b"},
			{docs{"e": conf.File(conf.Assignment("a"))}, held("e: pilot approve"), "a b"},
		},
		"a duplicate names both places, and the newcomer is held": {
			{docs{"0": cluster("b")}, held(`0: 0:2:3: resources[0]: cluster "b" is defined twice: here and at b:2`), "a b"},
			{docs{"b": deleted}, nil, "a b"},
		},
		"a duplicate within a file": {
			{docs{"b": conf.File(conf.Cluster("b"), conf.Cluster("b"))}, held("b: b:3:3"), "a b"},
		},
		"a clash with a file that is held anyway is none": {
			{docs{"x": conf.File(conf.Cluster("a"), conf.Cluster("c")), "y": cluster("c")}, held("x: defined twice"), "a b c"},
		},
		"a move in one change": {
			{docs{"a": deleted, "moved": cluster("a")}, nil, "a b"},
		},
		"a removal waits for a file that was held in the same change": {
			{docs{"b": deleted, "moved": broken}, held("b: waits for moved", "moved: "), "a b"},
			{docs{"moved": broken + "{"}, held("b: waits for moved", "moved: "), "a b"},
			{docs{"moved": cluster("other")}, nil, "a other"},
		},
		"a removal goes on when the held file is given up": {
			{docs{"b": deleted, "moved": broken}, held("b: ", "moved: "), "a b"},
			{docs{"moved": deleted}, nil, "a"},
		},
		"a removal does not wait for an older hold": {
			{docs{"old": broken}, held("old: "), "a b"},
			{docs{"b": deleted}, held("old: "), "a"},
		},
		"a whole move does not wait": {
			{docs{"b": deleted, "moved": cluster("b"), "other": broken}, held("other: "), "a b"},
		},
		"an empty or foreign file is no deletion": {
			{docs{"b": ""}, held("b: empty"), "a b"},
			{docs{"b": "# only a comment\n"}, held("b: empty"), "a b"},
			{docs{"b": "services: {web: {image: nginx}}\n"}, held("b: no Envoy config"), "a b"},
			{docs{"b": conf.File()}, nil, "a"},
		},
		"a new empty file is no error": {
			{docs{"new": ""}, nil, "a b"},
		},
		"two listeners on one address": {
			{docs{"l1": conf.File(listener("l1", 80))}, nil, "a b"},
			{docs{"l0": conf.File(listener("l0", 80))}, held(`l0: same address, 127.0.0.1:80, as listener "l1" at l1:2`), "a b"},
			{docs{"l1": conf.File(listener("l1", 81))}, nil, "a b"},
			{docs{"l0": conf.File(listener("l0", 81)), "l1": conf.File(listener("l1", 80))}, nil, "a b"},
		},
		"a selector sees the base and wider selectors": {
			{docs{"eu": scoped("eu", "cluster: [edge], locality: {region: [eu-1]}", 0, conf.Route("r2", conf.To("e")), conf.Route("r3", conf.To("a")))}, held("eu: "), "a b"},
			{docs{"edge": scoped("edge", "cluster: [ed*]", 0, conf.Cluster("e"))}, nil, "a b"},
			{docs{"r": route("r", "e")}, held("r: only for proxies that match cluster=ed*"), "a b"},
		},
		"an override that hides a clash cannot go": {
			{docs{
				"base":  conf.File(listener("l", 80)),
				"moved": scoped("moved", "cluster: [edge]", 0, listener("l", 81)),
				"own":   scoped("own", "cluster: [edge]", 0, listener("own", 80)),
			}, nil, "a b"},
			{docs{"moved": deleted}, held("moved: same address"), "a b"},
		},
		"what a gRPC listener reaches must suit gRPC": {
			{docs{"b": conf.File(conf.Typed("config.cluster.v3.Cluster", "name: b, type: ORIGINAL_DST, lb_policy: CLUSTER_PROVIDED"))}, nil, "a b"},
			{docs{"g": conf.File(conf.GRPCListener("g", conf.RDS("r")))}, nil, "a b"},
			{docs{"r": route("r", "b")}, held("r: gRPC"), "a b"},
			{docs{"b": cluster("b")}, nil, "a b"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t, docs{"a": cluster("a"), "b": cluster("b"), "r": route("r", "a")})
			for _, s := range steps {
				r.apply(s.change)
				r.wantHeld(s.held...)
				r.wantServed(anyone, discovery.Cluster, s.clusters)
			}
		})
	}
}

func TestWhatWouldFailGRPCCallsWarnsWhileAListenerLeadsToIt(t *testing.T) {
	r := started(t, docs{
		"a": cluster("a"),
		"e": strings.Replace(conf.File(conf.Assignment("a", "10.0.0.1:80")), "load_balancing_weight: 1, ", "", 1),
		"r": strings.Replace(route("r", "a"), "*", "other.test", 1),
	})
	wantWarned := func(want string) {
		t.Helper()
		var names []string
		for _, d := range r.Status().Documents {
			names = append(names, d.Name)
		}
		if r.wantHeld(); strings.Join(names, " ") != want {
			t.Fatalf("warnings on %q, want on %q", names, want)
		}
	}
	wantWarned("")
	r.apply(docs{"g": conf.File(conf.GRPCListener("g", conf.RDS("r")))})
	wantWarned("e r")
	r.apply(docs{"g": deleted})
	wantWarned("")
}

func TestExternalClustersNeedNoDefinition(t *testing.T) {
	r := started(t, docs{"r": route("r", "sidecar-1")}, func(o *gate.Options) { o.ExternalClusters = []string{"sidecar-*"} })
	r.wantServed(anyone, discovery.Cluster, "")
}

func TestAClusterWithoutAnAssignmentGetsAnEmptyOne(t *testing.T) {
	r := started(t, docs{"a": cluster("a")})
	if got := r.fileOf(anyone, discovery.Endpoint, "a"); !strings.HasPrefix(got, "empty") {
		t.Fatalf("the assignment comes from %s", got)
	}
	revision := r.latest().Revision()
	r.apply(docs{"e": conf.File(conf.Assignment("a", "10.0.0.1:80"))})
	if got := r.fileOf(anyone, discovery.Endpoint, "a"); got != "e" {
		t.Errorf("the assignment comes from %s", got)
	}
	if u := r.updates[1]; u.Config.Revision() != revision || u.Reason != "endpoints: e" {
		t.Errorf("an assignment gave revision %s after %s, for the reason %q", u.Config.Revision(), revision, u.Reason)
	}
}

func TestOriginsFollowMovedLines(t *testing.T) {
	r := started(t, docs{"a": cluster("a"), "e": scoped("e", "cluster: [edge]", 0, conf.Cluster("e"))})
	view := r.view(inCluster("edge"))
	r.apply(docs{"a": "# one more line\n" + cluster("a")})
	got := view.Update(r.latest()).Snapshot().Get(discovery.Key{Type: discovery.Cluster, Name: "a"}).Origin()
	if fmt.Sprint(got) != "a:3" || r.updates[1].Edited {
		t.Errorf("origin %v, edited %v; want a:3, false", got, r.updates[1].Edited)
	}
}

func TestNothingIsServedUntilEverySourceIsSynced(t *testing.T) {
	synced := source.NewLatch()
	r := newRig(t, func(o *gate.Options) {
		o.Sources = append(o.Sources, &sourcetest.Idle{Description: source.Description{Kind: "other"}, Syncer: synced})
	})
	other := r.Gate.Inlet("other")
	wantUnready := func(part string) {
		t.Helper()
		if status := r.Status(); status.Ready || len(r.updates) > 0 || !strings.Contains(status.Reason, part) {
			t.Fatalf("%d updates and status %+v; want none, because of %q", len(r.updates), status, part)
		}
	}
	r.apply(docs{"a": cluster("a") + broken, "r": route("r", "a"), "e": conf.File(conf.Assignment("b")), "b": cluster("b")})
	wantUnready("other: it has not been read yet")
	other.Submit(source.Batch{Err: errors.New("no such directory")})
	wantUnready("other: it has not been read yet")
	synced.Open()
	if err := r.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	wantUnready("other: no such directory")
	other.Submit(source.Batch{})
	wantUnready("other: it holds no config")
	other.Submit(source.Batch{Changed: []source.Document{{Name: "c", Data: []byte(cluster("c"))}}})
	wantUnready("dir: there are errors in a,")
	r.wantHeld("a: ") // and not r, whose cluster is in the broken file

	r.apply(docs{"a": cluster("a"), "e": deleted}) // e was never served, so it is not in use
	r.wantHeld()
	r.wantServed(anyone, discovery.Cluster, "a b c")

	other.Submit(source.Batch{Err: errors.New("gone")})
	if s := r.Status(); !s.Ready || !s.Sources[1].Synced || len(r.updates) != 1 {
		t.Errorf("after a source vanished: %+v", s)
	}
}

func TestMassRemoval(t *testing.T) {
	files := func(from, to int, text func(name string) string) docs {
		d := docs{}
		for i := from; i < to; i++ {
			d[fmt.Sprint("c", i)] = text(fmt.Sprint("c", i))
		}
		return d
	}
	remove := func(string) string { return deleted }
	count := func(r *rig, c revision.Client) int { return r.view(c).Snapshot().Len(discovery.Cluster) }

	for _, tc := range []struct{ had, removed, left int }{{20, 10, 10}, {20, 11, 20}, {10, 9, 1}, {10, 10, 10}} {
		t.Run(fmt.Sprint(tc.removed, " of ", tc.had), func(t *testing.T) {
			r := started(t, files(0, tc.had, cluster))
			r.apply(files(0, tc.removed, remove))
			if got := count(r, anyone); got != tc.left {
				t.Errorf("%d clusters are left, want %d", got, tc.left)
			}
		})
	}
	t.Run("other edits pass it, and do not carry it through", func(t *testing.T) {
		r := started(t, files(0, 20, cluster))
		r.apply(files(0, 15, remove))
		r.apply(docs{"c19": deleted})
		if got := count(r, anyone); got != 19 {
			t.Fatalf("%d clusters are served, want 19", got)
		}
		if got := r.Approve(); len(got) != 15 || count(r, anyone) != 4 {
			t.Errorf("approved %v, and %d clusters are left", got, count(r, anyone))
		}
		r.wantHeld()
	})
	t.Run("a smaller removal needs no approval", func(t *testing.T) {
		r := started(t, docs{"all": conf.File(clusters("c", 20)...)})
		r.apply(docs{"all": conf.File(clusters("c", 2)...)})
		r.wantHeld("all: removes 18 of the 20 clusters of every proxy")
		r.apply(docs{"all": conf.File(clusters("c", 18)...)})
		r.wantHeld()
	})
	t.Run("it is measured for each view", func(t *testing.T) {
		r := started(t, docs{
			"big":  scoped("big", "cluster: [big]", 0, clusters("b", 50)...),
			"edge": scoped("edge", "cluster: [edge]", 0, clusters("e", 12)...),
		})
		r.apply(docs{"edge": deleted})
		r.wantHeld("edge: 12 of the 12 clusters of proxies that match cluster=edge")
	})
	t.Run("a new match counts for the proxies that it drops", func(t *testing.T) {
		edge := func(match string) docs { return docs{"edge": scoped("edge", match, 0, clusters("e", 12)...)} }
		r := started(t, edge("cluster: [edge]"))
		r.proxies = []revision.Client{inCluster("edge")}
		r.apply(edge("cluster: [edge, mesh]"))
		r.wantHeld()
		r.apply(edge("cluster: [egde, mesh]"))
		r.wantHeld("edge: connected proxies")
	})
}

func TestCheckReportsEveryProblemOnce(t *testing.T) {
	result := gate.Check(gate.Options{Secrets: revision.SecretPolicy{Open: true}}, docs{
		"a": cluster("a") + broken,
		"b": conf.File(conf.Cluster("b"), conf.Cluster("b"), conf.Route("r1", conf.To("nope"))),
		"r": conf.File(conf.Route("r2", conf.To("a")), conf.Route("r3", conf.To("b"))),
	}.batch().Changed)
	var got []string
	for _, p := range result.Problems {
		got = append(got, fmt.Sprint(p.File, ":", p.Line))
	}
	if len(got) != 3 || !strings.HasPrefix(got[0], "a:") || got[1] != "b:3" || got[2] != "b:4" || result.Config != nil {
		t.Errorf("problems at %v: %v", got, result.Problems)
	}
}

func TestTheRevisionDependsOnContentAlone(t *testing.T) {
	revision := func(d docs) string { return gate.Check(gate.Options{}, d.batch().Changed).Config.Revision() }
	whole := revision(docs{"all": conf.File(conf.Cluster("a"), conf.Cluster("b"))})
	if split := revision(docs{"1": cluster("b"), "2": cluster("a"), "3": conf.File(conf.Assignment("a"))}); split != whole {
		t.Errorf("the same content has the revisions %s and %s", whole, split)
	}
	if revision(docs{"1": cluster("b"), "2": scoped("a", "id: [x]", 0, conf.Cluster("a"))}) == whole {
		t.Error("a match does not change the revision")
	}
}

func TestTheRevisionDoesNotDependOnTheOrderOfEdits(t *testing.T) {
	low, high := docs{"low": scoped("low", "", 0, conf.Cluster("a"))}, docs{"high": scoped("high", "", 1, conf.Cluster("b"))}
	one, other := started(t, low), started(t, high)
	one.apply(high)
	other.apply(low)
	if a, b := one.latest().Revision(), other.latest().Revision(); a != b {
		t.Errorf("revisions %s and %s", a, b)
	}
}

func TestTryChangesNothing(t *testing.T) {
	r := started(t, docs{"all": conf.File(clusters("c", 20)...), "r": route("r", "c0")})
	if result := r.Try("dir", docs{"all": deleted}.batch()); result.Config != nil || !result.Problems.HasErrors() {
		t.Errorf("removing a cluster in use: %+v", result)
	}
	result := r.Try("dir", docs{"all": cluster("c0")}.batch())
	if result.Config == nil || result.Config.Len(discovery.Cluster) != 1 || len(result.Problems) != 1 {
		t.Errorf("a removal that needs approval: %+v", result)
	}
	if r.wantHeld(); len(r.updates) != 1 {
		t.Errorf("%d updates, want 1", len(r.updates))
	}
}

func TestAnEditOfTheUnservedBootstrapWarns(t *testing.T) {
	bootstrap := func(interval string) docs {
		return docs{"envoy.yaml": "stats_flush_interval: " + interval + "\nstatic_resources: {clusters: [{name: a}]}\n"}
	}
	r := started(t, bootstrap("5s"))
	r.apply(bootstrap("9s"))
	if d, _ := r.Verdict("envoy.yaml"); d.Held || !strings.Contains(fmt.Sprint(d.Problems), "need a restart") {
		t.Errorf("status %+v", d)
	}
}
