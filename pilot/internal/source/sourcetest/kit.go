// Package sourcetest is the kit of tests that every source must pass. It runs the source against a
// real config gate and state directory.
package sourcetest

import (
	"slices"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// A System is the outside system that a source follows, as the kit drives it.
type System interface {
	// Source returns a new source that follows the system.
	Source() source.Source
	// Put makes, or replaces, a document that defines one cluster or secret of the given name. If
	// valid is false, the document also has an error.
	Put(cluster string, valid bool)
	// Delete removes that document.
	Delete(cluster string)
	// Disconnect puts the system out of the source's reach, until reconnect is called.
	Disconnect() (reconnect func())
}

// A Namer is a System whose source chooses the names of clusters.
type Namer interface {
	// PutAs returns the name that Put was given for a served cluster, or "" for any other.
	PutAs(cluster string) string
}

type documentRig struct {
	System
	*rig
}

// Run checks the contract for a source of documents. Each subtest gets a new, empty system.
func Run(t *testing.T, newSystem func(t *testing.T) System) {
	for name, test := range map[string]func(*documentRig){
		"the first config has everything":            firstConfigIsWhole,
		"edits and deletions arrive":                 editsArrive,
		"an invalid edit is held":                    invalidEditIsHeld,
		"an outage removes nothing, and shows":       outageRemovesNothing,
		"a restart finds what was deleted meanwhile": restartFindsDeletions,
	} {
		t.Run(name, func(t *testing.T) {
			system := newSystem(t)
			r := &documentRig{system, &rig{t: t, newSource: system.Source, stateDir: t.TempDir()}}
			r.namer, _ = system.(Namer)
			r.Put("a", true)
			r.Put("b", true)
			r.start()
			defer func() { r.stop() }()
			test(r)
		})
	}
}

func firstConfigIsWhole(r *documentRig) {
	if first := r.history()[0]; first != "[a b]" {
		r.t.Errorf("the first config has the clusters %s, want [a b]", first)
	}
	harness.Eventually(r.t, "the source to be healthy", func() error { return r.wantStale(false) })
}

func editsArrive(r *documentRig) {
	r.Put("c", true)
	r.catchUp()
	if err := r.wantServed("[a b c]"); err != nil {
		r.t.Fatalf("after CatchUp: %v", err)
	}
	r.Delete("a")
	harness.Eventually(r.t, "the deletion", func() error { return r.wantServed("[b c]") })
}

func invalidEditIsHeld(r *documentRig) {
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

func outageRemovesNothing(r *documentRig) {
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

func restartFindsDeletions(r *documentRig) {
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
