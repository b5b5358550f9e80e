package e2e_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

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

func TestACertificateThatExpiresInServiceShowsAndFailsWait(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	config := func(cert harness.Cert) string {
		return conf.File(conf.Secret("lasting", ca.Issue("a.test")), conf.Secret("brief", cert))
	}
	soon := time.Now().Add(time.Hour)
	pilot, file := opsServe(t, config(ca.IssueUntil(soon, "b.test")))
	metric := func(line string) bool { return strings.Contains(pilot.Get("/metrics"), "\n"+line+"\n") }
	proxy := harness.ConnectXDS(t, pilot.XDSAddr, &corev3.Node{Id: "edge"})
	proxy.Fetch(discovery.Secret.URL(), "brief")
	harness.ConnectXDS(t, pilot.XDSAddr, &corev3.Node{Id: "other"}).Fetch(discovery.Secret.URL(), "lasting")

	opsExpect(t, pilot.Run("status"), 0, "certificates in service: 2", "secret brief ("+file+":3): its certificate", "expires at "+soon.UTC().Format(time.RFC3339))
	opsExpect(t, pilot.Run("wait"), 0)
	if !metric(`pilot_certificates{state="expiring"} 1`) || !metric(fmt.Sprint("pilot_certificate_expiry_timestamp_seconds ", float64(soon.Unix()))) {
		t.Errorf("the metrics lack the expiry:\n%s", pilot.Get("/metrics"))
	}

	harness.WriteFile(t, file, config(ca.IssueUntil(time.Now().Add(6*time.Second), "b.test")))
	proxy.Next(discovery.Secret.URL())
	harness.Until(t, "the certificate to expire", func() bool { return metric(`pilot_certificates{state="expired"} 1`) })
	opsExpect(t, pilot.Run("wait"), 1, "secret brief ("+file+":3) is expired for edge")
	opsExpect(t, pilot.Run("status"), 0, "1 lacking", "expired at")
}
