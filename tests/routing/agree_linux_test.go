package routing_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

var seed = flag.Uint64("seed", 1, "of the random route tables and requests")

// rtds is the part of a bootstrap that takes a runtime layer from the server.
const rtds = "layered_runtime: {layers: [{name: served, rtds_layer: {name: layer, rtds_config: {ads: {}}}}]}"

func TestTracesAgreeWithEnvoy(t *testing.T) {
	const rounds, requests = 10, 5000
	var mu sync.Mutex
	seen := map[string]int{}
	t.Run("round", func(t *testing.T) {
		for round := range uint64(rounds) {
			t.Run(fmt.Sprint(round), func(t *testing.T) {
				t.Parallel()
				traits := compare(t, &generator{Rand: rand.New(rand.NewPCG(*seed, round))}, requests/rounds)
				mu.Lock()
				defer mu.Unlock()
				for _, trait := range traits {
					seen[trait]++
				}
			})
		}
	})

	t.Logf("of %d requests: %v", requests, seen)
	if seen["one way"] < requests*8/10 {
		t.Errorf("only %d requests have a single way, so the comparison is too lenient", seen["one way"])
	}
	for _, trait := range []string{
		"forwarded", "closed", "301", "302", "307", "400", "403", "404", "418", "several ways", "scope", "TCP",
		"prefix", "path", "path_separated_prefix", "safe_regex", "path_template", "connect_matcher",
	} {
		if seen[trait] < 5 {
			t.Errorf("only %d requests had the trait %q", seen[trait], trait)
		}
	}
}

// compare sends random requests through a random config, and returns the traits of the ways that they took.
func compare(t *testing.T, g *generator, requests int) (traits []string) {
	const listeners = 5
	dir := t.TempDir()
	common := []string{
		conf.Secret("cert", harness.NewCA(t).Issue("a.test")),
		conf.Typed("service.runtime.v3.Runtime", "name: layer, layer: {route: {never: 0}, route.always: {numerator: 10000, denominator: TEN_THOUSAND}}"),
	}
	for _, name := range clusters {
		common = append(common, conf.Cluster(name), conf.Assignment(name, startMirror(t, name)))
	}
	harness.WriteFile(t, filepath.Join(dir, "common.yaml"), conf.File(common...))
	ports := make([]int, listeners)
	for i := range ports {
		ports[i] = harness.Port(t)
		for j, resource := range g.listener(ports[i]) {
			text, err := json.MarshalIndent(resource, "", " ")
			must(t, err)
			harness.WriteFile(t, filepath.Join(dir, fmt.Sprintf("%d-%d.json", ports[i], j)), string(text))
		}
	}
	if r := harness.RunPilot(t, "validate", dir); r.Code != 0 {
		t.Fatalf("the random config is invalid:\n%s%s", r.Stdout, r.Stderr)
	}
	pilot := harness.StartPilot(t, "--config", dir)
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr, Delta: true, Extra: rtds}.YAML())
	if r := pilot.Run("wait"); r.Code != 0 {
		t.Fatalf("the random config is not in use:\n%s%s", r.Stdout, r.Stderr)
	}
	envoy.AwaitStat("listener_manager.total_listeners_active", listeners)

	failures := 0
	for i := range requests {
		r := g.request(ports[i%listeners])
		got, source := r.send(t)
		ways := r.trace(t, pilot, source).Ways
		taken := slices.IndexFunc(ways, func(w way) bool { return r.fits(w, got) })
		// The whole request is known, so only chance may be left open, and whether VHDS has brought a host yet.
		if taken < 0 || slices.ContainsFunc(ways, way.isOpen) {
			t.Errorf("request %d of seed %d\n%+v\nEnvoy: %+v\npilot: %+v", i, *seed, r, got, ways)
			if failures++; failures == 5 {
				t.FailNow()
			}
			continue
		}
		traits = append(traits, traitsOf(ways[taken], len(ways))...)
	}
	return traits
}

func (w way) isOpen() bool {
	return w.Outcome == "unknown" || len(w.If) > 0 && !strings.Contains(w.If[0], "the virtual host") || slices.ContainsFunc(w.Steps, func(s step) bool { return s.Doubt })
}

// fits reports whether a way predicts the result of the request.
func (r request) fits(w way, got result) bool {
	want := result{w.Status, w.step("filter-chain").Name, w.step("route").Name, w.Location, w.Cluster, w.Host, w.Path}
	switch {
	case w.Outcome == "closed":
		return got == result{}
	case w.step("filter").Detail == "TCP proxy":
		// The backend closes a connection whose TLS the proxy has passed through.
		return got.Cluster == w.Cluster || got == result{} && r.serverName != ""
	case w.Outcome == "forwarded" && len(w.Endpoints) == 0: // no such cluster
		return got.Chain == want.Chain && got.Cluster == "" && (got.Status >= 404 || r.isGRPC())
	case w.Outcome == "forwarded":
		if want.Status = 200; r.method == "CONNECT" {
			want.Path = got.Path // the backend gives the authority
		}
	case !strings.HasPrefix(w.Reason, "the route ") && (got.Route == "" || w.step("virtual-host").Type == ""):
		want.Route = got.Route // Envoy's own errors may lack a route's headers, or look a route up only to get them
	}
	if w.Outcome == "answered" && r.isGRPC() && got.Status == 200 {
		want.Status = 200 // gRPC has its status in a header
	}
	return got == want
}

func (r request) isGRPC() bool {
	return slices.Contains(r.headers, "content-type: application/grpc") || slices.Contains(r.headers, "content-type: application/grpc+proto")
}

func traitsOf(w way, ways int) []string {
	traits := []string{w.Outcome, "one way"}
	if ways > 1 {
		traits[1] = "several ways"
	}
	if w.Status != 0 {
		traits = append(traits, fmt.Sprint(w.Status))
	}
	if w.step("scope").Name != "" {
		traits = append(traits, "scope")
	}
	for _, kind := range []string{"route", "filter"} {
		if word, _, _ := strings.Cut(w.step(kind).Detail, " "); word != "" {
			traits = append(traits, word)
		}
	}
	return traits
}
