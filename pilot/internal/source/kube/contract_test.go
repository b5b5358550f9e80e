package kube_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/tools"
)

func TestSourceContract(t *testing.T) {
	cluster := controlplane.Start(t)
	cluster.Apply(t, harness.ReadFile(t, filepath.Join(tools.Root(), "deploy", "kubernetes", "crd.yaml")))
	cluster.Kubectl(t, "wait", "--for=condition=Established", "--timeout=1m", "crd/envoyconfigs.xdspilot.dev")
	upstream, err := url.Parse(cluster.Config.Host)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	if proxy.Transport, err = rest.TransportFor(cluster.Config); err != nil {
		t.Fatal(err)
	}

	t.Run("a late write does not erase a newer rollback", func(t *testing.T) { testSwapRollback(t, cluster) })

	var count atomic.Int32
	sourcetest.Run(t, func(t *testing.T) sourcetest.System {
		n := &namespace{t: t, cluster: cluster, name: fmt.Sprint("kit-", count.Add(1))}
		cluster.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+n.name+"}}")
		n.front = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if n.cut.Load() {
				w.WriteHeader(http.StatusServiceUnavailable)
			} else {
				proxy.ServeHTTP(w, r)
			}
		}))
		t.Cleanup(n.front.Close)
		return n
	})
}

func testSwapRollback(t *testing.T, cluster *controlplane.ControlPlane) {
	s, err := kube.New(kube.Options{Kubeconfig: cluster.Kubeconfig, Namespace: "default"})
	if err != nil {
		t.Fatal(err)
	}
	stored := ""
	for i, step := range []struct {
		data, previous []byte
		force, writes  bool
	}{
		{[]byte("first"), nil, true, true},
		{[]byte("second"), nil, true, true},
		{[]byte("first ended"), []byte("first"), false, false},
		{nil, []byte("first"), false, false},
		{[]byte("second ended"), []byte("second"), false, true},
		{nil, []byte("second ended"), false, true},
		{[]byte("late"), []byte("second ended"), false, false},
	} {
		if err := s.SwapRollback(t.Context(), step.data, step.previous, step.force); err != nil {
			t.Fatal(err)
		}
		var secrets struct {
			Items []struct{ Data map[string]string }
		}
		cluster.Get(t, "/api/v1/namespaces/default/secrets", &secrets)
		now := fmt.Sprint(secrets)
		if (now != stored) != step.writes {
			t.Fatalf("step %d turned %s into %s", i, stored, now)
		}
		stored = now
	}
}

// namespace is a namespace of a real API server, behind a proxy that can be cut off.
type namespace struct {
	t       *testing.T
	cluster *controlplane.ControlPlane
	name    string
	front   *httptest.Server
	cut     atomic.Bool
}

func (n *namespace) Source() source.Source {
	kubeconfig := filepath.Join(n.t.TempDir(), "kubeconfig")
	harness.WriteFile(n.t, kubeconfig, fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
		clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}]}`, n.front.URL))
	s, err := kube.New(kube.Options{Kubeconfig: kubeconfig, Namespace: n.name})
	if err != nil {
		n.t.Fatal(err)
	}
	return s
}

func (n *namespace) Put(cluster string, valid bool) {
	resource := conf.Cluster(cluster)
	if !valid {
		resource = conf.Cluster(cluster, "no_such_field: 1")
	}
	n.cluster.Apply(n.t, fmt.Sprintf(
		"{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {namespace: %s, name: %s}, spec: {resources: [%s]}}", n.name, cluster, resource))
}

func (n *namespace) Delete(cluster string) {
	n.cluster.Delete(n.t, "/apis/xdspilot.dev/v1/namespaces/"+n.name+"/envoyconfigs/"+cluster)
}

func (n *namespace) Disconnect() (reconnect func()) {
	n.cut.Store(true)
	n.front.CloseClientConnections()
	return func() { n.cut.Store(false) }
}
