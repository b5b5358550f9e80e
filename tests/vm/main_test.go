// Package vm_test serves a fleet outside Kubernetes: a real Envoy and gRPC's client under traffic,
// with endpoints from a real Consul and a real DNS server, and certificates from files.
package vm_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the tests mostly wait; the command line still wins
	os.Exit(harness.Main(m))
}

// A site is a config file with one listener, whose route the test edits.
type site struct {
	t          testing.TB
	file, addr string
}

func newSite(t testing.TB, cluster string, more ...string) site {
	s := site{t, filepath.Join(t.TempDir(), "site.yaml"), harness.Addr(t)}
	s.routeTo(cluster, more...)
	return s
}

func (s site) routeTo(cluster string, more ...string) {
	harness.WriteFile(s.t, s.file, conf.File(append([]string{
		conf.Listener("web", s.addr, conf.HTTP(conf.RDS("routes"))), conf.Route("routes", conf.To(cluster)),
	}, more...)...))
}

func (s site) callers() []harness.Caller {
	return []harness.Caller{harness.HTTP1("http://"+s.addr, nil), harness.HTTP2("http://"+s.addr, nil)}
}

func clusterOf(name, service string) string {
	return conf.Typed("config.cluster.v3.Cluster",
		fmt.Sprintf("name: %q, type: EDS, eds_cluster_config: {service_name: %q, eds_config: %s}", name, service, conf.ADS))
}

// awaitOnly waits until a run of requests is answered by the given backends, and by each of them.
func awaitOnly(t testing.TB, traffic *harness.Traffic, backends ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("answers from just ", backends), func() error {
		before := traffic.Report().Backends
		traffic.AwaitMore(30)
		answered := map[string]int{}
		for name, count := range traffic.Report().Backends {
			if count > before[name] {
				answered[name] = count - before[name]
			}
		}
		for _, name := range backends {
			if answered[name] == 0 || len(answered) != len(backends) {
				return fmt.Errorf("they came from %v, and %v", answered, traffic.Report())
			}
		}
		return nil
	})
}

// awaitOutput repeats a command until it has the exit code, and all the parts in its output.
func awaitOutput(t testing.TB, pilot *harness.Pilot, command string, code int, parts ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("pilot %s to exit with %d and say %q", command, code, parts), func() error {
		return hasOutput(pilot.Run(strings.Fields(command)...), code, parts...)
	})
}

func hasOutput(r harness.Result, code int, parts ...string) error {
	fits := r.Code == code
	for _, part := range parts {
		fits = fits && strings.Contains(r.Stdout+r.Stderr, part)
	}
	if !fits {
		return fmt.Errorf("want exit code %d and %q; got %d:\n%s%s", code, parts, r.Code, r.Stdout, r.Stderr)
	}
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
