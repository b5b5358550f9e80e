package discovery

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	modelSeeds = flag.Uint64("model-seeds", 40, "how many random histories TestModel runs in each framing")
	modelFirst = flag.Uint64("model-first", 0, "the seed of the first of them")
)

// TestModel checks that, whatever the edits, delays, refusals and reconnects, a
// proxy never routes to a cluster that it lacks, is not sent things in a loop,
// and ends with exactly what is served.
func TestModel(t *testing.T) {
	bothFramings(t, func(t *testing.T, f framing) {
		for seed := *modelFirst; seed < *modelFirst+*modelSeeds && !t.Failed(); seed++ {
			newHistory(f, seed).check(t, seed)
		}
	})
}

// These seeds once found faults.
func TestModelKeepsTheClustersOfListenersThatMayStillServe(t *testing.T) {
	bothFramings(t, func(t *testing.T, f framing) {
		for _, seed := range []uint64{6447, 8847} {
			newHistory(f, seed).check(t, seed)
		}
	})
}

func TestModelWithFailovers(t *testing.T) {
	bothFramings(t, func(t *testing.T, f framing) {
		for seed := *modelFirst; seed < *modelFirst+*modelSeeds && !t.Failed(); seed++ {
			h := newHistory(f, seed)
			h.failovers, h.flawed = true, false
			h.check(t, seed)
		}
	})
}

func (h *history) check(t *testing.T, seed uint64) {
	t.Helper()
	if h.run() != "" {
		t.Errorf("seed %d: %s\n%s", seed, h.failure, strings.Join(h.log, "\n"))
	}
}

func TestModelFailsWithoutOrder(t *testing.T) {
	for seed := range uint64(20) {
		h := newHistory(sotw, seed)
		h.aggregated = false
		h.connect()
		if strings.Contains(h.run(), "is not there") {
			return
		}
	}
	t.Error("the model saw no broken route from a machine that does not order")
}

type history struct {
	*rig
	rng     *rand.Rand
	envoy   *envoyModel
	specs   map[Key]string
	edition int
	flawed  bool // edits may be ones that the proxy refuses
	// failovers lets some reconnects go to a replica that has seen the same views,
	// and has sent nothing.
	failovers bool
	log       []string
	failure   string
}

func newHistory(f framing, seed uint64) *history {
	h := &history{rig: newRig(f), rng: rand.New(rand.NewPCG(seed, 1)), specs: map[Key]string{}, flawed: seed%2 == 1}
	h.envoy = newEnvoyModel(f, h.rng, func() time.Time { return h.now })
	return h
}

func (h *history) run() string {
	defer h.close()
	for i := 0; i < 150 && h.failure == ""; i++ {
		switch n := h.rng.IntN(100); {
		case n < 12:
			h.edit()
		case n < 19:
			h.pass([]time.Duration{time.Second, 6 * time.Second, 40 * time.Second, 11 * time.Minute}[h.rng.IntN(4)])
		case n < 22:
			h.note("reconnect")
			if n == 19 {
				h.restart()
			}
			if n == 20 && h.failovers {
				h.note("to another replica")
				h.journal = &memoryJournal{}
				h.restart()
			}
			h.connect()
			h.envoy.reconnect()
			// Envoy sends a stream's first requests together, and a failover relies on that.
			for h.failovers && len(h.envoy.outbox) > 0 {
				h.deliverRequest()
			}
		case n < 25:
			h.drain()
		default:
			h.deliver()
		}
	}
	h.finish()
	return h.failure
}

func (h *history) note(format string, args ...any) {
	h.log = append(h.log, fmt.Sprintf(format, args...))
}

func (h *history) fail(problem string) {
	if h.failure == "" && problem != "" {
		h.failure = problem
		h.note("FAILED HERE")
	}
}

// edit changes a few things at once, and drops whatever is no longer named.
func (h *history) edit() {
	for range 1 + h.rng.IntN(3) {
		name := fmt.Sprint("l", h.rng.IntN(3))
		keys := slices.SortedFunc(maps.Keys(h.specs), compareKeys)
		switch n := h.rng.IntN(10); {
		case n == 0:
			delete(h.specs, Key{Listener, name})
		case n < 3 || len(keys) == 0:
			h.write(Key{Listener, name})
		default:
			h.write(keys[h.rng.IntN(len(keys))])
		}
	}
	h.publish()
}

func (h *history) write(k Key) {
	h.edition++
	text := fmt.Sprintf("%s@%d", k, h.edition)
	// Envoy gives up on a new cluster's refused endpoints, or a new listener's
	// routes, and goes live without. No order can help that.
	if h.flawed && k.Type.fullState() && h.rng.IntN(5) == 0 {
		text += "bad"
	}
	var refs []Key
	switch {
	case k.Type == Cluster:
		refs = []Key{{Endpoint, k.Name}}
	case k.Type == Listener && h.rng.IntN(3) > 0:
		refs = []Key{{Route, fmt.Sprint("r", h.rng.IntN(3))}}
	case k.Type != Endpoint:
		for range 1 + h.rng.IntN(2) {
			refs = append(refs, Key{Cluster, fmt.Sprint("c", h.rng.IntN(6))})
		}
	}
	for _, ref := range refs {
		if text += ">" + ref.String(); h.specs[ref] == "" {
			h.write(ref)
		}
	}
	h.specs[k] = text
}

func (h *history) publish() {
	used := map[Key]string{}
	var resources []*Resource
	var use func(Key)
	use = func(k Key) {
		if used[k] == "" {
			used[k] = h.specs[k]
			r := fromSpec(used[k])
			resources = append(resources, r)
			for _, ref := range r.refs {
				use(ref)
			}
		}
	}
	for k := range h.specs {
		if k.Type == Listener {
			use(k)
		}
	}
	h.specs = used
	h.note("serve %v", slices.Sorted(maps.Values(used)))
	h.serve(NewSnapshot(resources...))
	if !h.failovers {
		h.past = nil
	}
}

func (h *history) pass(d time.Duration) {
	// A message may take a long time to arrive, but not minutes: the connection would be given up.
	if d > time.Minute {
		h.pass(fetchTimeout)
		h.drain()
	}
	h.note("wait %v", d)
	h.wait(d)
	if d >= fetchTimeout {
		h.envoy.giveUpOnEndpoints(h.view)
		h.envoy.giveUpOnRoutes(h.view)
	}
	h.envoy.settle()
	h.envoy.releaseReplies()
	h.fail(h.envoy.brokenRoute())
}

// deliver passes on one message, in either direction, if there is any.
func (h *history) deliver() bool {
	switch e := h.envoy; {
	case len(e.outbox) > 0 && (len(h.updates) == 0 || h.rng.IntN(2) == 0):
		h.deliverRequest()
	case len(h.updates) > 0:
		u := h.updates[0]
		h.updates = h.updates[1:]
		var names []string
		for _, r := range u.resources {
			names = append(names, fmt.Sprintf("%s(bad=%t)", r.GetName(), isBad(r)))
		}
		h.note("  < %s #%s %v, removed %v", u.typ, u.nonce, names, u.removed)
		e.receive(u)
		h.fail(e.brokenRoute())
	default:
		return false
	}
	return true
}

func (h *history) deliverRequest() {
	req := h.envoy.outbox[0]
	h.envoy.outbox = h.envoy.outbox[1:]
	h.note("  > %v", req)
	h.receive(req)
}

func (h *history) drain() {
	for n := 0; h.failure == "" && h.deliver(); n++ {
		if n > 200 {
			h.fail("the exchange does not end")
		}
	}
}

func (h *history) finish() {
	if h.failure != "" {
		return
	}
	for k, text := range h.specs {
		h.specs[k] = strings.Replace(text, "bad", "", 1)
	}
	h.publish()
	for range 4 {
		h.drain()
		h.pass(drainTime + time.Minute)
	}
	h.drain()
	for held, served := range h.envoy.config().Changes(h.view) {
		h.fail(fmt.Sprintf("the proxy ends with %v where %v is served", describeOrNil(held), describeOrNil(served)))
	}
	if status := h.status(); !status.Synced() || status.Stuck {
		h.fail("the proxy ends as " + showStatus(status))
	}
	if h.wait(time.Hour); len(h.updates) > 0 {
		h.fail("a settled proxy is still being sent things")
	}
}

func describeOrNil(r *Resource) string {
	if r == nil {
		return "nothing"
	}
	return r.key.String() + " " + r.Version()
}
