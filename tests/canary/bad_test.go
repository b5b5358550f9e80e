package canary_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// A badEdit is one that validation and Envoy both accept.
type badEdit struct {
	name    string
	total   bool     // it fails every request of a listener
	reasons []string // of which the halt must give one
	apply   func(testing.TB, *site)
}

var badEdits = []badEdit{
	{"a dead cluster", true, []string{"5xx on"}, func(_ testing.TB, s *site) {
		s.action = func(string) string { return "cluster: dead" }
	}},
	{"a certificate that clients reject", true, []string{"failed handshakes on listener web"}, func(t testing.TB, s *site) {
		s.cert = harness.NewCA(t).Issue("site.test")
	}},
	{"no route", true, []string{"no route"}, func(_ testing.TB, s *site) { s.domain = "stie.test" }},
	{"an RBAC denial", true, []string{"denials"}, func(_ testing.TB, s *site) {
		s.httpFilters = []string{"{name: rbac, typed_config: " + conf.Typed("extensions.filters.http.rbac.v3.RBAC", "rules: {action: ALLOW}") + "}"}
	}},
	{"a wrong upstream CA", true, []string{"5xx on"}, func(t testing.TB, s *site) { s.upstreamCA = harness.NewCA(t).CertFile }},
	{"a timeout too short", true, []string{"5xx on"}, func(_ testing.TB, s *site) {
		s.action = func(service string) string { return "cluster: " + service + ", timeout: 0.002s" }
	}},
	{"a TCP proxy to a dead cluster", true, []string{"failed connections on cluster dead"}, func(_ testing.TB, s *site) { s.tcpCluster = "dead" }},
	{"ten times the latency", false, []string{"latency on"}, func(_ testing.TB, s *site) {
		s.hostFields = fmt.Sprintf("request_headers_to_add: [{header: {key: x-latency, value: %s}}],", 10*backendLatency)
	}},
	{"one broken service among 50", false, []string{"5xx on cluster service-17"}, func(_ testing.TB, s *site) {
		s.action = func(service string) string {
			if service == "service-17" {
				return "cluster: service-17, prefix_rewrite: /broken"
			}
			return "cluster: " + service
		}
	}},
}

func TestBadEditsHaltInTheFirstWave(t *testing.T) {
	t.Parallel()
	edits, rates := badEdits[:2], slices.Repeat([]int{100}, 3)
	if full {
		edits, rates = badEdits, slices.Repeat([]int{100}, 10)
	}
	lasted, with, without := make([]time.Duration, len(edits)), make([]int, len(edits)), make([]int, len(edits))

	t.Run("with waves", func(t *testing.T) {
		f := startFleet(t, 2, rates, "--rollout", "1,50%", "--rollout-pause", "30s")
		f.loads.settle(t, 600) // so that no edit is timed with the wait for a first measurement
		for i, edit := range edits {
			bad := f.site
			edit.apply(t, &bad)
			start := time.Now()
			f.edit(bad.String())
			state := f.awaitEnd()
			t.Logf("%s: %s", edit.name, state.Message)
			if state.Phase != "halted" {
				t.Fatalf("%s went to everyone: %+v", edit.name, state)
			}
			failed, last := f.loads.settle(t, 200)
			expectHalt(t, edit.name, state, failed, edit.reasons...)
			if lasted[i], with[i] = last.Sub(start), sum(failed); full && edit.total && lasted[i] > 10*time.Second {
				t.Errorf("%s was undone after %v", edit.name, lasted[i])
			}
			f.edit(f.site.String())
			f.awaitEnd()
			f.loads.settle(t, 200)
		}
	})
	if !full {
		return
	}

	// Nothing undoes an edit here, so it is taken back after the same time: no person is that quick.
	t.Run("without waves", func(t *testing.T) {
		f := startFleet(t, 2, rates)
		for i, edit := range edits {
			bad := f.site
			edit.apply(t, &bad)
			undo := time.After(lasted[i])
			f.edit(bad.String())
			<-undo
			f.edit(f.site.String())
			failed, _ := f.loads.settle(t, 200)
			without[i] = sum(failed)
		}
	})
	var table strings.Builder
	w := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(w, "edit\tundone after\trequests harmed\twithout waves, in the same time")
	for i, edit := range edits {
		_, _ = fmt.Fprintf(w, "%s\t%.1f s\t%d\t%d\n", edit.name, lasted[i].Seconds(), with[i], without[i])
	}
	_ = w.Flush()
	t.Log("\n" + table.String())
}
