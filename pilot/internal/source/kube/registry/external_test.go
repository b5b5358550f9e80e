package registry

import (
	"fmt"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
)

func TestExternalNamesOfTheProxysOwnHostAreNotServed(t *testing.T) {
	for served, hosts := range map[bool][]string{
		true: {"example.com", "example.com.", "db", "10.0.0.1", "localhost.example.com", "notlocalhost", "1password.example", "10.example"},
		false: {
			"localhost", "localhost.", "admin.localhost", "localhost.localdomain", "localhost6", "ip6-loopback",
			"127.0.0.1", "127.8.8.8.", "0.0.0.0", "169.254.1.1", "0", "127.1", "2130706433", "0x7f000001", "0177.0.0.1",
		},
	} {
		for _, host := range hosts {
			c := newConsumer(testOptions())
			c.apply(service("web", fmt.Sprintf("type: ExternalName, externalName: %q, ports: [{port: 80}]", host)))
			if clusters, warnings := c.names(discovery.Cluster), c.Warnings(); (len(clusters) > 0) != served || (len(warnings) == 0) != served {
				t.Errorf("%s gives the clusters %q and the warnings %q", host, clusters, warnings)
			}
		}
	}
}

func TestTerminatingEndpointsAreUsedWhileNoClusterHasAReadyOne(t *testing.T) {
	c := newConsumer(testOptions())
	web, remote := service("web", "ports: [{port: 80}]"), in("east", slice("web-1", "endpoints: [{addresses: [10.1.0.1]}]"))
	c.apply(web, in("east", web), remote, slice("web-1", `endpoints: [
		{addresses: [10.0.0.1], conditions: {ready: false, serving: true, terminating: true}},
		{addresses: [10.0.0.2], conditions: {ready: false, serving: false, terminating: true}}]`))
	expect(t, c.endpoints(t, "web.shop:80", Vantage{}), []string{"10.0.0.1:8080 DRAINING", "10.1.0.1:8080"})
	c.apply(deleted(remote))
	expect(t, c.endpoints(t, "web.shop:80", Vantage{}), []string{"10.0.0.1:8080"})
}
