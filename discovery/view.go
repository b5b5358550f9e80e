package discovery

import (
	"cmp"
	"slices"
	"sync"
)

// A View is the config that some proxies follow. Until it is first set, they
// wait and are sent nothing, so a proxy that reconnects keeps what it has.
//
// Views are cheap, and snapshots that derive from one another share their
// memory, so each proxy may have a view of its own.
type View struct {
	mu       sync.Mutex
	snapshot Snapshot
	isSet    bool
	byServer []*subscribers // the cohorts of each server on which a proxy follows it
}

// NewView returns a view that has not been set.
func NewView() *View { return &View{} }

// Set moves the view's proxies to s, each in an order that fails no request.
// It does not wait for them. The reason appears in the events of the push.
func (v *View) Set(s Snapshot, reason string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.isSet && v.snapshot.Equal(s) {
		v.snapshot = s // for its origins
		return
	}
	hurry := !v.isSet || onlyLiveChanges(v.snapshot, s)
	v.snapshot, v.isSet = s, true
	why := newCause(reason)
	for _, subs := range v.byServer {
		subs.changed(why, hurry)
	}
}

// onlyLiveChanges reports whether two snapshots differ in nothing but endpoints, secrets, and
// the listeners that come and go with endpoints.
func onlyLiveChanges(from, to Snapshot) bool {
	for before, after := range from.WithLive(to).Changes(to) {
		if !isEndpointListener(cmp.Or(after, before)) {
			return false
		}
	}
	return true
}

// Snapshot returns what the view was last set to, and whether it has been.
func (v *View) Snapshot() (Snapshot, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.snapshot, v.isSet
}

// join returns the cohort of a server that a new stream belongs to, and counts one more in it.
// gRPC clients are all in one, since each cohort would need its own index of their names.
func (v *View) join(s *Server, grpc bool) *subscribers {
	v.mu.Lock()
	defer v.mu.Unlock()
	var smallest *subscribers
	cohorts := 0
	for _, subs := range v.byServer {
		if subs.server == s && subs.grpc == grpc {
			if cohorts++; smallest == nil || subs.members < smallest.members {
				smallest = subs
			}
		}
	}
	if smallest == nil || !grpc && smallest.members >= cohortSize && cohorts < maxCohorts {
		smallest = &subscribers{view: v, server: s, grpc: grpc, published: v.snapshot, ready: v.isSet}
		v.byServer = append(v.byServer, smallest)
	}
	smallest.members++
	return smallest
}

func (v *View) leave(subs *subscribers) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if subs.members--; subs.members == 0 {
		v.byServer = slices.DeleteFunc(v.byServer, func(other *subscribers) bool { return other == subs })
	}
}
