package fleet_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func slowCopy(t *testing.T, store []string) {
	const files, burst, lag = 200, 20, 60
	f := newFleet(t, store...)
	f.release("v1", soundScript)
	// Each replica is lag files behind the one before it, and the copy pauses after each burst.
	deploy := func(number int, pause time.Duration) {
		for step := range files + lag*(replicaCount-1) {
			for replica, dir := range f.dirs {
				if i := step - lag*replica; i >= 0 && i < files {
					cluster := conf.Typed("config.cluster.v3.Cluster", fmt.Sprintf("name: c%d, connect_timeout: %ds", i, number))
					harness.WriteFile(t, filepath.Join(dir, fmt.Sprintf("c%03d.yaml", i)), conf.File(cluster))
				}
			}
			if step%burst == 0 {
				time.Sleep(pause)
			}
		}
	}
	deploy(1, 0)
	first := f.start()
	deploy(2, 300*time.Millisecond)
	second := f.wait()
	deploy(3, 300*time.Millisecond)
	third := f.wait()

	for _, p := range f.replicas {
		var names []string
		for _, entry := range decode[struct{ Revisions []struct{ Name string } }](t, p.Get("/api/v1/history")).Revisions {
			names = append(names, entry.Name)
		}
		if want := []string{third, second, first}; !slices.Equal(names, want) {
			t.Errorf("the history is %v, want %v", names, want)
		}
	}
	f.replicas[2].Run("rollback").OK(t)
	f.awaitPhase("rolled-back", second)
	for _, envoy := range f.envoys {
		envoy.Await("every cluster to be that of the second deploy", func() error {
			if n := strings.Count(envoy.Admin("/config_dump?resource=dynamic_active_clusters"), `"connect_timeout": "2s"`); n != files {
				return fmt.Errorf("%d are", n)
			}
			return nil
		})
	}
	f.traffic.RequireNoFailures()
}

// The cluster gains TLS and its endpoints move to another port in one edit. Either half alone fails every request.
func moveToTLS(t *testing.T, store []string) {
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "secure") }))
	t.Cleanup(secure.Close)
	f, plain := startFleet(t, store, inWaves())
	awaitAll := func(backend string) {
		t.Helper()
		harness.Until(t, "only "+backend+" to answer", func() bool {
			before := f.traffic.Report()
			f.traffic.AwaitMore(50)
			after := f.traffic.Report()
			return after.Backends[backend]-before.Backends[backend] == after.Requests-before.Requests
		})
	}

	tls := "transport_socket: {name: tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext") + "}"
	f.write("envoy.yaml", append(f.front("v1", soundScript), conf.Cluster("v1", tls), conf.Assignment("v1", secure.Listener.Addr().String()))...)
	f.awaitWave(1, 1)
	f.traffic.AwaitBackend("secure")
	f.replace(f.replicas[0])
	f.traffic.AwaitBackend("v1")
	f.promoteToAll()
	awaitAll("secure")

	f.replicas[0].Run("rollback").OK(t)
	f.awaitPhase("rolled-back", plain)
	awaitAll("v1")
	f.replace(f.replicas[1])
	f.traffic.RequireNoFailures()
}
