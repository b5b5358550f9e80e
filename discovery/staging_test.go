package discovery

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
)

func TestOnlyRoutesThatAClientUsesCountAsFetched(t *testing.T) {
	host := &routev3.VirtualHost{Name: "all", Domains: []string{"*"}}
	for cluster, match := range map[string]*routev3.RouteMatch{
		"all":     {PathSpecifier: &routev3.RouteMatch_Prefix{}},
		"service": {PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/a.Service/"}},
		"method":  {PathSpecifier: &routev3.RouteMatch_Path{Path: "/a.Service/Call"}},
		"page":    {PathSpecifier: &routev3.RouteMatch_Path{Path: "/healthz"}},
		"deep":    {PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/api/v1/"}},
		"query":   {PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}, QueryParameters: []*routev3.QueryParameterMatcher{{Name: "q"}}},
	} {
		route := stagingRoute(cluster)
		route.Name, route.Match = "", match
		host.Routes = append(host.Routes, route)
	}
	routes := must(NewResource(&routev3.RouteConfiguration{Name: "r", VirtualHosts: []*routev3.VirtualHost{host}}, nil))
	shared := newRig(sotw)
	defer shared.close()
	for agent, want := range map[string][]string{
		"gRPC Go":           {"all", "deep", "method", "page", "service"},
		"gRPC C-core linux": {"all", "method", "service"},
		"gRPC Node Pure JS": {"all", "deep", "method", "page", "query", "service"},
	} {
		m := &machine{commons: shared.shared, client: newClient(&corev3.Node{UserAgentName: agent}, "", sotw, true)}
		if got := m.routedClusters(routes, "greeter"); !slices.Equal(got, want) {
			t.Errorf("%s fetches %v, want %v", agent, got, want)
		}
	}
}

func TestOnlyAGRPCClientWithNothingIsSentAwayFromAnUnreadyServer(t *testing.T) {
	connected := time.Unix(1e9, 0)
	late := connected.Add(unreadyLimit)
	fresh, served, envoy := machine{client: client{grpc: true}}, machine{client: client{grpc: true}}, machine{client: client{envoy: true}}
	served.watches[Listener] = &watch{sentNonce: 1}
	if err := fresh.awaitView(connected, connected); err != nil || !fresh.wakeAt.Equal(late) {
		t.Errorf("at first: %v, and the next turn is at %v", err, fresh.wakeAt)
	}
	if err := fresh.awaitView(late, connected); !errors.Is(err, errUnready) {
		t.Errorf("at the limit: %v", err)
	}
	if err := errors.Join(served.awaitView(late, connected), envoy.awaitView(late, connected)); err != nil {
		t.Error(err)
	}
}
