package sourcetest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// A Registry is the outside system that a [source.Resolver] follows, as the kit drives it.
type Registry interface {
	// Source returns a new source that follows the system.
	Source() source.Source
	// Name returns the name of a service's assignment.
	Name(service string) string
	// Put gives a service one endpoint, with the given port, in place of any other.
	Put(service string, port int)
	// Delete removes a service.
	Delete(service string)
	// Disconnect puts the system out of the source's reach, until reconnect is called.
	Disconnect() (reconnect func())
}

// RunResolver checks the contract for a source of the endpoints that documents name. Each subtest
// gets a new, empty system, and they run in parallel.
func RunResolver(t *testing.T, newRegistry func(t *testing.T) Registry) {
	for name, test := range map[string]func(*resolverRig){
		"the first config has what is named, and no more": onlyWhatIsNamed,
		"changes arrive, and a deletion shows":            changesArrive,
		"an edit is held only for a name that is missing": missingNameHolds,
		"an outage removes nothing, across a restart too": outageKeepsEndpoints,
		"with nothing saved, an outage delays the start":  outageDelaysStart,
		"a restart serves what changed meanwhile":         restartFindsChanges,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			registry := newRegistry(t)
			r := &resolverRig{registry, &rig{t: t, newSource: registry.Source, stateDir: t.TempDir(), config: &Idle{}}}
			for i, service := range []string{"a", "b", "c"} {
				r.Put(service, i+1)
			}
			test(r)
		})
	}
}

type resolverRig struct {
	Registry
	*rig
}

// launchWith starts a server whose config uses some services. It does not wait for it to be ready.
func (r *resolverRig) launchWith(services ...string) {
	read := source.NewLatch()
	*r.config = Idle{Description: source.Description{Kind: "config"}, Syncer: read}
	r.launch()
	r.use(services...)
	read.Open()
}

func (r *resolverRig) startWith(services ...string) {
	r.launchWith(services...)
	r.awaitConfig()
}

// use replaces the config with a cluster for each service.
func (r *resolverRig) use(services ...string) {
	text := "resources:\n"
	for _, service := range services {
		text += fmt.Sprintf(`- {"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: %s, type: EDS, `+
			"eds_cluster_config: {service_name: %q, eds_config: {ads: {}}}}\n", service, r.Name(service))
	}
	r.gate.Inlet("config").Submit(source.Batch{Changed: []source.Document{{Name: "clusters", Data: []byte(text)}}, Complete: true})
}

func (r *resolverRig) verdict() source.Verdict {
	verdict, _ := r.gate.Inlet("config").Verdict("clusters")
	return verdict
}

func (r *resolverRig) awaitServed(want string) {
	r.t.Helper()
	harness.Eventually(r.t, "the ports "+want, func() error { return r.wantServed(want) })
}

func (r *resolverRig) awaitStale(stale bool) {
	r.t.Helper()
	harness.Eventually(r.t, fmt.Sprint("stale to be ", stale), func() error { return r.wantStale(stale) })
}

func (r *resolverRig) wantHistory(want ...string) {
	r.t.Helper()
	if history := slices.Compact(r.history()); !slices.Equal(history, want) {
		r.t.Errorf("the ports served were %v, want %v", history, want)
	}
}

func onlyWhatIsNamed(r *resolverRig) {
	r.startWith("a", "b")
	r.awaitStale(false)
	r.wantHistory("[1 2]")
}

func changesArrive(r *resolverRig) {
	r.startWith("a", "b")
	r.Put("a", 4)
	r.awaitServed("[4 2]")
	r.Delete("a")
	r.awaitServed("[2]")
	if verdict := r.verdict(); verdict.Held || !strings.Contains(verdict.Lacks, r.Name("a")) {
		r.t.Errorf("the verdict does not say that a is lacking: %+v", verdict)
	}
	r.Put("a", 5)
	r.awaitServed("[5 2]")
	if lacks := r.verdict().Lacks; lacks != "" {
		r.t.Errorf("a is back, and yet: %s", lacks)
	}
}

func missingNameHolds(r *resolverRig) {
	r.startWith("a")
	if r.use("a", "b"); !r.verdict().Accepted() {
		r.t.Fatalf("an edit that names a service which exists is not accepted: %+v", r.verdict())
	}
	if r.use("a", "b", "d"); !r.verdict().Held {
		r.t.Fatal("an edit that names no service is accepted")
	}
	r.awaitStale(false)
	r.Put("d", 4)
	r.awaitServed("[1 2 4]")
	if !r.verdict().Accepted() {
		r.t.Errorf("the service exists, and yet: %+v", r.verdict())
	}
	r.wantHistory("[1]", "[1 2]", "[1 2 4]")
}

func outageKeepsEndpoints(r *resolverRig) {
	r.startWith("a", "b")
	reconnect := r.Disconnect()
	r.awaitStale(true)
	r.wantHistory("[1 2]")

	r.stop()
	r.startWith("a", "b")
	r.awaitStale(true)
	reconnect()
	r.awaitStale(false)
	r.Put("b", 4)
	r.awaitServed("[1 4]")
	r.wantHistory("[1 2]", "[1 4]")
}

func outageDelaysStart(r *resolverRig) {
	reconnect := r.Disconnect()
	r.launchWith("a", "b")
	if err := r.gate.Start(r.t.Context()); err != nil {
		r.t.Fatal(err)
	}
	if status := r.gate.Status(); status.Ready || !strings.Contains(status.Reason, r.Name("a")) {
		r.t.Fatalf("the status is %+v", status)
	}
	reconnect()
	r.awaitConfig()
	r.wantHistory("[1 2]")
}

func restartFindsChanges(r *resolverRig) {
	r.startWith("a", "b")
	r.stop()
	r.Delete("a")
	r.Put("b", 4)
	r.startWith("a", "b")
	r.awaitServed("[4]")
	if r.verdict().Held {
		r.t.Errorf("config that was in service is held: %+v", r.verdict())
	}
}
