package discovery

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func boundListener(name string, reusePort bool, ip string, ports ...int) *Resource {
	l := &listenerv3.Listener{Name: name, EnableReusePort: wrapperspb.Bool(reusePort)}
	for _, port := range ports {
		l.AdditionalAddresses = append(l.AdditionalAddresses, &listenerv3.AdditionalAddress{Address: &corev3.Address{
			Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
				Address: ip, PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)},
			}},
		}})
	}
	l.Address, l.AdditionalAddresses = l.GetAdditionalAddresses()[0].GetAddress(), l.GetAdditionalAddresses()[1:]
	return must(NewResource(l, nil))
}

func randomListeners(rng *rand.Rand) (s Snapshot) {
	free := rng.Perm(6)
	for _, name := range rng.Perm(6) {
		n := min(len(free), 1+rng.IntN(5)/4)
		if n == 0 || rng.IntN(6) == 0 {
			continue
		}
		ports := []int{1 + free[0], 1 + free[n-1]}[:n]
		s, free = s.With(boundListener(fmt.Sprint("l", name), rng.IntN(6) > 0, []string{"127.0.0.1", "0.0.0.0"}[rng.IntN(8)/7], ports...)), free[n:]
	}
	return s
}

// Updated listeners are taken to keep their old addresses throughout a step, as
// they do in Envoy when they have to warm.
func TestHandoverReachesAnyAddressesAndClosesOnlyListedPorts(t *testing.T) {
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		from, to := randomListeners(rng), randomListeners(rng)
		have, want, closed := from.sets[Listener], to.sets[Listener], ClosedPorts(from, to)
		for steps := 0; !have.equal(want); steps++ {
			if steps > 20 {
				t.Fatalf("seed %d: the steps do not end", seed)
			}
			next := newHandover(have, want).step().listeners
			for _, added := range have.changes(next) {
				for old := range have.all() {
					if problem := envoyObjects(old, next.get(old.key.Name) == nil, added); problem != "" {
						t.Fatalf("seed %d, step %d: %s", seed, steps, problem)
					}
				}
			}
			have = next
			for r := range want.all() {
				for _, a := range r.binding.addresses {
					serves := func(l *Resource) bool { return l.binding.overlaps(a) }
					if slices.ContainsFunc(from.sets[Listener].list(), serves) && !slices.ContainsFunc(have.list(), serves) &&
						!slices.Contains(closed, ClosedPort{r.key.Name, a.String()}) {
						t.Fatalf("seed %d, step %d: %s is closed, and not among %v", seed, steps, a, closed)
					}
				}
			}
		}
	}
}

func envoyObjects(old *Resource, removed bool, added *Resource) string {
	if added == nil {
		return ""
	}
	was, is := old.binding, added.binding
	overlap := slices.ContainsFunc(is.addresses, was.overlaps)
	switch {
	case old.key == added.key && was.reusePort != is.reusePort:
		return "reuse_port changes in " + added.key.Name
	case overlap && old.key != added.key && !removed:
		return added.key.Name + " has the address of " + old.key.Name
	case overlap && !was.equal(is) && (!was.reusePort || !is.reusePort):
		return added.key.Name + " cannot bind beside " + old.key.Name
	}
	return ""
}

func TestClosedPorts(t *testing.T) {
	from := NewSnapshot(boundListener("a", true, "::1", 1), boundListener("b", true, "::1", 2), boundListener("c", true, "::1", 3))
	to := NewSnapshot(boundListener("a", true, "::1", 2), boundListener("b", true, "::1", 1), boundListener("c", false, "::1", 3, 4))
	if got, want := ClosedPorts(from, to), []ClosedPort{{"c", "[::1]:3"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
