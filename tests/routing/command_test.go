package routing_test

import (
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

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

func TestRouteExplainsFiles(t *testing.T) {
	r := harness.RunPilot(t, "route", "--config", "testdata/shop.yaml", "http://shop.test/api/orders?page=2")
	must(t, hasOutput(r, 0))
	_, got, _ := strings.Cut(r.Stdout, "\n\n")
	if want := harness.ReadFile(t, "testdata/shop.txt"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestRouteAsATestOfFiles(t *testing.T) {
	for _, c := range []struct {
		args string
		code int
		says string
	}{
		{"http://shop.test/ --expect web", 0, "to web"},
		{"http://shop.test/ --expect api", 1, "expected api, but the request goes to web"},
		{"http://shop.test/api/ --expect api", 1, "goes to api and canary"},
		{"http://shop.test/api/ --expect api,canary", 0, "10% of requests"},
		{"http://shop.test/api/ -H x-canary:1 --expect canary", 0, "route         canary"},
		{"http://shop.test/old", 0, "301 to http://shop.test/new"},
		{"http://shop.test/old --expect web", 1, "expected web, but the route redirects"},
		{"http://shop.test:80/ -H Host:shop.test:80 --expect web", 1, "would fit, but for the port"},
		{"http://shop.test:81/ --expect web", 1, "no listener takes connections to port 81"},
		{"http://shop.test:81/ --listener http -H Host:shop.test --expect web", 0, "to web"},
		{"https://shop.test:80/ --expect web", 1, "the filter chain does not terminate it"},
		{"http://shop.test/tier --expect web", 3, "If the dynamic metadata of tiers matches"},
		{"http://shop.test:8080/ -H Host:shop.test --expect web", 3, "filter ?"},
		{"http://shop.test:8080/ -H Host:shop.test --expect web --ignore-filter script", 0, "to web"},
		{"tcp://db.test:5432 --expect web", 3, "give --source"},
		{"tcp://db.test:5432 --source 10.1.2.3 --expect web", 0, "TCP proxy"},
		{"tcp://db.test:5432 --source 192.0.2.1 --expect web", 1, "source_prefix_ranges does not fit 192.0.2.1"},
		{"http://west.test/ --expect canary", 1, "no virtual host has the domain"},
		{"http://west.test/ --node-cluster west --expect canary", 0, "in route configuration edge)  testdata/shop.yaml:9"},
		{"http://shop.test/ --node-cluster west --expect web", 0, `rest (prefix "/")  testdata/shop.yaml:53`},
		{"ftp://shop.test/", 2, "the scheme"},
		{"http://shop.test/ -H nonsense", 2, "is not a header"},
		{"edge-7 http://shop.test/", 2, "give a proxy and a URL"},
	} {
		t.Run(c.args, func(t *testing.T) {
			t.Parallel()
			must(t, hasOutput(harness.RunPilot(t, append([]string{"route", "--config", "testdata/shop.yaml"}, strings.Fields(c.args)...)...), c.code, c.says))
		})
	}
}

func TestAnyReplicaTracesWhatTheProxyHasAccepted(t *testing.T) {
	etcd, file, addr := controlplane.StartEtcd(t, nil), filepath.Join(t.TempDir(), "main.yaml"), harness.Addr(t)
	write := func(action string) {
		harness.WriteFile(t, file, conf.File(conf.Listener("web", addr, conf.HTTP(conf.RDS("routes"))), conf.Route("routes", action), conf.Cluster("a"), conf.Assignment("a", "127.0.0.1:1"),
			conf.Cluster("b"), conf.Assignment("b", "127.0.0.1:2")))
	}
	write(conf.To("a"))
	flags := []string{"--config", file, "--store", "etcd://" + etcd.Addr + "/test"}
	own, other := harness.StartPilot(t, flags...), harness.StartPilot(t, flags...)
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: own.XDSAddr}.YAML())
	goesTo := func(cluster string, parts ...string) {
		harness.Eventually(t, "a trace to "+cluster, func() error {
			return hasOutput(other.Run("route", "envoy", "http://"+addr, "--expect", cluster), 0, parts...)
		})
	}
	goesTo("a", "proxy envoy", "127.0.0.1:1 (z)  "+file+":5")
	must(t, hasOutput(other.Run("route", "nobody", "http://"+addr), 1, `no proxy "nobody" is connected`))

	// The server's checks pass a regex that is too large for Envoy.
	write(`route: {cluster: b, regex_rewrite: {pattern: {regex: "a{200}"}, substitution: b}}`)
	harness.Until(t, "a refusal", func() bool { return envoy.Rejections() > 0 })
	goesTo("a")
	write(conf.To("b"))
	goesTo("b", "127.0.0.1:2")
}

// Envoy uses one random number for all fractions and weights, so their shares do not simply multiply.
func TestSharesAgreeWithEnvoy(t *testing.T) {
	const requests = 1000
	file, addr := filepath.Join(t.TempDir(), "main.yaml"), harness.Addr(t)
	resources := []string{conf.Listener("web", addr, conf.HTTP(`route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [`+
		`{match: {prefix: /, runtime_fraction: {default_value: {numerator: 30}}}, `+conf.To("a")+`}, `+
		`{match: {prefix: /, runtime_fraction: {default_value: {numerator: 50}}}, `+conf.To("b")+`}, `+
		`{match: {prefix: /}, `+conf.Split("c", 60, "d")+`}]}]}`))}
	for _, name := range []string{"a", "b", "c", "d"} {
		resources = append(resources, conf.Cluster(name), conf.Assignment(name, startMirror(t, name)))
	}
	harness.WriteFile(t, file, conf.File(resources...))
	pilot := harness.StartPilot(t, "--config", file)
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	must(t, hasOutput(pilot.Run("wait"), 0))

	shares := map[string]float64{}
	for range requests {
		got, _ := request{source: "127.0.0.1", destination: addr, method: "GET", host: "a.test", path: "/"}.send(t)
		shares[got.Cluster] += 1.0 / requests
	}
	var answer trace
	must(t, json.Unmarshal([]byte(pilot.Run("route", "envoy", "http://"+addr, "-o", "json").Stdout), &answer))
	if len(answer.Ways) != len(shares) {
		t.Errorf("Envoy's shares are %v, and the ways are %+v", shares, answer.Ways)
	}
	for _, w := range answer.Ways {
		if math.Abs(w.Share-shares[w.Cluster]) > 0.08 { // five standard deviations
			t.Errorf("cluster %s got %.2f of the requests, not %.2f", w.Cluster, shares[w.Cluster], w.Share)
		}
	}
}
