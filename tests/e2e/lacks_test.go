package e2e_test

import (
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func TestWaitFailsWhileACertificateIsWithheld(t *testing.T) {
	t.Parallel()
	ca, addr := harness.NewCA(t), harness.Addr(t)
	server, client := ca.Issue("127.0.0.1"), ca.Issue("spiffe://test/other")
	secret := conf.Secret("cert", ca.Issue("127.0.0.1"))
	pilot, file := opsServe(t, conf.File(secret, conf.Listener("front", addr, conf.HTTP(conf.Inline(conf.Reply("plain"))))),
		"--secrets-to", "spiffe://test/edge", "--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile)
	harness.StartEnvoy(t, harness.RunPilot(t, "bootstrap", "--xds-addr", pilot.XDSAddr, "--node-id", "other",
		"--tls-ca", ca.CertFile, "--tls-cert", client.CertFile, "--tls-key", client.KeyFile).OK(t))
	opsExpect(t, pilot.Run("wait", "--min-proxies", "1"), 0) // it has no need of the secret yet

	secure := conf.Listener("front", addr, conf.HTTP(conf.Inline(conf.Reply("secure"))), conf.TLS(conf.ADS, "cert"))
	harness.WriteFile(t, file, conf.File(secret, secure))
	opsExpect(t, pilot.Run("wait"), 1, "secret cert ("+file+":2) is withheld for other", "--secrets-to")
	opsExpect(t, pilot.Run("status"), 0, "1 connected: 1 lacking", "Lacking", "secret cert is withheld")
	if metrics := pilot.Get("/metrics"); !strings.Contains(metrics, `pilot_proxies{state="lacking"} 1`) {
		t.Errorf("no metric shows it:\n%s", metrics)
	}

	harness.WriteFile(t, file, "{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: other}, "+
		"spec: {match: {identity: [spiffe://test/other]}, resources: ["+secret+", "+secure+"]}}")
	opsExpect(t, pilot.Run("wait"), 0, "1 of 1 proxies")
}

func TestStatusListsNamesThatAreAskedForInVain(t *testing.T) {
	t.Parallel()
	pilot, _ := opsServe(t, conf.File(conf.GRPCListener("greeter", conf.Inline(conf.To("app"))), conf.Cluster("app")))
	xdsgrpc.Dial(t, xdsgrpc.Bootstrap(pilot.XDSAddr, "client"), "greter").Connect()
	harness.ConnectXDS(t, pilot.XDSAddr, &corev3.Node{Id: "hostile"}).Fetch(discovery.Listener.URL(), "\x1b[2J"+strings.Repeat("x", 5000))
	harness.Until(t, "the name to show", func() bool {
		return strings.Contains(pilot.Run("status").Stdout, "listener greter is missing for client")
	})
	status := pilot.Run("status")
	if opsExpect(t, status, 0, "Asked for, and not found"); len(status.Stdout) > 2000 {
		t.Errorf("a name was not cut short:\n%s", status.Stdout)
	}
	opsExpect(t, pilot.Run("status", "client"), 0, "listener greter is missing")
	opsExpect(t, pilot.Run("wait"), 0) // one client's mistake must not stop everyone's deploys
}
