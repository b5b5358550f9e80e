package registry

import (
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/xdspilot/xdspilot/discovery"
)

func TestNamesOfAService(t *testing.T) {
	aliased := annotatedService("web", 0, "shop.example.com, old:81\n www=http", "ports: [{name: http, port: 80}, {name: admin, port: 81}]")
	c := newConsumer(testOptions())
	c.apply(aliased)

	all := []string{
		"old:81", "shop.example.com:80", "shop.example.com:81",
		"web.shop.svc.cluster.local:80", "web.shop.svc.cluster.local:81", "web.shop:80", "web.shop:81", "www",
	}
	expect(t, c.names(discovery.Listener), all)
	expect(t, c.names(discovery.Cluster), all)
	expect(t, c.names(discovery.Route), []string{web, "web.shop:81"})
	expect(t, c.outputs["listener www"].Resource.References(), []discovery.Key{{Type: discovery.Route, Name: web}})
	expect(t, c.outputs["cluster www"].Resource.References(), []discovery.Key{{Type: discovery.Endpoint, Name: web}})
	expect(t, len(c.Warnings()), 0)

	c.apply(deleted(aliased))
	expect(t, len(c.outputs), 0)
}

func TestAliasConflicts(t *testing.T) {
	const port80 = "ports: [{port: 80}]"
	older := annotatedService("zoo", 1, "shared", port80)
	c := newConsumer(testOptions())
	c.apply(annotatedService("app", 2, "shared, zoo.shop, */*, x=9", port80), older)
	routeOf := func(name string) string { return c.outputs["listener "+name].Resource.References()[0].Name }

	expect(t, routeOf("shared:80"), "zoo.shop:80")
	expect(t, routeOf("zoo.shop:80"), "zoo.shop:80")
	expect(t, c.Warnings(), []string{
		`Service shop/app: alias "*/*" is ignored: write host, host:port or name=port`,
		`Service shop/app: alias "shared:80" is ignored: it already names zoo.shop:80`,
		`Service shop/app: alias "x=9" is ignored: the Service has no such port`,
		`Service shop/app: alias "zoo.shop:80" is ignored: it already names zoo.shop:80`,
	})

	c.apply(deleted(older))
	expect(t, routeOf("shared:80"), "app.shop:80")
}

func TestHTTP2(t *testing.T) {
	for fields, want := range map[string]bool{
		"appProtocol: grpc":              true,
		"appProtocol: kubernetes.io/h2c": true,
		"appProtocol: HTTP2":             true,
		"name: grpc-api":                 true,
		"name: grpc-web":                 false,
		"name: grpc, appProtocol: http":  false,
		"name: http":                     false,
	} {
		c := newConsumer(testOptions())
		c.apply(service("web", "ports: [{port: 80, "+fields+"}]"))
		options := c.message(t, discovery.Cluster, web, Vantage{}).(*clusterv3.Cluster).GetTypedExtensionProtocolOptions()
		if got := options["envoy.extensions.upstreams.http.v3.HttpProtocolOptions"] != nil; got != want {
			t.Errorf("%s: HTTP/2 is %t, want %t", fields, got, want)
		}
	}
}

func TestExternalNameOfTheLocalClusterWins(t *testing.T) {
	c := newConsumer(testOptions())
	c.apply(in("east", service("web", "ports: [{port: 80}, {name: extra, port: 81}]")),
		service("web", "type: ExternalName, externalName: example.com, ports: [{port: 80}]"))

	cluster := c.message(t, discovery.Cluster, web, Vantage{}).(*clusterv3.Cluster)
	expect(t, cluster.GetType(), clusterv3.Cluster_LOGICAL_DNS)
	expect(t, cluster.GetLoadAssignment().GetEndpoints()[0].GetLbEndpoints()[0].GetEndpoint().GetAddress().GetSocketAddress().GetAddress(), "example.com")
	expect(t, c.names(discovery.Endpoint), []string{"web.shop:81"})
}

func TestIsPortName(t *testing.T) {
	for name, want := range map[string]bool{
		web: true, "web.shop.svc.cluster.local:80": true,
		"web": false, "web.shop": false, "web:80": false, "www.example.com:443": false, "web.shop:http": false,
	} {
		if got := New(testOptions()).IsPortName(name); got != want {
			t.Errorf("IsPortName(%q) = %t", name, got)
		}
	}
}
