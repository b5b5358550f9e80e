package e2e_test

import (
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestStatusWarnsOfAnEnvoyOlderThanTheAPI(t *testing.T) {
	t.Parallel()
	pilot, _ := opsServe(t, conf.File(opsCluster("a", "1s")))
	connect := func(agent string, minor uint32) {
		harness.ConnectXDS(t, pilot.XDSAddr, &corev3.Node{Id: agent, UserAgentName: agent, UserAgentVersionType: &corev3.Node_UserAgentBuildVersion{
			UserAgentBuildVersion: &corev3.BuildVersion{Version: &typev3.SemanticVersion{MajorNumber: 1, MinorNumber: minor, Patch: 2}},
		}}).Fetch(discovery.Cluster.URL())
	}
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr}.YAML())
	connect("gRPC Go", 9)
	connect("envoy", 100)
	status := pilot.Run("status")
	opsExpect(t, status, 0, "Versions  envoy 1.100.2 (1), envoy 1.", "gRPC Go 1.9.2 (1)")
	if strings.Contains(status.Stdout, "older") {
		t.Errorf("no Envoy is older, but status says:\n%s", status.Stdout)
	}

	connect("envoy", 9)
	connect("envoy", 9)
	opsExpect(t, pilot.Run("status"), 0, "envoy 1.9.2 (2)", "envoy 1.9.2, which is older", "--reject-unknown-dynamic-fields")
}
