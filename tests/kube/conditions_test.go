package kube_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func (s *space) awaitEvent(name, reason, inMessage string) {
	s.t.Helper()
	harness.Eventually(s.t, "an Event of "+name, func() error {
		events := s.Kubectl(s.t, "-n", s.name, "events", "--for", "envoyconfig/"+name)
		if strings.Count(events, " "+reason+" ") != 1 || !strings.Contains(events, inMessage) {
			return fmt.Errorf("the Events are:\n%s", events)
		}
		return nil
	})
}

func (c *cluster) testStoppedRollout(t *testing.T) {
	s, door := c.newSpace(t, "halted"), newFrontDoor(t)
	edge := func(reply string, more ...string) {
		s.envoyConfig("edge", append(door.routed(conf.Reply(reply)), more...)...)
	}
	edge("one")
	s.envoyConfig("bystander", conf.Cluster("bystander"))
	p := s.serve("--rollout", "1,100%", "--rollout-pause", "0s")
	startEnvoy(t, p)
	s.awaitConfig("edge", "its proxy", func(o configObject) bool { return o.Status.Proxies == counts{Holding: 1} })
	p.Run("wait").OK(t)

	edge("one", conf.Cluster("refused", "transport_socket: {name: tls, typed_config: "+conf.Typed(
		"extensions.transport_sockets.tls.v3.UpstreamTlsContext", "common_tls_context: {validation_context: {trusted_ca: {filename: /no/such/file}}}")+"}"))
	s.awaitCondition("edge", "Synced", "Halted", "/no/such/file")
	s.awaitEvent("edge", "Halted", "/no/such/file")
	s.awaitCondition("bystander", "Synced", "Synced", "")

	edge("two")
	s.awaitCondition("edge", "Synced", "Synced", "")
	p.Run("wait").OK(t)
	p.Run("rollback").OK(t)
	s.awaitCondition("edge", "Synced", "RolledBack", "")
	harness.AwaitBody(t, door.url, "one")
}

func (c *cluster) testSyncedMeansItWorks(t *testing.T) {
	s, ca := c.newSpace(t, "green"), harness.NewCA(t)
	issue := func(until time.Duration) {
		cert := ca.IssueUntil(time.Now().Add(until), "127.0.0.1")
		s.tlsSecret("edge", cert.CertPEM, cert.KeyPEM)
	}
	issue(8 * time.Second)
	s.envoyConfig("tls", conf.Listener("tls", harness.Addr(t), conf.HTTP(conf.Inline(conf.Reply("ok"))), conf.TLS(conf.ADS, "green/edge")))
	s.envoyConfig("routes", newFrontDoor(t).listener(conf.To(s.selectorless("web"))))
	startEnvoy(t, s.serve())
	s.awaitCondition("routes", "Synced", "Synced", "")

	s.delete("services", "web")
	s.awaitCondition("routes", "Synced", "Incomplete", "web.green:80")
	s.selectorless("web")
	s.awaitCondition("routes", "Synced", "Synced", "")

	// The first certificate runs out while it is served. A later one is ignored.
	s.awaitCondition("tls", "Synced", "BadCertificate", "it expired at")
	issue(time.Hour)
	s.awaitCondition("tls", "Synced", "Synced", "")
	issue(-time.Hour)
	s.awaitCondition("tls", "Synced", "BadCertificate", "last good version")
	s.delete("secrets", "edge")
	s.awaitCondition("tls", "Synced", "Incomplete", "green/edge")
}

func (c *cluster) testWithheldSecret(t *testing.T) {
	s, ca := c.newSpace(t, "withheld"), harness.NewCA(t)
	serving := ca.Issue("127.0.0.1")
	s.envoyConfig("edge", conf.Secret("edge", ca.Issue("edge.example.test")),
		conf.Listener("edge", harness.Addr(t), conf.HTTP(conf.Inline(conf.Reply("ok"))), conf.TLS(conf.ADS, "edge")))
	p := s.serve("--tls-cert", serving.CertFile, "--tls-key", serving.KeyFile, "--tls-client-ca", ca.CertFile, "--secrets-to", "spiffe://example.test/edge")
	s.awaitCondition("edge", "Synced", "Synced", "")

	as := grpc.WithTransportCredentials(credentials.NewTLS(ca.ClientConfig(ca.Issue("spiffe://example.test/other"))))
	client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "other"}, as)
	client.Subscribe(discovery.Listener.URL())
	client.Next(discovery.Listener.URL())
	client.Subscribe(discovery.Secret.URL(), "edge")
	s.awaitCondition("edge", "Synced", "Withheld", "edge")
}

// The listener's deletion is held, so the cluster no longer has what the fleet serves.
func (c *cluster) testNewReplicaDuringHeldDeletion(t *testing.T) {
	s := c.newSpace(t, "held-deletion")
	doors := make([]frontDoor, 10)
	var listeners []string
	for i := range doors {
		doors[i] = newFrontDoor(t)
		listeners = append(listeners, doors[i].listener(conf.Reply("ok")))
	}
	s.envoyConfig("edge", listeners...)
	old := s.serve()
	old.Run("wait").OK(t)
	s.delete("envoyconfigs", "edge")
	awaitHeld(t, old, 1)

	fresh := s.serve()
	startEnvoy(t, fresh)
	traffic := harness.StartTraffic(t, harness.NewConnections(doors[0].url, nil))

	// Nor does the deletion go through when the last replica that saw the object has gone.
	old.Stop()
	s.envoyConfig("later", conf.Cluster("later"))
	s.awaitCondition("later", "Accepted", "Accepted", "")
	traffic.AwaitMore(100)
	traffic.RequireNoFailures()
	// There is nothing to approve until the replica that is left has seen the other go.
	harness.Until(t, "the approval of the revision", func() bool { return strings.Contains(fresh.Run("approve").Stdout, "revision ") })
	awaitClosed(t, doors[0])
}
