package rollout

import (
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
)

func TestEveryResponseToAChangeHasItsCause(t *testing.T) {
	var log pushLog
	for _, event := range []discovery.Event{
		{Type: discovery.Cluster, Reasons: []string{"config: a.yaml"}},
		{Type: discovery.Endpoint},
		{Type: discovery.Endpoint, Reasons: []string{"endpoints: b.yaml"}},
		{Type: discovery.Route},
	} {
		log.sent(event)
	}
	if route, endpoints := log.revision[1], log.live[0]; route.Reasons[0] != "config: a.yaml" || endpoints.Reasons[0] != "config: a.yaml" {
		t.Errorf("the route went for %q, and the cluster's endpoints for %q", route.Reasons, endpoints.Reasons)
	}
}

func TestAResponseThatWaitedNamesTheEditsThatItMayBeFor(t *testing.T) {
	var log pushLog
	cause := func(event discovery.Event) string {
		log.sent(event)
		return strings.Join(log.revision[len(log.revision)-1].Reasons, "; ")
	}
	cause(discovery.Event{Type: discovery.Cluster, Version: "1", Reasons: []string{"config: a.yaml"}})
	cause(discovery.Event{Type: discovery.Runtime, Version: "1", Reasons: []string{"config: b.yaml"}})
	if got := cause(discovery.Event{Type: discovery.Route, Version: "1"}); got != "config: a.yaml; config: b.yaml" {
		t.Errorf("a route that waited for the first edit's cluster went for %q", got)
	}
	for _, typ := range []discovery.Type{discovery.Cluster, discovery.Runtime, discovery.Route} {
		log.answered(discovery.Event{Type: typ, Version: "1"}, Acked)
	}
	cause(discovery.Event{Type: discovery.Cluster, Reasons: []string{"config: c.yaml"}})
	if got := cause(discovery.Event{Type: discovery.Route}); got != "config: c.yaml" {
		t.Errorf("after all was answered, a route went for %q", got)
	}
}

func TestPrintable(t *testing.T) {
	for text, want := range map[string]string{
		"édge-1 日本":                      "édge-1 日本",
		"a\x1b[2J\r\nb\u202e\xff\u009b":  "a\ufffd[2J  b\ufffd\ufffd\ufffd",
		"x" + strings.Repeat("é", 1<<10): "x" + strings.Repeat("é", maxName/2-1) + "…",
	} {
		if got := Printable(text); got != want {
			t.Errorf("Printable(%.20q) = %q, want %q", text, got, want)
		}
	}
}
