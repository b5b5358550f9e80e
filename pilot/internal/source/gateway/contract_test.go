package gateway_test

import (
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func testContract(c *cluster) {
	sourcetest.Run(c.t, func(t *testing.T) sourcetest.System {
		s := system{newCluster(t, c.ControlPlane), harness.NewCA(t)}
		s.gateway("", "{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}, "+anyNamespace+"}")
		return s
	})
}

// system has a route and a Service for each cluster. A mistake in a route never reaches the gate, so
// what is invalid here is the Gateway's certificate.
type system struct {
	*cluster
	ca *harness.CA
}

func (s system) Source() source.Source {
	return must(gateway.New(must(client.New(&rest.Config{Host: s.front.URL})), gateway.Options{
		Namespace: "xdspilot", SyncTimeout: harness.Patience, Log: zap.NewNop(),
		Rollout: func() *gateway.Rollout { return nil }, Refusals: func() map[string]string { return nil },
	}))
}

func (s system) Put(name string, valid bool) {
	s.put("Service a/"+name, "spec: {ports: [{port: 80}]}")
	s.route("a/"+name, "name: "+name)
	if valid {
		s.secret("infra/tls", s.ca.Issue("edge"))
	} else {
		s.secret("infra/tls", s.ca.IssueUntil(time.Now().Add(-time.Minute), "edge"))
	}
}

func (system) PutAs(cluster string) string {
	if name, ok := strings.CutPrefix(cluster, "a/"); ok {
		return strings.TrimSuffix(name, ":80")
	}
	return ""
}

func (s system) Delete(name string) { s.delete("HTTPRoute a/" + name) }

func (s system) Disconnect() (reconnect func()) {
	s.cut.Store(true)
	s.front.CloseClientConnections()
	return func() { s.cut.Store(false) }
}
