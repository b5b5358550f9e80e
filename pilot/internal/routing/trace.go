package routing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// These bound the size of a trace.
const (
	maxWays      = 50
	maxMisses    = 10
	maxEndpoints = 20
)

// Trace returns every way that a request can take through an Envoy that has the snapshot.
func Trace(snapshot discovery.Snapshot, request Request) api.Trace {
	request.headers = maps.Clone(request.headers)
	t := &tracer{snapshot: snapshot, Request: request, unknownHeaders: map[string]bool{}}
	t.connect(way{draw: anyDraw()})
	return t.trace
}

// A tracer follows one request, and changes it as Envoy would. A method that takes a way follows it until
// it ends.
type tracer struct {
	snapshot discovery.Snapshot
	Request
	// unknownHeaders are those that Envoy sets to a value that cannot be told.
	unknownHeaders map[string]bool
	// connectPort is what was stripped from the host of a CONNECT request, and is put back for the cluster.
	connectPort string
	trace       api.Trace
}

// A way is the part of an [api.Way] that is known so far. It is passed by value, and
// its methods copy what they add to, so a fork needs only an assignment.
type way struct {
	api.Way
	draw draw
}

func (w way) then(step api.Step) way {
	w.Steps = append(slices.Clip(w.Steps), step)
	return w
}

func (w way) given(conditions ...string) way {
	w.If = append(slices.Clip(w.If), conditions...)
	return w
}

// end records a finished way. Unless a split by weight has set its share, the share comes from its draw.
func (t *tracer) end(w way, outcome api.Outcome, reason string) {
	w.Outcome, w.Reason = outcome, reason
	if w.Share == 0 {
		w.Share = w.draw.share()
	}
	if !t.full() {
		t.trace.Ways = append(t.trace.Ways, w.Way)
	}
	if len(t.trace.Ways) == maxWays+1 {
		t.trace.Ways[maxWays] = api.Way{Share: 1, If: []string{"it takes none of the ways above"}, Outcome: api.Unknown, Reason: fmt.Sprintf("there are more than %d ways", maxWays)}
	}
}

// full reports whether further ways would be left out.
func (t *tracer) full() bool { return len(t.trace.Ways) > maxWays }

func (t *tracer) answer(w way, status int, reason string) {
	w.Status = status
	t.end(w, api.Answered, reason)
}

func (t *tracer) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); len(t.trace.Notes) < maxWays && !slices.Contains(t.trace.Notes, note) {
		t.trace.Notes = append(t.trace.Notes, note)
	}
}

// find returns the message of a resource and its place. The message is nil if the snapshot lacks it.
func find[M proto.Message](t *tracer, typ discovery.Type, name string) (message M, at place) {
	if at.resource = t.snapshot.Get(discovery.Key{Type: typ, Name: name}); at.resource != nil {
		message = decode[M](at.resource)
	}
	return message, at
}

func decode[M proto.Message](r *discovery.Resource) M {
	m, _ := r.Message() // it was encoded from a message
	message, _ := m.(M)
	return message
}

// A miss is a candidate that was passed over.
type miss struct {
	at        place
	name, why string
	nearness  int // the higher, the closer it came to matching
}

// withMisses returns step with the nearest of the misses, in their own order.
func withMisses(step api.Step, misses []miss) api.Step {
	order := make([]int, len(misses))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(misses[b].nearness, misses[a].nearness) })
	order = order[:min(len(order), maxMisses)]
	slices.Sort(order)
	for _, i := range order {
		m := misses[i]
		step.Misses = append(step.Misses, api.Miss{Ref: m.at.ref(step.Type, m.name), Why: m.why})
	}
	step.MissCount = len(misses)
	return step
}

// noMatch is the step for a choice that every candidate missed.
func noMatch(kind string, misses []miss) api.Step {
	return withMisses(api.Step{Ref: api.Ref{Type: kind}}, misses)
}
