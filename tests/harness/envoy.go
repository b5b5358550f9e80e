package harness

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// A Bootstrap describes an Envoy that takes its clusters and listeners from
// one server by ADS, in plaintext.
type Bootstrap struct {
	Server  string // host:port
	ID      string // the node's id; "envoy" by default
	Cluster string // the node's cluster; "test" by default
	Delta   bool
	Extra   string // further top-level YAML
}

// YAML returns the bootstrap file. Its cluster for the server is named "xds".
func (b Bootstrap) YAML() string {
	apiType := "GRPC"
	if b.Delta {
		apiType = "DELTA_GRPC"
	}
	return fmt.Sprintf(`node: {id: %q, cluster: %q}
dynamic_resources:
  ads_config:
    api_type: %s
    set_node_on_first_message_only: true
    grpc_services:
    - envoy_grpc:
        cluster_name: xds
        retry_policy: {retry_back_off: {base_interval: 0.02s, max_interval: 0.1s}}
  cds_config: {ads: {}, initial_fetch_timeout: 0s}
  lds_config: {ads: {}, initial_fetch_timeout: 0s}
static_resources:
  clusters:
  - %s
%s
`, cmp.Or(b.ID, "envoy"), cmp.Or(b.Cluster, "test"), apiType, HTTP2Cluster("xds", b.Server), b.Extra)
}

// SocketAddress returns host:port as an Envoy address, in one line of YAML.
func SocketAddress(addr string) string {
	host, port, _ := net.SplitHostPort(addr)
	return fmt.Sprintf("{socket_address: {address: %q, port_value: %s}}", host, port)
}

// HTTP2Cluster returns a static cluster that speaks HTTP/2 to addr, in one
// line of YAML.
func HTTP2Cluster(name, addr string) string {
	const options = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
	return fmt.Sprintf(`{name: %[1]s, `+
		`load_assignment: {cluster_name: %[1]s, endpoints: [{lb_endpoints: [{endpoint: {address: %[2]s}}]}]}, `+
		`typed_extension_protocol_options: {%[3]s: `+
		`{"@type": type.googleapis.com/%[3]s, explicit_http_config: {http2_protocol_options: {}}}}}`,
		name, SocketAddress(addr), options)
}

// An Envoy is a running Envoy with one worker.
type Envoy struct {
	*Process

	AdminAddr string
}

// StartEnvoy starts Envoy from the given bootstrap YAML, with any further
// flags, and waits until it has loaded its config and is ready.
func StartEnvoy(t testing.TB, bootstrap string, args ...string) *Envoy {
	t.Helper()
	e := LaunchEnvoy(t, bootstrap, args...)
	e.AwaitReady()
	return e
}

// LaunchEnvoy is [StartEnvoy] without the wait. Both move the admin interface
// to a loopback port of their own.
func LaunchEnvoy(t testing.TB, bootstrap string, args ...string) *Envoy {
	t.Helper()
	binary, admin := tools.Find(t, "envoy"), Addr(t)
	file := filepath.Join(t.TempDir(), "bootstrap.yaml")
	WriteFile(t, file, bootstrap)
	cmd := exec.Command(binary, slices.Concat([]string{
		"--config-path", file,
		"--config-yaml", "admin: {address: " + SocketAddress(admin) + "}",
		"--concurrency", "1", "--disable-hot-restart",
	}, args)...)
	if !slices.Contains(args, "--log-level") {
		cmd.Args = append(cmd.Args, "--log-level", "warn")
	}
	return &Envoy{Process: Start(t, cmd), AdminAddr: admin}
}

// AwaitReady waits until Envoy has initialized and its listeners accept.
func (e *Envoy) AwaitReady() {
	e.t.Helper()
	e.AwaitStat("listener_manager.workers_started", 1)
}

// Admin returns the body of an admin page, such as "/clusters".
func (e *Envoy) Admin(path string) string {
	e.t.Helper()
	return Get(e.t, "http://"+e.AdminAddr+path)
}

// ConfigDump returns Envoy's config as JSON, endpoints included.
func (e *Envoy) ConfigDump() string {
	e.t.Helper()
	return e.Admin("/config_dump?include_eds")
}

// Stats returns the counters and gauges whose names match a regular expression.
func (e *Envoy) Stats(pattern string) map[string]int {
	e.t.Helper()
	stats, err := e.stats(pattern)
	must(e.t, err)
	return stats
}

// Stat returns one counter or gauge, and fails the test if Envoy has none of
// that name: a misspelt name must not read as zero.
func (e *Envoy) Stat(name string) int {
	e.t.Helper()
	value, err := e.stat(name)
	must(e.t, err)
	return value
}

// AwaitStat waits until a counter or gauge has the given value.
func (e *Envoy) AwaitStat(name string, want int) {
	e.t.Helper()
	e.awaitStat(name, strconv.Itoa(want), func(got int) bool { return got == want })
}

// AwaitStatAtLeast waits until a counter or gauge has reached the given value.
func (e *Envoy) AwaitStatAtLeast(name string, least int) {
	e.t.Helper()
	e.awaitStat(name, "at least "+strconv.Itoa(least), func(got int) bool { return got >= least })
}

// Rejections returns how many updates Envoy has refused, of any type. It
// forgets those of a subscription that has ended.
func (e *Envoy) Rejections() int {
	e.t.Helper()
	total := 0
	for _, count := range e.Stats(`\.update_rejected$`) {
		total += count
	}
	return total
}

func (e *Envoy) awaitStat(name, want string, accept func(int) bool) {
	e.t.Helper()
	e.Await("Envoy's "+name+" to be "+want, func() error {
		got, err := e.stat(name)
		if err == nil && !accept(got) {
			return fmt.Errorf("it is %d", got)
		}
		return err
	})
}

func (e *Envoy) stat(name string) (int, error) {
	stats, err := e.stats(name) // its dots match themselves too
	if value, ok := stats[name]; ok || err != nil {
		return value, err
	}
	return 0, fmt.Errorf("no stat is named %s", name)
}

func (e *Envoy) stats(pattern string) (map[string]int, error) {
	page, err := Fetch(http.MethodGet, "http://"+e.AdminAddr+"/stats?filter="+url.QueryEscape(pattern))
	stats := map[string]int{}
	for line := range strings.Lines(page) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if value, err := strconv.Atoi(text); err == nil {
			stats[name] = value
		}
	}
	return stats, err
}
