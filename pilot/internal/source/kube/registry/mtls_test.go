package registry

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
)

const (
	podListener = "grpc/server/10.0.0.1:8080"
	webIdentity = "spiffe://example.test/web"
)

func grpcService(name, mtls string) Update {
	u := service(name, "ports: [{port: 80, appProtocol: kubernetes.io/h2c}, {name: metrics, port: 90}]")
	u.Services.Items["shop/"+name].MTLS = mtls
	return u
}

func withOnePod(name, mtls string) *consumer {
	c := newConsumer(testOptions())
	c.apply(grpcService(name, mtls), slice(name+"-1", "endpoints: ["+at("10.0.0.1", "a")+"]"))
	return c
}

// transports says how gRPC clients, servers and Envoy speak at web.shop:80.
func (c *consumer) transports(t *testing.T) string {
	t.Helper()
	kind := map[bool]string{false: "plaintext", true: "mtls"}
	var of func(key string) string
	of = func(key string) string {
		o, ok := c.outputs[key]
		if !ok {
			o = c.outputs[strings.TrimSuffix(key, " for gRPC")]
		}
		m := must(o.Resource.Message())
		_, problems := check.Built(m, nil)
		if o.ForGRPC {
			problems = append(problems, check.GRPC(o.Resource)...)
		}
		if problems.HasErrors() {
			t.Errorf("%s: %v", key, problems)
		}
		if l, ok := m.(*listenerv3.Listener); ok {
			return kind[l.GetFilterChains()[0].GetTransportSocket() != nil]
		}
		cluster, aggregate := m.(*clusterv3.Cluster), new(aggregatev3.ClusterConfig)
		if cluster.GetClusterType().GetTypedConfig().UnmarshalTo(aggregate) == nil {
			return of("cluster "+aggregate.GetClusters()[0]+" for gRPC") + " or " + of("cluster "+aggregate.GetClusters()[1]+" for gRPC")
		}
		if c.endpoints(t, cluster.GetEdsClusterConfig().GetServiceName(), Vantage{}) == nil {
			return "nothing"
		}
		return kind[cluster.GetTransportSocket() != nil]
	}
	if _, secured := c.outputs["cluster web.shop:90 for gRPC"]; secured {
		t.Error("the port for metrics has mTLS")
	}
	expect(t, of("cluster web.shop:80"), of("listener "+podListener))
	return of("cluster web.shop:80 for gRPC") + " to " + of("listener "+podListener)
}

func TestASwitchOfTransportKeepsOneThatWorks(t *testing.T) {
	const tick = "a step later"
	for name, steps := range map[string][][2]string{
		"on and off": {
			{webIdentity, "plaintext or mtls to plaintext"}, {tick, "plaintext or mtls to mtls"}, {tick, "nothing or mtls to mtls"}, {tick, "mtls to mtls"}, {tick, "mtls to mtls"},
			{"", "mtls or plaintext to mtls"}, {tick, "mtls or plaintext to plaintext"}, {tick, "nothing or plaintext to plaintext"}, {tick, "plaintext to plaintext"},
		},
		"undone at once": {{"true", "plaintext or mtls to plaintext"}, {"false", "plaintext or mtls to plaintext"}, {tick, "plaintext to plaintext"}},
		"undone halfway": {
			{"true", "plaintext or mtls to plaintext"}, {tick, "plaintext or mtls to mtls"}, {"", "plaintext or mtls to mtls"}, {tick, "nothing or mtls to mtls"},
			{tick, "mtls or plaintext to mtls"}, {tick, "mtls or plaintext to plaintext"},
		},
		"a typo": {{"yes", "plaintext to plaintext"}, {"true", "plaintext or mtls to plaintext"}, {"ture", "plaintext or mtls to plaintext"}, {tick, "plaintext or mtls to mtls"}},
	} {
		t.Run(name, func(t *testing.T) {
			c, now := withOnePod("web", ""), time.Now()
			for _, step := range steps {
				if step[0] == tick {
					now = now.Add(switchStep + time.Minute)
					c.Advance(now)
				} else if c.Apply(grpcService("web", step[0])); c.Advance(time.Now()) {
					t.Fatal("a step was taken early")
				}
				c.apply()
				expect(t, c.transports(t), step[1])
			}
		})
	}
}

func TestOnlyGRPCClientsGetNewLocalitiesWithMutualTLS(t *testing.T) {
	key := discovery.Endpoint.String() + " web.shop:80"
	subZone := func(o Output) string {
		return must(o.Resource.Message()).(*endpointv3.ClusterLoadAssignment).GetEndpoints()[0].GetLocality().GetSubZone()
	}
	secured := withOnePod("web", "true").outputs
	expect(t, []string{subZone(secured[key]), subZone(secured[key+" for gRPC"])}, []string{"", "mtls"})
	_, copied := withOnePod("web", "").outputs[key+" for gRPC"]
	expect(t, copied, false)
}

func TestASwitchGoesOnAfterARestart(t *testing.T) {
	before, after := withOnePod("web", ""), newConsumer(testOptions())
	before.apply(grpcService("web", "true"))
	if err := after.Restore(before.TakeUnsaved()); err != nil {
		t.Fatal(err)
	}
	after.apply(grpcService("web", "true"))
	expect(t, after.transports(t), "plaintext or mtls to plaintext")
	expect(t, after.Advance(time.Now().Add(switchStep)), true)
}

func TestWhichIdentitiesAServiceAccepts(t *testing.T) {
	for annotation, want := range map[string]string{
		" True ":                      "[web.shop.svc web.shop.svc.cluster.local]",
		webIdentity + ", web.example": "[" + webIdentity + " web.example]",
		"strict":                      "[]",
		"spiffe://example.test/*":     "[]",
		",":                           "[]",
	} {
		c := withOnePod("web", annotation)
		row, _ := c.services.Get(rowKey(local, "shop/web"))
		expect(t, fmt.Sprint(row.object.Security.Identities), want)
		expect(t, len(c.Warnings()) > 0, want == "[]")
		expect(t, c.transports(t) == "mtls to mtls", want != "[]")
	}
}

func TestEveryEndpointOfAGRPCPortHasAListener(t *testing.T) {
	c := withOnePod("web", "")
	changed := c.apply(slice("web-2", "endpoints: [{addresses: [10.0.0.2], conditions: {ready: false}}]"),
		service("plain", "ports: [{port: 80}]"), slice("plain-1", "endpoints: ["+at("10.0.0.3", "b")+"]"))
	servers := slices.DeleteFunc(c.names(discovery.Listener), func(name string) bool { return !strings.HasPrefix(name, "grpc/") })
	expect(t, servers, []string{podListener, "grpc/server/10.0.0.2:8080"})
	expect(t, changed, 7) // one listener, and the six resources of the other Service
}

func TestAPodOfTwoServicesDemandsMutualTLSIfEitherDoes(t *testing.T) {
	c := withOnePod("web", "")
	c.apply(grpcService("zebra", "true"), slice("zebra-1", "endpoints: ["+at("10.0.0.1", "a")+"]"))
	listener := c.message(t, discovery.Listener, podListener, Vantage{}).(*listenerv3.Listener)
	expect(t, listener.GetFilterChains()[0].GetTransportSocket() != nil, true)
	expect(t, c.Warnings(), []string{"Service shop/web: it shares Pods with Service shop/zebra, so calls through it fail unless it has the annotation xdspilot.dev/mtls too"})
}
