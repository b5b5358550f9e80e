package vm_test

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
)

// A meter passes connections on to Consul, and counts them and their bytes.
type meter struct {
	addr  string
	bytes atomic.Int64 // from Consul

	mu         sync.Mutex
	open, most int
}

func startMeter(t testing.TB, target string) *meter {
	listener, err := net.Listen("tcp", harness.Loopback(0))
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	m := &meter{addr: listener.Addr().String()}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go m.pass(conn, target)
		}
	}()
	return m
}

func (m *meter) pass(client net.Conn, target string) {
	defer client.Close()
	m.count(1)
	defer m.count(-1)
	if agent, err := net.Dial("tcp", target); err == nil {
		go func() {
			_, _ = io.Copy(agent, client)
			_ = agent.Close()
		}()
		_, _ = io.Copy(client, io.TeeReader(agent, m))
	}
}

func (m *meter) Write(p []byte) (int, error) {
	m.bytes.Add(int64(len(p)))
	return len(p), nil
}

func (m *meter) count(step int) (open, most int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.open += step
	m.most = max(m.most, m.open)
	return m.open, m.most
}

// An estate is a server whose config has a route to each of many services. Each has two instances
// with a check each, on one of twenty nodes.
type estate struct {
	t     testing.TB
	agent *registry.Consul
	pilot *harness.Pilot
	meter *meter
}

func serviceName(i int) string { return fmt.Sprintf("s%d.service.consul", i) }

func nodeName(service, instance int) string { return fmt.Sprint("node-", (service+instance)%20) }

// An op is a step of a transaction. The client's own type has fields that an older Consul refuses.
type op = map[string]any

func checkOf(service, instance int, status string) op {
	id := fmt.Sprintf("s%d-%d", service, instance)
	return op{"Check": op{"Verb": "set", "Check": op{
		"Node": nodeName(service, instance), "CheckID": id, "Name": id, "ServiceID": id, "Status": status,
	}}}
}

func instanceOf(service, instance int, verb api.ServiceOp) op {
	return op{"Service": op{"Verb": verb, "Node": nodeName(service, instance), "Service": op{
		"ID": fmt.Sprintf("s%d-%d", service, instance), "Service": fmt.Sprint("s", service), "Port": 1000 + instance,
	}}}
}

func startEstate(t testing.TB, services int, scheme string) estate {
	ca := harness.NewCA(t)
	e := estate{t: t, agent: registry.StartConsul(t, registry.ConsulOptions{TLS: ca})}
	var ops []op
	for i := range 20 {
		ops = append(ops, op{"Node": op{"Verb": "set", "Node": op{"Node": nodeName(i, 0), "Address": fmt.Sprint("127.0.1.", 1+i)}}})
	}
	var routes []string
	for i := range services {
		for instance := range 2 {
			ops = append(ops, instanceOf(i, instance, api.ServiceSet), checkOf(i, instance, api.HealthPassing))
		}
		routes = append(routes, fmt.Sprintf("{match: {path: /%d}, %s}", i, conf.To(serviceName(i))))
	}
	e.apply(ops...)

	file := filepath.Join(t.TempDir(), "routes.yaml")
	harness.WriteFile(t, file, conf.File(conf.Typed("config.route.v3.RouteConfiguration",
		`name: routes, virtual_hosts: [{name: all, domains: ["*"], routes: [`+strings.Join(routes, ", ")+"]}]")))
	e.meter = startMeter(t, map[string]string{"http": e.agent.Addr, "https": e.agent.TLSAddr}[scheme])
	e.pilot = harness.NewPilot(t, "--config", file, "--consul", scheme+"://"+e.meter.addr)
	e.pilot.Env = []string{"CONSUL_CACERT=" + ca.CertFile}
	e.pilot.Start()
	e.pilot.AwaitReady()
	return e
}

func (e estate) apply(ops ...op) {
	for chunk := range slices.Chunk(ops, 64) {
		_, err := e.agent.Raw().Write("/v1/txn", chunk, nil, nil)
		must(e.t, err)
	}
}

// follow subscribes to a service, and returns a function that waits until it has so many healthy endpoints.
func (e estate) follow(service int) (await func(healthy int)) {
	client := harness.ConnectXDS(e.t, e.pilot.XDSAddr, &corev3.Node{Id: serviceName(service)})
	client.Subscribe(discovery.Endpoint.URL(), serviceName(service))
	await = func(want int) {
		for healthy := -1; healthy != want; {
			var assignment endpointv3.ClusterLoadAssignment
			must(e.t, client.Next(discovery.Endpoint.URL()).GetResources()[0].UnmarshalTo(&assignment))
			healthy = 0
			for _, locality := range assignment.GetEndpoints() {
				for _, endpoint := range locality.GetLbEndpoints() {
					if endpoint.GetHealthStatus() == corev3.HealthStatus_HEALTHY {
						healthy++
					}
				}
			}
		}
	}
	await(2)
	return await
}

func TestAThousandServicesStayUnderTheConnectionLimit(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			e := startEstate(t, 1000, scheme)
			change := func(service int) {
				await := e.follow(service)
				e.apply(checkOf(service, 0, api.HealthCritical))
				await(1)
				e.apply(instanceOf(service, 2, api.ServiceSet), checkOf(service, 2, api.HealthPassing))
				await(2)
				e.apply(instanceOf(service, 1, api.ServiceDelete))
				await(1)
			}
			for _, service := range []int{0, 500, 999} {
				change(service)
			}
			e.agent.Restart(t)
			change(750)
			awaitOutput(t, e.pilot, "status", 0, "consul: synced")

			// The meter learns a moment late that a connection has been closed.
			open, most := e.meter.count(0)
			if t.Logf("%d connections are open, and %d were at most", open, most); open > 80 || most >= 200 {
				t.Error("that is over the default of 80, or over Consul's limit of 200")
			}
		})
	}
}
