package discovery

import (
	"fmt"
	"math/rand/v2"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
)

func hostResource(t *testing.T, host *routev3.VirtualHost) *Resource {
	t.Helper()
	r, err := NewResource(host, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTheDomainIndexPicksAsASearchOfEveryHostDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	domains := []string{"*", "a.b", "A.c", "*.b", "*a.b", "*.a.b", "a.*", "a.a*", "b*", "b.a.b"}
	owners := map[string]*routev3.VirtualHost{}
	other := hostResource(t, &routev3.VirtualHost{Name: "other/all", Domains: domains})
	hosts := newSet(other)
	for range 200 {
		earlier, i := hosts, random.IntN(len(domains))
		host := &routev3.VirtualHost{Name: fmt.Sprint("web/", i), Domains: domains[i : i+1]}
		drop := owners[host.Name] != nil
		if owners[host.Name] = host; drop {
			delete(owners, host.Name)
		}
		hosts = hosts.edited([]edit{{hostResource(t, host), drop}})
		var all []*routev3.VirtualHost
		for _, host := range owners {
			all = append(all, host)
		}
		for _, asked := range []string{"a.b", "a.C", ".b", "aa.b", "b.a.b", "c.a.b", "a.", "a.a", "a.aa", "b", "bb", "z"} {
			if got, want := domainsOf(hosts, earlier).find("web/", asked), bestVirtualHost(all, asked).GetName(); got != want {
				t.Fatalf("%s goes to %q, want %q, among %v", asked, got, want, all)
			}
		}
	}
}

func TestAnOnDemandLookupAllocatesNoMoreAmongMoreHosts(t *testing.T) {
	allocations := func(n int) float64 {
		resources := make([]*Resource, n)
		for i := range resources {
			resources[i] = hostResource(t, &routev3.VirtualHost{Name: fmt.Sprint("web/", i), Domains: []string{fmt.Sprint(i, ".test")}})
		}
		hosts, added := newSet(resources...), hostResource(t, &routev3.VirtualHost{Name: "web/new", Domains: []string{"new.test"}})
		domainsOf(hosts, nil)
		return testing.AllocsPerRun(10, func() {
			if resolveVirtualHosts(hosts.with(added), hosts, Subscription{typ: VirtualHost, names: newNames("web/new.test")}).get("web/new") == nil {
				t.Fatal("the new host is not found")
			}
		})
	}
	if few, many := allocations(200), allocations(2000); many > few*1.5 {
		t.Errorf("an edit and a lookup make %v allocations among 200 hosts, and %v among 2,000", few, many)
	}
}
