package check

import (
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

func TestAProblemInABuiltMessageIsAtItsObjectsField(t *testing.T) {
	origin := &config.Origin{Position: config.Position{File: "HTTPRoute shop/web"}, Field: "spec.hostnames"}
	r, problems := Built(&routev3.RouteConfiguration{Name: "web", VirtualHosts: []*routev3.VirtualHost{{Name: "a", Domains: []string{"x", "X"}}}}, origin)
	requireProblem(t, problems, "HTTPRoute shop/web: error: duplicate domain", "virtual_hosts[0].domains[1]", "at: spec.hostnames")
	if config.OriginOf(r) != origin {
		t.Error("the resource lacks its origin")
	}

	r, problems = Built(&clusterv3.Cluster{}, origin)
	requireProblem(t, problems, "needs a name")
	if r != nil {
		t.Error("a cluster without a name was encoded")
	}
}

func TestOnlyUnreadableTextLeavesAFileIncomplete(t *testing.T) {
	for text, complete := range map[string]bool{
		"{$Cluster, name: a, type: EDS}":           true,
		"{$Cluster, name: a, connect_timeout: 0s}": true,
		"{$Cluster, name: a, conect_timeout: 1s}":  false,
		"{$Cluster, name: a":                       false,
		"{$Cluster}":                               false,
		"{kind: EnvoyConfig, metadata: {name: a}}": false,
	} {
		file, problems := read(text)
		if !problems.HasErrors() || file.Complete != complete || complete && len(file.Groups[0].Resources) != 1 {
			t.Errorf("%s: got %+v and %v", text, file, problems)
		}
	}
}
