package gate_test

import (
	"fmt"
	"maps"
	"testing"

	"pgregory.net/rapid"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// drawPiece returns a document with a route configuration, a host, a cluster or a patch.
func drawPiece(t *rapid.T, name string) string {
	one := func(label string, of ...string) string { return rapid.SampledFrom(of).Draw(t, label) }
	match, cluster, team := one("match", "", "", "cluster: edge", "cluster: edge, id: p1"), one("cluster", "x", "y"), "main/"+one("team", "a", "b")
	switch one("kind", "routes", "host", "host", "cluster", "cluster", "patch", "patch", "deleted", "broken") {
	case "routes":
		return scoped(name, match, 0, routes(one("own", ownHost, "validate_clusters: true", "vhds: {config_source: {ads: {}}}")))
	case "host":
		return scoped(name, match, 0, host(team, one("domain", "a.test", "b.test", "own.test"), one("action", conf.To(cluster), conf.Reply("hi"))))
	case "cluster":
		return scoped(name, match, 0, conf.Cluster(cluster, one("field", "connect_timeout: 1s", "per_connection_buffer_limit_bytes: 1")),
			conf.Assignment(cluster, "10.0.0.1:80", one("address", "10.0.0.2:80", "10.0.0.3:80")))
	case "patch":
		return patching(name, match, one("patch",
			merge("cluster", cluster, "connect_timeout: 2s"),
			operations("cluster", cluster, "{op: remove, path: /connect_timeout}"),
			merge("virtual-host", team, "domains: [a.test]"),
			merge("route", "main", ownHost),
			operations("virtual-host", team, "{op: replace, path: /routes/0/route/cluster, value: "+cluster+"}"),
		))
	case "broken":
		return broken
	}
	return deleted
}

// After each random change of hosts, patches and drains, nothing that was accepted is ignored or
// dangling, and views that have followed every step equal those of a build from scratch.
func TestAnySeriesOfHostsAndPatches(t *testing.T) {
	fixSeed(t)
	clients := []revision.Client{anyone, proxy("p1", "edge"), proxy("p2", "edge")}
	rapid.Check(t, func(t *rapid.T) {
		texts := docs{"0": conf.File(routes()), "1": cluster("x"), "2": team("a", "a.test")}
		r := started(t, texts)
		var drains *revision.Drains
		var today *revision.Config
		views := make([]*revision.View, len(clients))
		for range 10 {
			change := docs{}
			for range rapid.IntRange(1, 2).Draw(t, "edits") {
				name := fmt.Sprint(rapid.IntRange(0, 6).Draw(t, "file"))
				change[name] = drawPiece(t, name)
			}
			r.apply(change)
			maps.Copy(texts, change)
			drains = drains.With(rapid.SampledFrom([][]revision.Drain{nil, {{Host: "10.0.0.2"}}, {{Host: "10.0.0.2"}}}).Draw(t, "drains"))
			today = r.latest().Draining(drains, today)

			scratch, err := revision.Decode(nil, today.Encode(nil))
			if err != nil {
				t.Fatal(err)
			}
			scratch = scratch.WithLive(today)
			for i, client := range clients {
				if key := today.Key(client); views[i] == nil || views[i].Key() != key {
					views[i] = today.View(key)
				}
				views[i] = views[i].Update(today)
				served := views[i].Snapshot()
				if !served.Equal(scratch.View(scratch.Key(client)).Snapshot()) {
					t.Fatalf("view %s differs from one that is built from scratch", views[i].Key())
				}
				if ignored := views[i].Ignored(); ignored != nil {
					t.Fatalf("view %s ignores %v", views[i].Key(), ignored)
				}
				for routes := range served.All(discovery.Route) {
					for _, k := range routes.References() {
						if served.Get(k) == nil {
							t.Fatalf("view %s lacks %s", views[i].Key(), k)
						}
					}
				}
			}
			if valid := gate.Check(gate.Options{}, texts.batch().Changed).Config; valid != nil && valid.Revision() != today.Revision() {
				t.Fatalf("the files are valid together, but some are held: %v", r.Status().Documents)
			}
		}
	})
}
