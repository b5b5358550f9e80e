package discovery

import (
	"iter"
	"testing"
	"testing/synctest"
)

func TestWhatPrepareAddsIsInTheFirstAnswer(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		view := NewView()
		view.Set(snapshotOf("cluster/a"), "start")
		s := startServer(t, Config{
			Select: func(*Proxy) (*View, error) { return view, nil },
			Prepare: func(listeners iter.Seq[string]) {
				for name := range listeners {
					view.Set(snapshotOf("cluster/a", "listener/"+name), "dialled")
				}
			},
		})
		// With a proxy on the view, its changes are debounced.
		s.open(f, "earlier").sync(Cluster)
		synctest.Wait()

		c := s.open(f, "dialling")
		c.watch(Listener, "web")
		if u := c.next(); len(u.resources) != 1 {
			t.Errorf("the first answer has %d listeners, want 1", len(u.resources))
		}
	})
}
