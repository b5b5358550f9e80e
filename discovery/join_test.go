package discovery_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/xdspilot/xdspilot/discovery"
)

// After any edits, a join is what encoding the whole route configuration gives.
func TestAJoinEqualsTheWholeRouteConfiguration(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == seed.DefValue {
		_ = seed.Value.Set("1") // it is a number
	}
	rapid.Check(t, func(t *rapid.T) {
		encode := func(m proto.Message) *discovery.Resource {
			r, err := discovery.NewResource(m, nil)
			if err != nil {
				t.Fatal(err)
			}
			return r
		}
		drawHost := func(name string) *routev3.VirtualHost {
			domain := rapid.SampledFrom([]string{"a", "A", "b", "c", "d", "e", "f", "g", "h", "i"}).Draw(t, "domain")
			to := &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: fmt.Sprint(rapid.IntRange(0, 3).Draw(t, "cluster"))}}
			return &routev3.VirtualHost{Name: name, Domains: []string{domain}, Routes: []*routev3.Route{{Action: &routev3.Route_Route{Route: to}}}}
		}
		own := drawHost("own")
		routes := encode(&routev3.RouteConfiguration{Name: "main", VirtualHosts: []*routev3.VirtualHost{own}})
		join, hosts := discovery.NewJoin(routes), map[string]*routev3.VirtualHost{}
		for range 10 {
			for range rapid.IntRange(1, 3).Draw(t, "edits") {
				name := fmt.Sprint("main/", rapid.IntRange(0, 4).Draw(t, "host"))
				if delete(hosts, name); rapid.Bool().Draw(t, "put") {
					hosts[name] = drawHost(name)
				}
			}
			var snapshot discovery.Snapshot
			whole := []*routev3.VirtualHost{own}
			for _, name := range slices.Sorted(maps.Keys(hosts)) {
				host := hosts[name]
				snapshot = snapshot.With(encode(host))
				if !slices.ContainsFunc(whole, func(other *routev3.VirtualHost) bool { return strings.EqualFold(other.Domains[0], host.Domains[0]) }) {
					whole = append(whole, host)
				}
			}
			join = join.With(snapshot)
			got, want := join.Resource(nil), encode(&routev3.RouteConfiguration{Name: "main", VirtualHosts: whole})
			if !got.Equal(want) || !slices.Equal(got.References(), want.References()) || len(join.LeftOut()) != len(hosts)+1-len(whole) {
				m, _ := got.Message()
				t.Fatalf("joined %v, which refers to %v and leaves out %d; want %v", m, got.References(), len(join.LeftOut()), whole)
			}
		}
	})
}
