package kube_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// front returns the path of a kubeconfig whose requests pass through handle.
func (c *cluster) front(t *testing.T, handle func(w http.ResponseWriter, r *http.Request, forward http.Handler)) string {
	t.Helper()
	upstream, err := url.Parse(c.Config.Host)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.Transport, err = rest.TransportFor(c.Config)
	must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, proxy) }))
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	harness.WriteFile(t, kubeconfig, plainKubeconfig(server.URL, ""))
	return kubeconfig
}

func (c *cluster) testLateStatusWrite(t *testing.T) {
	s := c.newSpace(t, "late-write")
	delayed := make(chan func() int, 1)
	kubeconfig := c.front(t, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if r.Method != http.MethodPatch || !bytes.Contains(body, []byte("lastAccepted")) {
			forward.ServeHTTP(w, r)
			return
		}
		w.WriteHeader(http.StatusGatewayTimeout)
		late := r.Clone(t.Context())
		select {
		case delayed <- func() int { answer := httptest.NewRecorder(); forward.ServeHTTP(answer, late); return answer.Code }:
		default:
		}
	})
	s.envoyConfig("edge", conf.Cluster("old"))
	p := s.serve("--kubeconfig", kubeconfig)
	harness.Until(t, "a write of the accepted spec", func() bool { return len(delayed) > 0 })
	p.Stop()

	s.delete("envoyconfigs", "edge")
	s.apply("xdspilot.dev/v1", "EnvoyConfig", "edge", "", "spec: {resources: [], invalid: true}, status: {replicas: {}}")
	if code := (<-delayed)(); code < http.StatusBadRequest {
		t.Errorf("the write for the deleted object got status %d", code)
	}
	if served := s.serve().Get("/debug/configz"); strings.Contains(served, `"old"`) {
		t.Errorf("a new replica serves the deleted object's spec:\n%s", served)
	}
}
