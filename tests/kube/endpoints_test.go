package kube_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func (c *cluster) testLastPodsTerminating(t *testing.T) {
	s := c.newSpace(t, "last-pods")
	name, door := s.service("api", "appProtocol: grpc"), newFrontDoor(t)
	s.envoyConfig("edge", door.listener(conf.To(name)))
	start := func(pod string) string {
		ip, addr := newPodIP()
		xdsgrpc.StartBackendAt(t, pod, addr)
		s.pod(pod, "node-a", "app: api", ip)
		return addr + " earth/zone-a"
	}
	old := start("old")
	p := s.serve()
	watch := watchEndpoints(t, p, name)
	watch.await(old)
	startEnvoy(t, p)
	flows := []*harness.Traffic{
		harness.StartTraffic(t, xdsgrpc.Caller(harness.Dial(t, door.addr))),
		harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, xdsgrpc.Bootstrap(p.XDSAddr, "client"), name))),
	}

	s.delete("pods", "old")
	harness.Until(t, "the slice to show the Pod as terminating", func() bool {
		return c.Kubectl(t, "-n", s.name, "get", "endpointslices", "-o", "jsonpath={..terminating}") == "true"
	})
	for _, flow := range flows {
		flow.AwaitMore(100)
	}
	replacement := start("new")
	watch.await(old+" draining", replacement)
	for _, flow := range flows {
		flow.AwaitBackend("new")
		flow.RequireNoFailures()
	}
}

// The backend stands for a port that only the proxy's own host should reach.
func (c *cluster) testOwnHost(t *testing.T) {
	s := c.newSpace(t, "own-host")
	_, port, err := net.SplitHostPort(harness.StartBackend(t, "private").Addr)
	must(t, err)
	var listeners, warnings []string
	var doors []frontDoor
	route := func(service string) {
		doors = append(doors, newFrontDoor(t))
		listeners = append(listeners, doors[len(doors)-1].listener(conf.To(service+".own-host:"+port)))
	}
	for i, host := range []string{"localhost", "localhost.", "127.0.0.1", "127.1"} {
		service := fmt.Sprint("external-", i)
		s.apply("v1", "Service", service, "", fmt.Sprintf("spec: {type: ExternalName, externalName: %q, ports: [{port: %s}]}", host, port))
		warnings = append(warnings, "Service own-host/"+service+": it is not served")
		route(service)
	}
	s.apply("v1", "Service", "named", "", "spec: {ports: [{port: "+port+"}]}")
	s.apply("discovery.k8s.io/v1", "EndpointSlice", "named", "labels: {kubernetes.io/service-name: named}",
		"addressType: FQDN, ports: [{port: "+port+"}], endpoints: ["+endpoint("127.0.0.1")+"]")
	route("named")
	ip, _ := newPodIP()
	s.apply("v1", "Service", "outside", "", "spec: {type: ExternalName, externalName: "+ip+", ports: [{port: 80}]}")
	s.envoyConfig("edge", listeners...)

	p := s.serve()
	startEnvoy(t, p)
	for i, door := range doors {
		if body, err := harness.Fetch("GET", door.url); err == nil || !strings.Contains(err.Error(), "503") {
			t.Errorf("Service %d gave %q and %v, want status 503", i, body, err)
		}
	}
	status := p.Get(statusPath)
	if expectContains(t, status, warnings...); strings.Contains(status, "own-host/outside") {
		t.Errorf("an ExternalName of another host is refused: %s", status)
	}
	awaitPage(t, s.serve("--no-external-names"), statusPath, "Service own-host/outside: it is not served: --no-external-names")
}

func (c *cluster) testNodeLocalServices(t *testing.T) {
	s := c.newSpace(t, "node-local")
	s.apply("v1", "Service", "prefers", "", "spec: {trafficDistribution: PreferSameNode, ports: [{port: 80}]}")
	s.apply("v1", "Service", "insists", "", "spec: {internalTrafficPolicy: Local, ports: [{port: 80}]}")
	awaitPage(t, s.serve(), statusPath,
		"node-local/prefers: trafficDistribution: PreferSameNode is served as PreferSameZone", "node-local/insists: internalTrafficPolicy: Local is ignored")
}
