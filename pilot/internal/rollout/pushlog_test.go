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
