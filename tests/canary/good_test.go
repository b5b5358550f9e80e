package canary_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// goodEdits are taken in turn. Each is given a number that no edit before it had.
var goodEdits = []func(s *site, n int){
	func(s *site, n int) { // a service moves to another cluster
		s.action = func(service string) string {
			if service == serviceName(n) {
				service = "spare"
			}
			return "cluster: " + service
		}
	},
	func(s *site, n int) {
		s.hostFields = fmt.Sprintf("response_headers_to_add: [{header: {key: x-edit, value: %q}}],", fmt.Sprint(n))
	},
	func(s *site, n int) { // the listener drains
		s.httpFilters = []string{fmt.Sprintf("{name: cors-%d, typed_config: %s}", n, conf.Typed("extensions.filters.http.cors.v3.Cors"))}
	},
	func(s *site, n int) { s.connectTimeout = fmt.Sprintf("%ds", 10+n) }, // every cluster is made anew
	func(s *site, n int) { // most of every service's traffic shifts
		s.action = func(service string) string {
			return fmt.Sprintf("weighted_clusters: {clusters: [{name: %s, weight: 1}, {name: spare, weight: %d}]}", service, 10+n)
		}
	},
}

func TestGoodEditsComplete(t *testing.T) {
	t.Parallel()
	edits, rates := 2, []int{100, 10, 50}
	if full {
		edits, rates = 30, []int{10, 100, 20, 100, 10, 50, 100, 10, 30, 70}
	}
	f := startFleet(t, 2, rates, "--rollout", "1")
	inWave := func(n int) rolloutState {
		return f.await(fmt.Sprint("wave ", n), func(s rolloutState) bool { return s.Wave >= n || s.Phase != "progressing" })
	}
	outage := func() {
		f.backend.down.Store(true)
		time.AfterFunc(7*time.Second, func() { f.backend.down.Store(false) })
	}
	config := f.site
	for n := range edits {
		goodEdits[n%len(goodEdits)](&config, n)
		f.edit(config.String())

		trouble := "nothing"
		switch state := inWave(1); n % 6 {
		case 0:
			trouble = "an outage in the first wave"
			outage()
		case 1:
			trouble = "a canary that restarts"
			var number int
			if _, err := fmt.Sscanf(fmt.Sprint(state.Canaries), "[edge-%d]", &number); err != nil {
				t.Fatalf("want one canary: %+v", state)
			}
			f.proxies[number-1].Kill()
			f.proxies[number-1].start(t)
		case 3:
			trouble = "an outage in the last wave"
			inWave(2)
			outage()
		}
		if state := f.awaitEnd(); state.Phase != "complete" {
			t.Errorf("edit %d, with %s: %s", n, trouble, state.Message)
		} else {
			t.Logf("edit %d, with %s, is complete", n, trouble)
		}
	}
}
