package sourcetest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// A rig is a server, as far as a source can tell.
type rig struct {
	t         *testing.T
	newSource func() source.Source
	stateDir  string
	namer     Namer // may be nil
	// config, if set, is a second source, and what is served is then the ports of discovered endpoints.
	config *Idle

	source source.Source
	gate   *gate.Gate
	inlet  source.Inlet
	stop   func()

	mu     sync.Mutex
	served []string // the clusters and secrets of each config that was published
}

type sink struct {
	source.Inlet
	saved *state.Bucket
}

func (sink) Progress() map[string]source.Progress { return nil }
func (sink) InService() []*source.Config          { return nil }
func (s sink) Saved() *state.Bucket               { return s.saved }

// start returns once the gate is ready.
func (r *rig) start() {
	r.launch()
	r.awaitConfig()
}

func (r *rig) launch() {
	dir, err := state.Open(r.stateDir, state.Options{})
	if err != nil {
		r.t.Fatal(err)
	}
	r.source, r.served = r.newSource(), nil
	if r.source.Synced().HasSynced() {
		r.t.Fatal("the source has synced before it ran")
	}
	kind := r.source.Describe().Kind
	sources := []source.Source{r.source}
	if r.config != nil {
		sources = append(sources, r.config)
	}
	g := gate.New(gate.Options{Sources: sources, Secrets: revision.SecretPolicy{Open: true}, Publish: r.publish})
	if err := g.Restore(dir.Bucket("config")); err != nil {
		r.t.Fatal(err)
	}
	r.gate, r.inlet = g, g.Inlet(kind)

	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = g.Start(ctx) }) // it fails only if the test ends first
	running.Go(func() {
		if err := r.source.Run(ctx, sink{r.inlet, dir.Bucket(kind)}); err != nil {
			r.t.Errorf("Run: %v", err)
		}
	})
	r.stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		g.Close()
		dir.Close()
	})
	r.t.Cleanup(r.stop)
}

func (r *rig) awaitConfig() {
	harness.Until(r.t, "a first config", func() bool { return len(r.history()) > 0 })
}

func (r *rig) publish(update gate.Update) {
	var names []string
	for entry := range update.Config.All() {
		switch k := entry.Resource.Key(); {
		case r.config == nil && (k.Type == discovery.Cluster || k.Type == discovery.Secret) && !entry.Generated:
			if r.namer != nil {
				k.Name = r.namer.PutAs(k.Name)
			}
			if k.Name != "" {
				names = append(names, k.Name)
			}
		case r.config != nil && k.Type == discovery.Endpoint:
			m, _ := entry.Resource.Message() // it was encoded from this very type
			for _, locality := range m.(*endpointv3.ClusterLoadAssignment).GetEndpoints() {
				for _, e := range locality.GetLbEndpoints() {
					names = append(names, fmt.Sprint(e.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue()))
				}
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.served = append(r.served, fmt.Sprint(names))
}

func (r *rig) history() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.served)
}

func (r *rig) catchUp() {
	if err := r.source.CatchUp(r.t.Context()); err != nil {
		r.t.Fatalf("CatchUp: %v", err)
	}
}

func (r *rig) wantServed(want string) error {
	if history := r.history(); history[len(history)-1] != want {
		return fmt.Errorf("what was served was %v, want %s last", history, want)
	}
	return nil
}

func (r *rig) wantStale(stale bool) error {
	parts := r.source.Health().Parts
	if len(parts) == 0 || !parts[0].Synced || (parts[0].Error != "") != stale {
		return fmt.Errorf("the health is %+v", parts)
	}
	return nil
}
