package gate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

var grpcClient = revision.Client{Node: &corev3.Node{UserAgentName: "gRPC Go"}}

func independent(o *gate.Options) { dir(o).Independent = true }

func TestEnvoyGetsOnlyTheServicesThatItsViewNames(t *testing.T) {
	r := newRig(t, withServices)
	r.generate(slices.Concat(service(t, "a.ns:80"), service(t, "b.ns:80"), service(t, "c.ns:80")), nil)
	r.apply(docs{"r": route("r", "a.ns:80"), "edge": scoped("edge", "cluster: [edge]", 0, conf.Route("e", conf.To("b.ns:80")))})
	r.wantServed(anyone, discovery.Cluster, "a.ns:80")
	r.wantServed(anyone, discovery.Listener, "")
	r.wantServed(inCluster("edge"), discovery.Cluster, "a.ns:80 b.ns:80")
	r.wantServed(grpcClient, discovery.Cluster, "a.ns:80 b.ns:80 c.ns:80")
	r.wantServed(grpcClient, discovery.Listener, "a.ns:80 b.ns:80 c.ns:80")

	r.apply(docs{"r": route("r", "c.ns:80"), "own": scoped("own", "", -5, conf.Cluster("b.ns:80"))})
	r.wantServed(anyone, discovery.Cluster, "b.ns:80 c.ns:80")
	if cluster, endpoints := r.fileOf(grpcClient, discovery.Cluster, "b.ns:80"), r.fileOf(grpcClient, discovery.Endpoint, "b.ns:80"); cluster != "own" || endpoints != "Kubernetes" {
		t.Errorf("an overridden Service has its cluster from %s and its endpoints from %s", cluster, endpoints)
	}
}

func TestAServiceThatComesAndGoes(t *testing.T) {
	r := started(t, docs{"r": route("r", "early.ns:80")}, withServices)
	wantEmpty := func(name string) {
		t.Helper()
		r.wantHeld()
		d, _ := r.Verdict("r")
		if from := r.fileOf(anyone, discovery.Cluster, name) + r.fileOf(anyone, discovery.Endpoint, name); strings.Count(from, "empty") != 2 ||
			!strings.Contains(fmt.Sprint(d.Problems), "served with no endpoints") {
			t.Fatalf("%s comes from %q, with the problems %v", name, from, d.Problems)
		}
	}
	wantEmpty("early.ns:80")

	r.apply(docs{"r": route("r", "web.ns:80")})
	r.wantHeld("r: no Kubernetes Service")
	web := service(t, "web.ns:80")
	r.generate(web, nil)
	if d, _ := r.Verdict("r"); r.fileOf(anyone, discovery.Cluster, "web.ns:80") != "Kubernetes" || len(d.Problems) > 0 {
		t.Fatalf("once the Service exists: %+v", d)
	}

	revision := r.latest().Revision()
	r.generate(nil, web)
	wantEmpty("web.ns:80")
	if u := r.updates[len(r.updates)-1]; u.Edited || u.Config.Revision() != revision {
		t.Errorf("a Service event counts as an edit: %+v", u)
	}
	r.apply(docs{"r": route("renamed", "web.ns:80")})
	wantEmpty("web.ns:80")
}

func TestEnvoyGetsAServiceByAnyAlias(t *testing.T) {
	r := newRig(t, withServices, func(o *gate.Options) { o.ExternalClusters = []string{"local"} })
	r.generate(service(t, "payments"), nil)
	r.apply(docs{"r": route("r", "payments"), "l": route("l", "local")})
	r.wantServed(anyone, discovery.Cluster, "payments")
}

func TestCheckExcusesNoMissingService(t *testing.T) {
	opts := gate.Options{Sources: []source.Source{&sourcetest.Idle{}}}
	withServices(&opts)
	files := docs{"r": route("r", "web.ns:80")}.batch().Changed
	if gate.Check(opts, files).Config != nil {
		t.Error("a route to a missing Service passed")
	}
	r := newRig(t, withServices)
	r.generate(service(t, "web.ns:80"), nil)
	r.apply(docs{"l": route("l", "web.ns:80")})
	if result := r.Try("more", source.Batch{Part: "more", Changed: files}); result.Config == nil {
		t.Errorf("a route to a Service that exists failed: %v", result.Problems)
	}
}

func TestGeneratedAssignmentsCanDifferByZone(t *testing.T) {
	r := newRig(t, withServices)
	near := generatedFrom(t, conf.Assignment("a.ns:80", "10.0.0.9:80"))[0]
	near.Match, near.Priority = &config.Match{Locality: config.Locality{Zone: []string{"z1"}}}, 1
	r.generate(append(service(t, "a.ns:80"), near), nil)
	r.apply(docs{"r": route("r", "a.ns:80")})
	inZone := revision.Client{Node: &corev3.Node{Locality: &corev3.Locality{Zone: "z1"}}}
	if k := near.Resource.Key(); r.view(inZone).Snapshot().Get(k) != near.Resource || r.view(anyone).Snapshot().Get(k) == near.Resource {
		t.Error("the zone's assignment does not go to that zone alone")
	}
}

type amender struct {
	source.Source
	amended []source.Live
}

func (a amender) Amend(_, _ *source.Config) []source.Live { return a.amended }

func TestAmendmentsArePublishedWithTheirCause(t *testing.T) {
	amended := generatedFrom(t, conf.Assignment("a.ns:80", "10.0.0.9:80"))
	r := newRig(t, withServices, func(o *gate.Options) { o.Sources[0] = amender{o.Sources[0], amended} })
	r.generate(service(t, "a.ns:80"), nil)
	r.apply(docs{"r": route("r", "a.ns:80")})
	if want := amended[0].Resource; len(r.updates) != 1 || r.view(anyone).Snapshot().Get(want.Key()) != want {
		t.Errorf("%d updates; want one, with the amendment", len(r.updates))
	}
}

func TestIndependentDocumentsBlockNothing(t *testing.T) {
	r := started(t, docs{"bad": broken, "a": cluster("a"), "b": cluster("b")}, independent)
	r.apply(docs{"worse": broken, "b": deleted})
	r.wantHeld("bad: ", "worse: ")
	r.wantServed(anyone, discovery.Cluster, "a")
}

func TestANewReplicaServesWhatTheOthersAccepted(t *testing.T) {
	r := newRig(t, withServices, independent)
	object := func(name, data, lastGood string) source.Document {
		return source.Document{Name: name, Data: []byte(data), LastGood: append([]byte{}, lastGood...)}
	}
	r.Submit(source.Batch{Changed: []source.Document{
		object("broken", broken, cluster("a")),
		object("emptied", conf.File(), conf.File(clusters("c", 10)...)),
		object("mended", cluster("new"), cluster("old")),
		object("never", route("r", "missing.ns:80"), ""),
		object("orphan", route("o", "deleted.ns:80"), route("o", "deleted.ns:80")),
		object("user", route("u", "a"), route("u", "a")),
	}})
	r.wantHeld("broken: ", "emptied: removes 10", "never: no Kubernetes Service")
	r.wantServed(anyone, discovery.Cluster, "a c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 deleted.ns:80 new")

	r.Submit(source.Batch{Changed: []source.Document{object("mended", broken, cluster("old"))}})
	if got := r.fileOf(anyone, discovery.Cluster, "new"); got != "mended" {
		t.Errorf("the last good content went back to an older one: %s", got)
	}
}
