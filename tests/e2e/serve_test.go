package e2e_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// A configDir is a directory of config files, and an address for a listener in them.
type configDir struct {
	t          *testing.T
	root, addr string
}

func newConfigDir(t *testing.T) configDir { return configDir{t, t.TempDir(), harness.Addr(t)} }

func (d configDir) path(name string) string { return filepath.Join(d.root, name) }

func (d configDir) url() string { return "http://" + d.addr + "/" }

func (d configDir) write(name string, resources ...string) {
	harness.WriteFile(d.t, d.path(name), conf.File(resources...))
}

func (d configDir) remove(name string) {
	if err := os.RemoveAll(d.path(name)); err != nil {
		d.t.Fatal(err)
	}
}

func (d configDir) listener() string {
	return conf.Listener("main", d.addr, conf.HTTP(conf.RDS("main")))
}

// routedTo is a route and a cluster that lead to a backend, named after it.
func routedTo(b *harness.Backend) []string {
	return []string{conf.Route("main", conf.To(b.Name)), conf.Cluster(b.Name), conf.Assignment(b.Name, b.Addr)}
}

func envoyConfig(name, match string, resources ...string) string {
	return fmt.Sprintf("apiVersion: xdspilot.dev/v1\nkind: EnvoyConfig\nmetadata: {name: %s}\nspec:\n  match: {%s}\n  resources:\n  - %s\n",
		name, match, strings.Join(resources, "\n  - "))
}

func attachEnvoy(t *testing.T, p *harness.Pilot) *harness.Envoy {
	return harness.StartEnvoy(t, harness.Bootstrap{Server: p.XDSAddr}.YAML())
}

// awaitUnready waits until /ready refuses with a reason that has the given part.
func awaitUnready(p *harness.Pilot, part string) {
	p.Await("pilot to be unready", func() error {
		body, err := harness.Fetch(http.MethodGet, p.URL("/ready"))
		if err == nil || !strings.Contains(err.Error(), part) {
			return fmt.Errorf("/ready gives %q, %w", body, err)
		}
		return nil
	})
}

func TestEnvoyFollowsEditsAndOutlastsABrokenOne(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	a, b, c := harness.StartBackend(t, "a"), harness.StartBackend(t, "b"), harness.StartBackend(t, "c")
	save := func(to string, endpointOfB *harness.Backend) {
		dir.write("envoy.yaml", dir.listener(), conf.Route("main", conf.To(to)),
			conf.Cluster("a"), conf.Assignment("a", a.Addr), conf.Cluster("b"), conf.Assignment("b", endpointOfB.Addr))
	}
	save("a", b)
	p := harness.StartPilot(t, "--config", dir.path("envoy.yaml"))
	envoy := attachEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.HTTP1(dir.url(), nil))
	traffic.AwaitBackend("a")

	save("b", b)
	traffic.AwaitBackend("b")
	save("b", c)
	traffic.AwaitBackend("c")

	save("typo", c)
	p.AwaitLog("held", "envoy.yaml:3:", "typo")
	harness.WriteFile(t, dir.path("envoy.yaml"), "resources:\n- {\n")
	p.AwaitLog("held", "invalid YAML")
	traffic.AwaitBackend("c")

	save("a", c)
	traffic.AwaitBackend("a")
	traffic.RequireNoFailures()
	if n := envoy.Rejections(); n > 0 {
		t.Errorf("Envoy refused %d updates", n)
	}
}

// followOwnBootstrap serves an envoy.yaml to an Envoy started from "pilot bootstrap", and edits it as
// a user would. The text has a cluster web_service, whose endpoint is on the port BACKEND.
func followOwnBootstrap(t *testing.T, text string, call harness.Caller) {
	file := filepath.Join(t.TempDir(), "envoy.yaml")
	a, b := harness.StartBackend(t, "a"), harness.StartBackend(t, "b")
	save := func(backend *harness.Backend, replacements ...string) {
		replacements = append(replacements, "BACKEND", fmt.Sprint(backend.Port))
		harness.WriteFile(t, file, strings.NewReplacer(replacements...).Replace(text))
	}
	save(a)
	p := harness.StartPilot(t, "--config", file)
	envoy := harness.StartEnvoy(t, harness.RunPilot(t, "bootstrap", file, "--xds-addr", p.XDSAddr).OK(t))
	traffic := harness.StartTraffic(t, call)
	traffic.AwaitBackend("a")

	save(b)
	traffic.AwaitBackend("b")
	save(b, "lb_policy:", "lb_polcy:")
	p.AwaitLog("held", "envoy.yaml:", "lb_policy")
	traffic.AwaitBackend("b")
	save(a, "web_service", "renamed") // the route changes too
	traffic.AwaitBackend("a")

	traffic.RequireNoFailures()
	if refused, drained := envoy.Rejections(), envoy.Stat("listener_manager.listener_modified"); refused+drained > 0 {
		t.Errorf("Envoy refused %d updates, and replaced %d listeners", refused, drained)
	}
}

func TestEnvoysLuaExampleIsServed(t *testing.T) {
	example, err := os.ReadFile(filepath.Join(tools.Root(), "..", "shared", "envoy-examples", "lua", "envoy.yaml"))
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("Envoy's examples are not beside this checkout")
	} else if err != nil {
		t.Fatal(err)
	}
	port, lua := harness.Port(t), t.TempDir()
	harness.WriteFile(t, filepath.Join(lua, "lib", "mylibrary.lua"), `return {foobar = function() return "bar" end}`)
	t.Setenv("LUA_PATH", lua+"/?.lua") // for Envoy; it keeps this test from running in parallel
	text := strings.NewReplacer(
		"address: 0.0.0.0", "address: 127.0.0.1", "port_value: 10000", fmt.Sprint("port_value: ", port),
		"address: web_service", "address: 127.0.0.1", "port_value: 8080", "port_value: BACKEND",
	).Replace(string(example))
	followOwnBootstrap(t, text, harness.HTTP1("http://"+harness.Loopback(port)+"/", nil))
}

func TestAnEnvoyYAMLWithAStaticSecretIsServed(t *testing.T) {
	t.Parallel()
	ca, addr := harness.NewCA(t), harness.Addr(t)
	cert := ca.Issue("127.0.0.1")
	text := fmt.Sprintf(`static_resources:
  secrets:
  - name: cert
    tls_certificate:
      certificate_chain: {filename: %q}
      private_key: {inline_string: %q}
  listeners:
  - address: %s
    filter_chains:
    - filters: [{name: http, typed_config: %s}]
      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
          common_tls_context: {tls_certificate_sds_secret_configs: [{name: cert}]}
  clusters:
  - name: web_service
    lb_policy: round_robin
    load_assignment:
      cluster_name: web_service
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: BACKEND}}}}]}]
`, cert.CertFile, cert.KeyPEM, harness.SocketAddress(addr), conf.HTTP(conf.Inline(conf.To("web_service"))))
	followOwnBootstrap(t, text, harness.HTTP1("https://"+addr+"/", ca.ClientConfig()))
}

func TestAServerWaitsForItsFirstValidConfig(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	p := harness.NewPilot(t)
	p.Env = []string{"PILOT_CONFIG=" + dir.path("later")}
	p.Start()
	awaitUnready(p, "later")
	client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "early"})
	client.Subscribe(discovery.Cluster.URL())

	dir.write("later/route.yaml", conf.Route("main", conf.To("b")), conf.Cluster("a"))
	awaitUnready(p, "errors in "+dir.path("later/route.yaml"))
	dir.write("later/b.yaml", conf.Cluster("b"))
	p.AwaitReady()
	if first := client.Recv(); len(first.GetResources()) != 2 {
		t.Errorf("the first response has %d clusters, want both", len(first.GetResources()))
	}
}

func TestSIGTERMTurnsUnreadyAndEndsStreams(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	dir.write("a.yaml", conf.Cluster("a"))
	p := harness.StartPilot(t, "--config", dir.root, "--drain-time", "1h")
	for i := range 10 {
		harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: fmt.Sprint(i)}).Fetch(discovery.Cluster.URL())
	}
	p.Signal(syscall.SIGTERM)
	awaitUnready(p, "not ready")
	if code := p.Stop(); code != -1 {
		t.Errorf("a second signal gave exit code %d; it should end the process at once", code)
	}

	p.Args = []string{"--config", dir.root, "--drain-time", "100ms"}
	p.Start()
	p.AwaitReady()
	client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "last"})
	client.Fetch(discovery.Cluster.URL())
	if code := p.Stop(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	if _, err := client.Stream.Recv(); !strings.Contains(fmt.Sprint(err), "Unavailable") {
		t.Errorf("the stream ended with %v", err)
	}
}
