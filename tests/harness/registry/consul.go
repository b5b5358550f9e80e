// Package registry runs the systems in which fleets outside Kubernetes find their endpoints: a real
// Consul and a real DNS server. Both use loopback alone.
package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// RootToken has every right in a [Consul] with ACLs.
const RootToken = "6f0b3c52-2f6e-4d0a-9a51-0c1d8e7b4a10"

// ConsulOptions says how to run Consul. The zero value is plain HTTP with no ACLs, in dc1.
type ConsulOptions struct {
	Datacenter string
	// ACLs denies everything that a token does not allow.
	ACLs bool
	// TLS, if set, issues the certificate for [Consul.TLSAddr].
	TLS *harness.CA
	// VerifyClients lets in there only clients with a certificate of the same authority.
	VerifyClients bool
	// Socket, if set, is the path of a Unix socket on which it listens too.
	Socket string
}

// A Consul is an agent that is the one server of its datacenter. It keeps its data when it is restarted.
type Consul struct {
	*harness.Process // the latest run
	*api.Client      // with every right

	Addr, TLSAddr, WANAddr string
	DataDir                string
	config                 string
	t                      testing.TB
}

// StartConsul runs Consul until t ends, and returns once it has a leader.
func StartConsul(t testing.TB, o ConsulOptions) *Consul {
	t.Helper()
	dir := t.TempDir()
	http, https, wan := harness.Port(t), harness.Port(t), harness.Port(t)
	c := &Consul{
		Addr: harness.Loopback(http), TLSAddr: harness.Loopback(https), WANAddr: harness.Loopback(wan),
		DataDir: filepath.Join(dir, "data"), config: filepath.Join(dir, "consul.json"), t: t,
	}
	type object = map[string]any
	ports := object{"http": http, "dns": -1, "grpc": -1, "server": harness.Port(t), "serf_lan": harness.Port(t), "serf_wan": wan}
	config := object{
		"server": true, "bootstrap": true, "node_name": "agent", "data_dir": c.DataDir, "log_level": "warn",
		"bind_addr": "127.0.0.1", "client_addr": "127.0.0.1", "ports": ports,
		"disable_update_check": true, "disable_host_node_id": true, "performance": object{"raft_multiplier": 1},
	}
	if o.Datacenter != "" {
		config["datacenter"] = o.Datacenter
	}
	if o.ACLs {
		maps.Copy(config, object{"primary_datacenter": "dc1", "acl": object{
			"enabled": true, "default_policy": "deny", "tokens": object{"master": RootToken, "agent": RootToken},
		}})
	}
	if o.TLS != nil {
		cert := o.TLS.Issue("127.0.0.1")
		ports["https"], config["cert_file"], config["key_file"] = https, cert.CertFile, cert.KeyFile
		config["ca_file"], config["verify_incoming_https"] = o.TLS.CertFile, o.VerifyClients
	}
	if o.Socket != "" {
		config["addresses"] = object{"http": "127.0.0.1 unix://" + o.Socket}
	}
	text, err := json.Marshal(config)
	c.must(err)
	harness.WriteFile(t, c.config, string(text))
	c.Client, err = api.NewClient(&api.Config{Address: c.Addr, Scheme: "http", Token: RootToken})
	c.must(err)
	c.Restart(t)
	return c
}

// Restart kills Consul if it runs, and starts it with its data, until t ends.
func (c *Consul) Restart(t testing.TB) {
	t.Helper()
	if c.Process != nil {
		c.Kill()
	}
	c.Process = harness.Start(t, exec.Command(tools.Find(t, "consul"), "agent", "-config-file", c.config))
	c.Await("Consul to have a leader", func() error {
		servers, _, err := c.Health().Service("consul", "", true, &api.QueryOptions{RequireConsistent: true})
		if err == nil && len(servers) == 0 {
			err = errors.New("it lists no server")
		}
		return err
	})
}

// Register adds an instance to the agent, with a check that passes until [Consul.SetHealth]. Its
// id is its address.
func (c *Consul) Register(service, addr string, tags ...string) {
	c.t.Helper()
	c.RegisterChecked(service, addr, &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing}, tags...)
}

// RegisterChecked is [Consul.Register] with any check.
func (c *Consul) RegisterChecked(service, addr string, check *api.AgentServiceCheck, tags ...string) {
	c.t.Helper()
	at := netip.MustParseAddrPort(addr)
	c.must(c.Agent().ServiceRegister(&api.AgentServiceRegistration{
		ID: addr, Name: service, Tags: tags, Address: at.Addr().String(), Port: int(at.Port()), Check: check,
	}))
}

// SetHealth sets the status of an instance's check, such as "critical".
func (c *Consul) SetHealth(id, status string) {
	c.t.Helper()
	c.must(c.Agent().UpdateTTL("service:"+id, "", status))
}

// Deregister removes an instance from the agent.
func (c *Consul) Deregister(id string) {
	c.t.Helper()
	c.must(c.Agent().ServiceDeregister(id))
}

// Token makes a token whose policy has the given rules, and a function that replaces them.
func (c *Consul) Token(rules string) (token string, replace func(rules string)) {
	c.t.Helper()
	policy, _, err := c.ACL().PolicyCreate(&api.ACLPolicy{Name: fmt.Sprint("policy-", harness.Port(c.t)), Rules: rules}, nil)
	c.must(err)
	made, _, err := c.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	c.must(err)
	return made.SecretID, func(rules string) {
		c.t.Helper()
		policy.Rules = rules
		_, _, err := c.ACL().PolicyUpdate(policy, nil)
		c.must(err)
	}
}

func (c *Consul) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func hostAndPort(addr string) (host, port string) {
	host, port, _ = net.SplitHostPort(addr)
	return host, port
}
