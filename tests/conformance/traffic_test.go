//go:build linux

package conformance_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/conformance/bed"
	"github.com/xdspilot/xdspilot/tests/harness"
)

const (
	editsPerRotation = 50
	shopHost         = "shop.example.com"
)

// TestGateways shares one cluster, in which each test has its own namespaces.
func TestGateways(t *testing.T) {
	s := startSite(t, bed.Installation{})
	t.Run("teams cannot take from each other", s.testTenants)
	t.Run("edits fail no request", s.testEdits)
	t.Run("resets and timeouts are retried", s.testRetries)
}

// testRetries covers the two claimed features that the suite has no test of.
func (s *site) testRetries(t *testing.T) {
	team := s.newTeam(t, "retries")
	team.runBackends("flaky")
	g := team.runGateway(1, httpListener)
	const timeouts = ", timeouts: {backendRequest: 500ms}"
	for i, step := range []struct{ retry, afterReset, afterTimeout string }{
		{"", "503", "504"},
		{", retry: {attempts: 20}", "retries/flaky", "retries/flaky"},
	} {
		mark := fmt.Sprint("-", i)
		team.route(g, "retry", to("flaky")+timeouts+step.retry+
			fmt.Sprintf(", filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: %s, value: %q}]}}]", editHeader, mark))
		g.await(t, "/retry/?uuid=ready&succeedAfter=0", "retries/flaky"+mark)
		// The echo server fails the first attempt for each uuid: by a reset, or late with a code that is not retried.
		for _, call := range [][2]string{{"uuid=reset" + mark, step.afterReset}, {"delayRetry=1s&responseCode=418&uuid=slow" + mark, step.afterTimeout}} {
			if got := answer(t.Context(), "http://"+g.address+"/retry/?succeedAfter=1&"+call[0]); !strings.Contains(got, call[1]) {
				t.Errorf("with%s%s, %s gets %q, want %s", timeouts, step.retry, call[0], got, call[1])
			}
		}
	}
}

func (s *site) testEdits(t *testing.T) {
	shop, ca := s.newTeam(t, "shop"), harness.NewCA(t)
	backends := []string{"red", "green", "blue", "grey"}
	shop.runBackends(backends...)
	shop.putKey("key", ca.Issue(shopHost))
	g := shop.runGateway(2, httpListener, httpsListener("{name: key}"))
	shop.route(g, "cart", to("red"))
	g.await(t, "/cart", "shop/red")

	secure := ca.ClientConfig()
	secure.ServerName = shopHost
	traffic := harness.StartTraffic(t,
		echoed(harness.HTTP1("http://"+g.address+"/cart", nil)),
		paced(echoed(harness.HTTP2("https://"+g.address+"/cart", secure))),
		paced(echoed(harness.NewConnections("https://"+g.address+"/cart", secure))))

	const edits = 200
	// Most edits bring in a backend that the Envoys do not have, and drop one that they use.
	random := rand.New(rand.NewPCG(1, 1))
	allowed := []string{"shop/red"}
	for edit := 1; edit <= edits; edit++ {
		order := random.Perm(len(backends))
		first, second, weight := backends[order[0]], backends[order[1]], 25*(1+random.IntN(4))
		mark := fmt.Sprint("-", edit)
		shop.route(g, "cart", fmt.Sprintf(`backendRefs: [{name: %s, port: 80, weight: %d}, {name: %s, port: 80, weight: %d}],
			filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: %s, value: %q}]}}]`,
			first, weight, second, 100-weight, editHeader, mark))
		switch edit % 10 { // a neighbour comes and goes in the same virtual host
		case 3:
			shop.route(g, "search", to(backends[order[2]]))
		case 8:
			shop.delete("HTTPRoute", "search")
		}
		if edit%editsPerRotation == editsPerRotation/2 {
			rotated := ca.Issue(shopHost)
			shop.putKey("key", rotated)
			g.awaitCertificate(t, secure, rotated)
		}
		answers := []string{"shop/" + first + mark}
		if weight < 100 {
			answers = append(answers, "shop/"+second+mark)
		}
		g.await(t, "/cart", answers...)
		traffic.AwaitMore(1)
		allowed = append(allowed, answers...)
	}
	for answer := range traffic.Report().Backends {
		if !slices.Contains(allowed, answer) {
			t.Errorf("%s answered, which that edit gave no weight", answer)
		}
	}
	t.Logf("after %d edits: %v", edits, traffic.Report())

	// Nor does it fail one to replace every Envoy and every replica of the server, all at once.
	s.Kubectl(t, "--namespace", bed.Server, "rollout", "restart", "statefulset/"+bed.Server)
	s.Kubectl(t, "--namespace", shop.name, "rollout", "restart", "deployment/web-xdspilot")
	s.AwaitRollout(t, shop.name, "deployment/web-xdspilot")
	s.AwaitRollout(t, bed.Server, "statefulset/"+bed.Server)
	shop.awaitPods(len(g.envoys), envoyLabels)
	shop.route(g, "cart", to("red"))
	traffic.AwaitBackend("shop/red")
	t.Logf("after the restarts: %v", traffic.Report())
	traffic.RequireNoFailures()
}

// awaitCertificate waits until each of the Gateway's Envoys presents a certificate.
func (g gateway) awaitCertificate(t *testing.T, client *tls.Config, want harness.Cert) {
	t.Helper()
	for _, envoy := range g.envoys {
		harness.Eventually(t, envoy+" to present the certificate", func() error {
			conn, err := tls.Dial("tcp", envoy+":443", client)
			if err != nil {
				return err
			}
			defer conn.Close()
			if !conn.ConnectionState().PeerCertificates[0].Equal(want.TLS.Leaf) {
				return errors.New("it presents another")
			}
			return nil
		})
	}
}
