package consul_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/consul"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
)

// A catalog is a Consul as the kit drives it.
type catalog struct {
	*registry.Consul
	t           *testing.T
	connections int
}

func (c catalog) Source() source.Source {
	return open(c.t, consul.Options{Address: c.Addr, Connections: c.connections})
}

func (catalog) Name(service string) string { return service + ".service.consul" }

func (c catalog) Put(service string, port int) {
	must(c.t, c.Agent().ServiceRegister(&api.AgentServiceRegistration{Name: service, Address: "127.0.0.1", Port: port}))
}

func (c catalog) Delete(service string) { c.Deregister(service) }

func (c catalog) Disconnect() func() {
	c.Kill()
	return func() { c.Restart(c.t) }
}

func TestTheContract(t *testing.T) {
	for name, connections := range map[string]int{"with queries of their own": 0, "with shared queries": consul.MinConnections} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sourcetest.RunResolver(t, func(t *testing.T) sourcetest.Registry {
				return catalog{registry.StartConsul(t, registry.ConsulOptions{}), t, connections}
			})
		})
	}
}

func TestHealthWeightsAndLocalityCarryOver(t *testing.T) {
	t.Parallel()
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	for name, connections := range map[string]int{"own": 0, "shared": consul.MinConnections} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := func(status string) object {
				return object{
					"Node": name, "Address": "127.0.0.2", "NodeMeta": object{"zone": "b", "region": "west"},
					"Service": object{"Service": name, "Port": 2}, "Check": object{"Name": "disk", "Status": status},
				}
			}
			register(t, agent, node(api.HealthPassing))
			must(t, agent.Agent().ServiceRegister(&api.AgentServiceRegistration{
				Name: name, Tags: []string{"V1.2"}, Port: 1, Meta: map[string]string{"zone": "a"}, Weights: &api.AgentWeights{Passing: 10, Warning: 3},
				Check: &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing},
			}))
			all, tagged := name+".service.consul", "v1.2."+name+".service.dc1.dc.consul"
			f := sourcetest.Follow(t, open(t, consul.Options{Address: agent.Addr, Connections: connections}), all, tagged)
			const second = "; west/b 1: 127.0.0.2:2 1 HEALTHY"
			f.Await(all, "dc1/a 10: 127.0.0.1:1 10 HEALTHY"+second)
			f.Await(tagged, "dc1/a 10: 127.0.0.1:1 10 HEALTHY")

			agent.SetHealth(name, api.HealthWarning)
			f.Await(all, "dc1/a 3: 127.0.0.1:1 3 HEALTHY"+second)
			agent.SetHealth(name, api.HealthCritical)
			f.Await(all, "dc1/a 1: 127.0.0.1:1 10 UNHEALTHY"+second)
			agent.SetHealth(name, api.HealthPassing)
			f.Await(all, "dc1/a 10: 127.0.0.1:1 10 HEALTHY"+second)
			must(t, agent.Agent().EnableServiceMaintenance(name, "upgrade"))
			f.Await(all, "dc1/a 1: 127.0.0.1:1 10 DRAINING"+second)
			agent.Deregister(name)
			f.Await(all, second[2:])
			f.Await(tagged, "")
			register(t, agent, node(api.HealthCritical))
			f.Await(all, "west/b 1: 127.0.0.2:2 1 UNHEALTHY")
		})
	}
}

func TestInstancesThatNoProxyCouldUseAreLeftOut(t *testing.T) {
	t.Parallel()
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	add := func(node, service, address string, port int, status string) {
		register(t, agent, object{
			"Node": node, "Address": address, "Service": object{"Service": service, "Port": port}, "Check": object{"Name": "up", "Status": status},
		})
	}
	add("a-former-name", "web", "127.0.0.2", 80, api.HealthCritical)
	add("its-new-name", "web", "127.0.0.2", 80, api.HealthPassing)
	add("ipv6", "web", "::1", 80, api.HealthPassing)
	add("portless", "web", "127.0.0.3", 0, api.HealthPassing)
	add("hosted", "db", "db.example.test", 5432, api.HealthPassing)

	f := sourcetest.Follow(t, open(t, consul.Options{Address: agent.Addr}), "web.service.consul", "db.service.consul")
	f.Await("web.service.consul", "dc1/ 2: 127.0.0.2:80 1 HEALTHY, [::1]:80 1 HEALTHY")
	f.AwaitMissing("db.service.consul", `has the address "db.example.test", and an endpoint needs an IP address`)
	if warnings := fmt.Sprint(f.Health().Warnings); !strings.Contains(warnings, `1 of 4 instances are left out: "web" on "portless" has no port`) {
		t.Errorf("the warnings are %s", warnings)
	}
}

func TestAnotherDatacenter(t *testing.T) {
	t.Parallel()
	here, there := registry.StartConsul(t, registry.ConsulOptions{}), registry.StartConsul(t, registry.ConsulOptions{Datacenter: "dc2"})
	must(t, here.Agent().Join(there.WANAddr, true))
	here.Register("web", "127.0.0.1:1")
	there.Register("web", "127.0.0.1:2")

	f := sourcetest.Follow(t, open(t, consul.Options{Address: here.Addr}), "web.service.consul", "web.service.dc2.consul", "web.service.dc3.consul")
	f.Await("web.service.consul", "dc1/ 1: 127.0.0.1:1 1 HEALTHY")
	f.Await("web.service.dc2.consul", "dc2/ 1: 127.0.0.1:2 1 HEALTHY")
	f.AwaitMissing("web.service.dc3.consul", "No path to datacenter")

	// The trouble with dc3 is no reason to doubt dc1.
	here.SetHealth("127.0.0.1:1", api.HealthCritical)
	f.Await("web.service.consul", "dc1/ 1: 127.0.0.1:1 1 UNHEALTHY")
}

func TestATokenWithTooFewRightsRemovesNothing(t *testing.T) {
	const (
		name            = "web.service.consul"
		both            = "dc1/ 2: 127.0.0.1:1 1 HEALTHY, 127.0.0.2:2 1 HEALTHY"
		services, nodes = `service_prefix "" {policy = "read"} `, `node_prefix "" {policy = "read"} `
	)
	agent := registry.StartConsul(t, registry.ConsulOptions{ACLs: true})
	agent.Register("web", "127.0.0.1:1")
	touch := func(meta string) {
		register(t, agent, object{"Node": "db", "Address": "127.0.0.2", "Service": object{"Service": "web", "Port": 2, "Meta": object{"test": meta}}})
	}
	touch("")

	// With no token, Consul answers with an empty list.
	t.Setenv("CONSUL_HTTP_TOKEN", "")
	sourcetest.Follow(t, open(t, consul.Options{Address: agent.Addr}), name).AwaitMissing(name, `its policy needs service "web"`)

	file := t.TempDir() + "/token"
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", file)
	short, _ := agent.Token(services + `node "agent" {policy = "read"}`)
	harness.WriteFile(t, file, short+"\n")
	f := sourcetest.Follow(t, open(t, consul.Options{Address: agent.Addr}), name)
	f.AwaitMissing(name, `node_prefix ""`)

	token, setRules := agent.Token(services + nodes)
	harness.WriteFile(t, file, token+"\r\n")
	f.Await(name, both)
	for _, rules := range []string{nodes, services, services + nodes + `node "db" {policy = "deny"}`} {
		setRules(rules)
		touch(rules)
		f.AwaitError("the token may not see every instance")
		setRules(services + nodes)
		f.AwaitError("")
	}
	f.WantHistory(name, both)
}

func TestAnAgentThatIsJustBackIsNotBelievedToHaveNothing(t *testing.T) {
	t.Parallel()
	const name, one = "web.service.consul", "dc1/ 1: 127.0.0.1:1 1 HEALTHY"
	agent := registry.StartConsul(t, registry.ConsulOptions{})
	agent.Register("web", "127.0.0.1:1")
	f := sourcetest.Follow(t, open(t, consul.Options{Address: agent.Addr}), name)
	f.Await(name, one)

	agent.Kill()
	must(t, os.RemoveAll(agent.DataDir))
	agent.Restart(t)
	f.AwaitError("just back from an outage")
	agent.Register("web", "127.0.0.1:2")
	f.Await(name, "dc1/ 1: 127.0.0.1:2 1 HEALTHY")
	f.WantHistory(name, one, "dc1/ 1: 127.0.0.1:2 1 HEALTHY")
}

func TestWaysToReachAnAgent(t *testing.T) {
	const name, one = "web.service.consul", "dc1/ 1: 127.0.0.1:1 1 HEALTHY"
	ca, socket := harness.NewCA(t), filepath.Join(t.TempDir(), "s")
	agent := registry.StartConsul(t, registry.ConsulOptions{TLS: ca, VerifyClients: true, Socket: socket})
	agent.Register("web", "127.0.0.1:1")
	for _, address := range []string{"unix://" + socket, " http://" + agent.Addr + "/"} {
		sourcetest.Follow(t, open(t, consul.Options{Address: address}), name).Await(name, one)
	}

	stranger, member := harness.NewCA(t).Issue("pilot"), ca.Issue("pilot")
	for variable, value := range map[string]string{
		"CONSUL_HTTP_SSL": "true", "CONSUL_CACERT": ca.CertFile, "CONSUL_CLIENT_CERT": stranger.CertFile, "CONSUL_CLIENT_KEY": stranger.KeyFile,
	} {
		t.Setenv(variable, value)
	}
	f := sourcetest.Follow(t, open(t, consul.Options{Address: agent.TLSAddr}), name)
	f.AwaitMissing(name, "gives no answer")
	harness.WriteFile(t, stranger.KeyFile, member.KeyPEM)
	harness.WriteFile(t, stranger.CertFile, member.CertPEM)
	f.Await(name, one)
}

func TestNames(t *testing.T) {
	for name, want := range map[string]bool{
		"web.service.consul": true, "v2.web.service.consul": true, "web.service.dc2.consul": true, "My_app.service.eu-1.dc.consul": true,
		"service.consul": false, "web.node.consul": false, "web.service.consul:80": false, "web.service.a.b.consul": false,
		"../kv/x.service.consul": false, "a b.service.consul": false, strings.Repeat("a", 240) + ".service.consul": false,
	} {
		if got := consul.IsName(name); got != want {
			t.Errorf("IsName(%q) = %v", name, got)
		}
	}
}

func TestWrongOptionsAreNamed(t *testing.T) {
	for want, o := range map[string]consul.Options{
		"is not HOST:PORT":                 {Address: "consul://127.0.0.1:1"},
		"takes no user, password or query": {Address: "http://127.0.0.1:1/?token=hidden"},
		"must be at least":                 {Address: "127.0.0.1:1", Connections: 3},
	} {
		if _, err := consul.New(o); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%+v: got %v, want %q", o, err, want)
		}
	}
}

func open(t testing.TB, o consul.Options) source.Source {
	t.Helper()
	s, err := consul.New(o)
	must(t, err)
	return s
}

type object = map[string]any

// register does without the client's own types, which have fields that an older Consul refuses.
func register(t testing.TB, agent *registry.Consul, registration object) {
	t.Helper()
	_, err := agent.Raw().Write("/v1/catalog/register", registration, nil, nil)
	must(t, err)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
