package sourcetest

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// A Follower runs a [source.Resolver] with no gate, for tests of what it makes of its system.
type Follower struct {
	source.Source
	t testing.TB

	mu      sync.Mutex
	history map[string][]string // by name, as [describe] gives it
}

// Follow runs a source until the test ends, and has it resolve some assignments.
func Follow(t testing.TB, s source.Source, names ...string) *Follower {
	t.Helper()
	dir, err := state.Open(t.TempDir(), state.Options{})
	if err != nil {
		t.Fatal(err)
	}
	f := &Follower{Source: s, t: t, history: map[string][]string{}}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(ctx, sink{recorder{follower: f}, dir.Bucket("test")}) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
		dir.Close()
	})
	var keys []discovery.Key
	for _, name := range names {
		keys = append(keys, discovery.Key{Type: discovery.Endpoint, Name: name})
	}
	s.(source.Resolver).Resolve(slices.Values(keys))
	return f
}

type recorder struct {
	source.Inlet // nil, since such a source has no documents
	follower     *Follower
}

func (recorder) Submit(...source.Batch) {}

func (r recorder) SubmitLive(pull func() source.LiveBatch) {
	f, batch := r.follower, pull()
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, live := range slices.Concat(batch.Removed, batch.Set) {
		if k := live.Resource.Key(); k.Type == discovery.Endpoint {
			if i >= len(batch.Removed) {
				f.history[k.Name] = append(f.history[k.Name], describe(live.Resource))
			} else if f.history[k.Name] != nil {
				f.history[k.Name] = append(f.history[k.Name], "")
			}
		}
	}
}

// describe gives each locality as "REGION/ZONE WEIGHT: ADDRESS WEIGHT HEALTH, ...", with "pPRIORITY"
// for the place of one that has no region.
func describe(assignment *discovery.Resource) string {
	m, _ := assignment.Message() // it was encoded from this very type
	var localities []string
	for _, l := range m.(*endpointv3.ClusterLoadAssignment).GetEndpoints() {
		place := l.GetLocality().GetRegion() + "/" + l.GetLocality().GetZone()
		if place == "/" {
			place = fmt.Sprint("p", l.GetPriority())
		}
		var endpoints []string
		for _, e := range l.GetLbEndpoints() {
			at := e.GetEndpoint().GetAddress().GetSocketAddress()
			text := fmt.Sprint(net.JoinHostPort(at.GetAddress(), fmt.Sprint(at.GetPortValue())), " ", e.GetLoadBalancingWeight().GetValue(), " ", e.GetHealthStatus())
			endpoints = append(endpoints, strings.TrimSuffix(text, " UNKNOWN"))
		}
		localities = append(localities, fmt.Sprintf("%s %d: %s", place, l.GetLoadBalancingWeight().GetValue(), strings.Join(endpoints, ", ")))
	}
	return strings.Join(localities, "; ")
}

func (f *Follower) historyOf(name string) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Compact(slices.Clone(f.history[name]))
}

// Endpoints describes the assignment of a name, and is empty if there is none.
func (f *Follower) Endpoints(name string) string {
	if history := f.historyOf(name); history != nil {
		return history[len(history)-1]
	}
	return ""
}

// Await waits until [Follower.Endpoints] is as given.
func (f *Follower) Await(name, want string) {
	f.t.Helper()
	harness.Eventually(f.t, name+" to be "+want, func() error {
		if got := f.Endpoints(name); got != want {
			return fmt.Errorf("it is %q, and the health is %+v", got, f.Health())
		}
		return nil
	})
}

// AwaitMissing waits until a name has no assignment, for a reason that has the given text.
func (f *Follower) AwaitMissing(name, why string) {
	f.t.Helper()
	harness.Eventually(f.t, name+" to be missing: "+why, func() error {
		d, _ := f.Describe().Discovers(discovery.Key{Type: discovery.Endpoint, Name: name})
		if got := f.Endpoints(name); got != "" || !strings.Contains(d.Missing, why) {
			return fmt.Errorf("it is %q, or else %s", got, d.Missing)
		}
		return nil
	})
}

// AwaitError waits until the source's error has the given text or, given none, until it has no error.
func (f *Follower) AwaitError(text string) {
	f.t.Helper()
	harness.Eventually(f.t, fmt.Sprintf("the error %q", text), func() error {
		if got := f.Health().Parts[0].Error; !strings.Contains(got, text) || text == "" && got != "" {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	})
}

// WantHistory fails the test unless a name has had just these assignments.
func (f *Follower) WantHistory(name string, want ...string) {
	f.t.Helper()
	if got := f.historyOf(name); !slices.Equal(got, want) {
		f.t.Errorf("%s has been %q, want %q", name, got, want)
	}
}
