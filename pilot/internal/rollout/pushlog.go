package rollout

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
)

// Endpoints change far more often than the rest, so each has its own share of
// the log: churn must not push out the edit that someone is looking for.
const (
	keptRevisionPushes = 12
	keptLivePushes     = 4
)

// keptReasons bounds those of one push, for a proxy that falls far behind.
const keptReasons = 8

// Outcome is what became of a push.
type Outcome uint8

// The outcomes. A push is Superseded if the answer came for a later one.
const (
	Unanswered Outcome = iota
	Acked
	Refused
	Superseded
)

func (o Outcome) String() string {
	return [...]string{"sent", "acked", "refused", "superseded"}[o]
}

// A Push is one response to a proxy.
type Push struct {
	At                          time.Time
	Version                     string
	Reasons                     []string
	Debounced, Queued, Answered time.Duration
	Resources, Bytes            int32
	Type                        discovery.Type
	Outcome                     Outcome
}

// A pushLog holds a stream's recent pushes. Once full it does not allocate.
type pushLog struct {
	mu             sync.Mutex
	revision, live []Push // oldest first
	// Only the first response to a change says why. These are the latest
	// reasons, and the latest that were more than a change to the live layer.
	reasons, revisionReasons []string
	accepted                 uint32 // a bit for each type that was ever acknowledged
}

func (l *pushLog) share(t discovery.Type) (*[]Push, int) {
	if t.Live() {
		return &l.live, keptLivePushes
	}
	return &l.revision, keptRevisionPushes
}

func (l *pushLog) sent(event discovery.Event) {
	push := Push{
		At: time.Now(), Type: event.Type, Version: event.Version, Reasons: event.Reasons,
		Debounced: event.Debounced, Queued: event.Queued,
		Resources: int32(event.Resources), Bytes: int32(event.Bytes),
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(push.Reasons) > 0:
		l.reasons = push.Reasons
		if !event.Type.Live() || slices.ContainsFunc(push.Reasons, revises) {
			l.revisionReasons = l.withUnfinished(push.Reasons)
		}
	case event.Type.Live():
		push.Reasons = l.reasons
	default:
		push.Reasons = l.revisionReasons
	}
	pushes, limit := l.share(event.Type)
	if len(*pushes) == limit {
		*pushes = slices.Delete(*pushes, 0, 1)
	}
	*pushes = append(*pushes, push)
}

// withUnfinished adds the reasons of an earlier change if a response to it is unanswered, since
// the responses that follow may then be for either.
func (l *pushLog) withUnfinished(reasons []string) []string {
	unanswered := func(p Push) bool { return p.Outcome == Unanswered && slices.ContainsFunc(p.Reasons, revises) }
	if !slices.ContainsFunc(l.revision, unanswered) && !slices.ContainsFunc(l.live, unanswered) {
		return reasons
	}
	all := append(slices.DeleteFunc(slices.Clone(l.revisionReasons), func(r string) bool { return slices.Contains(reasons, r) }), reasons...)
	return all[max(0, len(all)-keptReasons):]
}

func revises(reason string) bool {
	return !strings.HasPrefix(reason, "endpoints:") && !strings.HasPrefix(reason, "secrets:")
}

func (l *pushLog) answered(event discovery.Event, outcome Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if outcome == Acked {
		l.accepted |= 1 << event.Type
	}
	pushes, _ := l.share(event.Type)
	found := false
	for i := len(*pushes) - 1; i >= 0; i-- {
		switch push := &(*pushes)[i]; {
		case push.Type != event.Type || push.Outcome != Unanswered:
		case found:
			push.Outcome = Superseded
		case push.Version == event.Version:
			push.Outcome, push.Answered, found = outcome, time.Since(push.At), true
		}
	}
}

func (l *pushLog) everAccepted(t discovery.Type) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accepted&(1<<t) != 0
}

// recent returns the pushes, newest first.
func (l *pushLog) recent() []Push {
	l.mu.Lock()
	pushes := slices.Concat(l.revision, l.live)
	l.mu.Unlock()
	slices.SortStableFunc(pushes, func(a, b Push) int { return a.At.Compare(b.At) })
	slices.Reverse(pushes)
	return pushes
}
