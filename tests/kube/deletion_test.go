package kube_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

const crd = "crd/envoyconfigs.xdspilot.dev"

// awaitHeld waits until the server holds n documents for approval.
func awaitHeld(t *testing.T, p *harness.Pilot, n int) {
	t.Helper()
	p.Await(fmt.Sprint(n, " documents to await approval"), func() error {
		if status := p.Get(statusPath); strings.Count(strings.ReplaceAll(status, " ", ""), `"needsApproval":true`) != n {
			return fmt.Errorf("the status is %.2000s", status)
		}
		return nil
	})
}

func awaitClosed(t *testing.T, door frontDoor) {
	t.Helper()
	harness.Until(t, "the listener to go", func() bool {
		_, err := harness.NewConnections(door.url, nil)(t.Context())
		return err != nil
	})
}

// One listener is far below the size of removal that needs approval.
func (c *cluster) testCRDDeletion(t *testing.T) {
	s := c.newSpace(t, "crd")
	door, restored := newFrontDoor(t), newFrontDoor(t)
	s.envoyConfig("edge", door.listener(conf.Reply("ok")))
	s.envoyConfig("restored", restored.listener(conf.Reply("ok")))
	s.apply("xdspilot.dev/v1", "EnvoyConfig", "stuck", "finalizers: [example.test/wait]", "spec: {}")
	p := s.serve()
	startEnvoy(t, p)
	revision := servedRevision(t, p)
	traffic := harness.StartTraffic(t, harness.NewConnections(door.url, nil), harness.NewConnections(restored.url, nil))
	expectStale := func() {
		t.Helper()
		awaitPage(t, p, statusPath, "the EnvoyConfig CRD is missing or being deleted")
		awaitPage(t, p, "/metrics", `pilot_sources{state="stale"} 1`)
		if got := servedRevision(t, p); got != revision {
			t.Fatalf("revision %s has replaced %s", got, revision)
		}
	}

	// The finalizer keeps the CRD terminating, with the other objects gone.
	c.Kubectl(t, "delete", crd, "--wait=false")
	expectStale()
	p.Restart()
	expectStale()
	c.Kubectl(t, "-n", s.name, "patch", "envoyconfig", "stuck", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	c.Kubectl(t, "wait", "--for=delete", "--timeout=1m", crd)
	p.Restart()
	expectStale()
	ip, addr := newPodIP()
	watchEndpoints(t, p, s.selectorless("web", endpoint(ip))).await(addr)

	// It comes back empty, and only one object is applied again.
	c.applyKustomization(t, manifests())
	c.Kubectl(t, "wait", "--for=condition=Established", "--timeout=1m", crd)
	s.envoyConfig("restored", restored.listener(conf.Reply("ok")))
	s.envoyConfig("stuck")
	awaitHeld(t, p, 1)
	p.Restart()
	awaitHeld(t, p, 1)
	awaitPage(t, p, "/debug/syncz", "envoy")
	traffic.AwaitMore(20)
	traffic.RequireNoFailures()

	p.Run("approve").OK(t)
	awaitClosed(t, door)
	harness.AwaitBody(t, restored.url, "ok")
}

func (c *cluster) testManyDeletions(t *testing.T) {
	const objects = 100
	s := c.newSpace(t, "many")
	doors := make([]frontDoor, objects)
	for i := range doors {
		doors[i] = newFrontDoor(t)
		s.envoyConfig(fmt.Sprint("app-", i), doors[i].listener(conf.Reply("ok")))
	}
	edited, single := newFrontDoor(t), newFrontDoor(t)
	s.envoyConfig("edited", edited.routed(conf.Reply("before"))...)
	s.envoyConfig("single", single.listener(conf.Reply("ok")))
	p := s.serve()
	startEnvoy(t, p)
	traffic := harness.StartTraffic(t, harness.NewConnections(doors[0].url, nil), harness.NewConnections(doors[objects-1].url, nil))

	s.delete("envoyconfigs", "single")
	p.Run("wait").OK(t)
	awaitClosed(t, single)

	// Neither an edit nor a restart in the midst of them lets the first deletions through.
	var deleting sync.WaitGroup
	defer deleting.Wait()
	s.delete("envoyconfigs", "app-0")
	deleting.Go(func() {
		pace := time.Tick(50 * time.Millisecond)
		for i := 1; i < objects; i++ {
			s.delete("envoyconfigs", fmt.Sprint("app-", i))
			<-pace
		}
	})
	s.envoyConfig("edited", edited.routed(conf.Reply("after"))...)
	harness.AwaitBody(t, edited.url, "after")
	p.Restart()
	awaitHeld(t, p, objects)
	p.Restart()
	awaitHeld(t, p, objects)
	awaitPage(t, p, "/debug/syncz", "envoy")
	for _, door := range doors {
		harness.Get(t, door.url)
	}
	traffic.RequireNoFailures()

	p.Run("approve").OK(t)
	awaitClosed(t, doors[0])
}

func (c *cluster) testDeletedNamespace(t *testing.T) {
	own, deleted, closed := c.newSpace(t, "survivor"), c.newSpace(t, "deleted"), c.newSpace(t, "closed")
	door, closedDoor := newFrontDoor(t), newFrontDoor(t)
	own.envoyConfig("edge", door.routed(conf.Reply("one"))...)
	closed.envoyConfig("edge", closedDoor.listener(conf.Reply("kept")))
	p := own.serve("--config-namespace", "deleted,closed")
	startEnvoy(t, p)
	p.Stop()
	unbind := func(s *space) {
		s.Delete(t, "/apis/rbac.authorization.k8s.io/v1/namespaces/"+s.name+"/rolebindings/xdspilot-config")
	}
	c.Delete(t, "/api/v1/namespaces/deleted")
	unbind(deleted) // as the namespace controller would
	unbind(closed)

	// What it may no longer read stays as it was, and the source counts as stale.
	p.Restart()
	own.envoyConfig("edge", door.routed(conf.Reply("two"))...)
	harness.AwaitBody(t, door.url, "two")
	own.awaitCondition("edge", "Synced", "Synced", "")
	awaitPage(t, p, statusPath, "--config-namespace deleted has been deleted", `in the namespace \"closed\"`)
	if result := p.Run("wait"); result.Code != 1 {
		t.Errorf("pilot wait passes while a namespace cannot be read: %+v", result)
	}
	if got := harness.Get(t, closedDoor.url); got != "kept" {
		t.Errorf("the listener of the unreadable namespace says %q", got)
	}

	// A deleted namespace has nothing to lose, so it does not keep a new replica from starting.
	own.serve("--config-namespace", "deleted", "--store", "none").Run("wait").OK(t)
}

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
	if served := s.serve("--store", "none").Get("/debug/configz"); strings.Contains(served, `"old"`) {
		t.Errorf("a new replica serves the deleted object's spec:\n%s", served)
	}
}
