// Package sourcetest is the kit of tests that every source must pass. It runs the source against a
// real config gate and state directory.
package sourcetest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// A System is the outside system that a source follows, as the kit drives it.
type System interface {
	// Source returns a new source that follows the system.
	Source() source.Source
	// Put makes, or replaces, a document that defines one cluster of the given name. If valid is
	// false, the document also has an error.
	Put(cluster string, valid bool)
	// Delete removes that document.
	Delete(cluster string)
	// Disconnect puts the system out of the source's reach, until reconnect is called.
	Disconnect() (reconnect func())
}

// Run checks the contract. Each subtest gets a new, empty system.
func Run(t *testing.T, newSystem func(t *testing.T) System) {
	for name, test := range map[string]func(*rig){
		"the first config has everything":            firstConfigIsWhole,
		"edits and deletions arrive":                 editsArrive,
		"an invalid edit is held":                    invalidEditIsHeld,
		"an outage removes nothing, and shows":       outageRemovesNothing,
		"a restart finds what was deleted meanwhile": restartFindsDeletions,
	} {
		t.Run(name, func(t *testing.T) {
			r := &rig{t: t, System: newSystem(t), stateDir: t.TempDir()}
			r.Put("a", true)
			r.Put("b", true)
			r.start()
			defer func() { r.stop() }()
			test(r)
		})
	}
}

func firstConfigIsWhole(r *rig) {
	if first := r.history()[0]; first != "[a b]" {
		r.t.Errorf("the first config has the clusters %s, want [a b]", first)
	}
	harness.Eventually(r.t, "the source to be healthy", func() error { return r.wantStale(false) })
}

func editsArrive(r *rig) {
	r.Put("c", true)
	r.catchUp()
	if err := r.wantServed("[a b c]"); err != nil {
		r.t.Fatalf("after CatchUp: %v", err)
	}
	r.Delete("a")
	harness.Eventually(r.t, "the deletion", func() error { return r.wantServed("[b c]") })
}

func invalidEditIsHeld(r *rig) {
	held := func() (n int) {
		for _, verdict := range r.inlet.Verdicts() {
			if verdict.Held {
				n++
			}
		}
		return n
	}
	r.Put("a", false)
	r.catchUp()
	if err := r.wantServed("[a b]"); err != nil || held() != 1 {
		r.t.Fatalf("%d documents are held, want 1; served: %v", held(), err)
	}
	r.Put("a", true)
	if r.catchUp(); held() != 0 {
		r.t.Error("the mended document is still held")
	}
}

func outageRemovesNothing(r *rig) {
	reconnect := r.Disconnect()
	harness.Eventually(r.t, "the outage to show", func() error { return r.wantStale(true) })
	reconnect()
	r.Put("c", true)
	harness.Eventually(r.t, "an edit after the outage", func() error { return r.wantServed("[a b c]") })
	harness.Eventually(r.t, "the source to be healthy", func() error { return r.wantStale(false) })
	if history := slices.Compact(r.history()); !slices.Equal(history, []string{"[a b]", "[a b c]"}) {
		r.t.Errorf("the clusters served were %v", history)
	}
}

func restartFindsDeletions(r *rig) {
	r.stop()
	r.Delete("a")
	r.Put("b", false)
	r.start()
	harness.Eventually(r.t, "the saved b to be served, and a to go or wait for b", func() error {
		for _, verdict := range r.inlet.Verdicts() {
			if verdict.Deleted && verdict.Held {
				return r.wantServed("[a b]")
			}
		}
		return r.wantServed("[b]")
	})
}

// A rig is a server, as far as a source can tell.
type rig struct {
	System
	t        *testing.T
	stateDir string

	source source.Source
	inlet  source.Inlet
	stop   func()

	mu     sync.Mutex
	served []string // the clusters of each config that was published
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
	dir, err := state.Open(r.stateDir, state.Options{})
	if err != nil {
		r.t.Fatal(err)
	}
	r.source, r.served = r.Source(), nil
	if r.source.Synced().HasSynced() {
		r.t.Fatal("the source has synced before it ran")
	}
	kind := r.source.Describe().Kind
	g := gate.New(gate.Options{Sources: []source.Source{r.source}, Secrets: revision.SecretPolicy{Open: true}, Publish: r.publish})
	if err := g.Restore(dir.Bucket("config")); err != nil {
		r.t.Fatal(err)
	}
	r.inlet = g.Inlet(kind)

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
	harness.Until(r.t, "a first config", func() bool { return len(r.history()) > 0 })
}

func (r *rig) publish(update gate.Update) {
	var names []string
	for entry := range update.Config.All() {
		if k := entry.Resource.Key(); k.Type == discovery.Cluster && !entry.Generated {
			names = append(names, k.Name)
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
		return fmt.Errorf("the clusters served were %v, want %s last", history, want)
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
