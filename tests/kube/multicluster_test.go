package kube_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

// testSecondCluster has the tests that stop an API server or change its CRD.
func (c *cluster) testSecondCluster(t *testing.T) {
	second := &cluster{ControlPlane: controlplane.Start(t)}
	second.install(t)
	second.applyKustomization(t, manifests("remote"))
	restart := func() { second.Restart(t) } // so that it outlives the subtest
	t.Run("as a remote", func(t *testing.T) { testRemoteCluster(t, c, second, restart) })
	t.Run("as the local one, in an outage", func(t *testing.T) { testOutage(t, second, restart) })
	t.Run("a stored empty match", second.testStoredEmptyMatch)
	t.Run("the CRD is deleted", second.testCRDDeletion)
}

type clusterStatus struct{ ID, SecretName, SyncStatus, Error string }

func awaitCluster(t *testing.T, p *harness.Pilot, id, syncStatus, inError string) {
	t.Helper()
	p.Await(fmt.Sprintf("cluster %s to be %s (%s)", id, syncStatus, inError), func() error {
		clusters := getJSON[[]clusterStatus](t, p, "/debug/clusterz")
		if !slices.ContainsFunc(clusters, func(c clusterStatus) bool {
			return c.ID == id && c.SecretName == "mesh/"+id && slices.Contains(strings.Split(syncStatus, " or "), c.SyncStatus) && strings.Contains(c.Error, inError)
		}) {
			return fmt.Errorf("the clusters are %+v", clusters)
		}
		return nil
	})
}

func testRemoteCluster(t *testing.T, localCluster, remoteCluster *cluster, restartRemote func()) {
	local, remote := localCluster.newSpace(t, "mesh"), remoteCluster.newSpace(t, "mesh")
	backend := func(name, zone string) (addr, inSlice string) {
		ip, addr := newPodIP()
		xdsgrpc.StartBackendAt(t, name, addr)
		return addr + " /" + zone, "{addresses: [" + ip + "], zone: " + zone + "}"
	}
	near, nearEndpoint := backend("near", "zone-a")
	far, farEndpoint := backend("far", "zone-b")
	east, eastEndpoint := backend("east", "zone-e")
	added, addedEndpoint := backend("added", "zone-e")
	name := local.selectorless("api", nearEndpoint, farEndpoint)
	remote.selectorless("api", eastEndpoint)
	door := newFrontDoor(t)
	local.envoyConfig("edge", door.listener(conf.To(name)), conf.Cluster(name, "http2_protocol_options: {}"))
	join := func(id, label, kubeconfig string) {
		local.secret(id, label, "Opaque", map[string]string{id: kubeconfig})
	}
	kubeconfigOf := func(serviceAccount string) string {
		return harness.ReadFile(t, remote.KubeconfigFor(t, remote.Token(t, "xdspilot", serviceAccount)))
	}

	// A cluster that hangs holds up the start for a bounded time.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer silent.Close()
	join("hung", "xdspilot.dev/cluster", plainKubeconfig("http://"+silent.Addr().String(), ""))
	p := local.serve("--prefer-local", "--kube-sync-timeout", "2s")
	awaitCluster(t, p, "hung", "timeout", "does not answer")
	local.delete("secrets", "hung")
	awaitCluster(t, p, "hung", "closed", "")

	// From here on, each push is accounted for, so no endpoint can vanish unseen.
	watch := watchEndpoints(t, p, name)
	watch.expect(near, far)
	join("east", "istio/multiCluster", kubeconfigOf("xdspilot-remote"))
	watch.expect(near, far, east)
	awaitCluster(t, p, "east", "synced", "")

	// Calls stay in the zone, then in the cluster, then fail over.
	startEnvoy(t, p, "--service-zone", "zone-a")
	dial := func(flags ...string) *harness.Traffic {
		bootstrap := harness.RunPilot(t, append([]string{"bootstrap", "--grpc", "--xds-addr", p.XDSAddr}, flags...)...).OK(t)
		return harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, name)))
	}
	flows := []*harness.Traffic{harness.StartTraffic(t, xdsgrpc.Caller(harness.Dial(t, door.addr))), dial("--node-zone", "zone-a")}
	expectOnly := func(backend string, flows ...*harness.Traffic) {
		t.Helper()
		for _, flow := range flows {
			flow.AwaitBackend(backend)
			before := flow.Report()
			flow.AwaitMore(20)
			if after := flow.Report(); after.Backends[backend]-before.Backends[backend] != after.Requests-before.Requests {
				t.Fatalf("calls should go to %s alone, but %v became %v", backend, before, after)
			}
		}
	}
	expectOnly("near", flows...)
	inEast := dial("--node-metadata", "CLUSTER_ID=east")
	expectOnly("east", inEast)
	inEast.RequireNoFailures()
	local.selectorless("api", farEndpoint)
	watch.expect(far, east)
	expectOnly("far", flows...)
	local.selectorless("api")
	watch.expect(east)
	expectOnly("east", flows...)
	for _, flow := range flows {
		flow.RequireNoFailures()
	}

	// A kubeconfig that would run a command is refused, and the old one goes on.
	marker := filepath.Join(t.TempDir(), "ran")
	join("east", "istio/multiCluster", plainKubeconfig(remote.Config.Host,
		"exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: ["+marker+"]}"))
	awaitCluster(t, p, "east", "synced", "runs a command")
	if _, err := os.Stat(marker); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the command ran: %v", err)
	}

	// New credentials take over once they work, and then the old ones are revoked.
	join("east", "istio/multiCluster", kubeconfigOf("successor"))
	awaitCluster(t, p, "east", "syncing or timeout", "forbidden")
	remote.Apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: successor},
		roleRef: {kind: ClusterRole, name: xdspilot-remote}, subjects: [{kind: ServiceAccount, namespace: xdspilot, name: successor}]}`)
	awaitCluster(t, p, "east", "synced", "")
	remote.Delete(t, "/api/v1/namespaces/xdspilot/serviceaccounts/xdspilot-remote")
	remote.selectorless("api", eastEndpoint, addedEndpoint)
	watch.expect(east, added)

	// While it is away its endpoints stay, also across a restart. A replica
	// that never saw them starts without, and merges them when it answers.
	remote.Stop()
	awaitCluster(t, p, "east", "timeout", "refused")
	awaitPage(t, p, "/metrics", `pilot_sources{state="stale"} 1`)
	if result := p.Run("wait"); result.Code != 1 || !strings.Contains(result.Stdout+result.Stderr, "kubernetes/east") {
		t.Errorf("pilot wait, while a cluster that the config uses is stale: %+v", result)
	}
	local.selectorless("api", nearEndpoint)
	watch.expect(near, east, added)
	p.Stop()
	p.Restart()
	watch = watchEndpoints(t, p, name)
	watch.expect(near, east, added)
	fresh := watchEndpoints(t, local.serve("--kube-sync-timeout", "1s"), name)
	fresh.expect(near)

	restartRemote()
	fresh.expect(near, east, added)
	awaitCluster(t, p, "east", "synced", "")
	remote.selectorless("api", addedEndpoint)
	watch.expect(near, added)

	local.delete("secrets", "east")
	watch.expect(near)
	awaitCluster(t, p, "east", "closed", "")
}

func testOutage(t *testing.T, c *cluster, restart func()) {
	s := c.newSpace(t, "outage")
	door := newFrontDoor(t)
	backend := func(name string) string {
		ip, addr := newPodIP()
		harness.StartBackendAt(t, name, addr)
		return endpoint(ip)
	}
	s.envoyConfig("edge", door.routed(conf.To(s.selectorless("web", backend("at start"))))...)
	p := s.serve("--kube-sync-timeout", "1s")
	envoy := startEnvoy(t, p)
	s.selectorless("web", backend("before"))
	harness.AwaitBody(t, door.url, "before")
	awaitStale := func(want bool) {
		t.Helper()
		harness.Until(t, fmt.Sprint("stale to be ", want), func() bool {
			return getJSON[struct{ Sources []struct{ Stale bool } }](t, p, statusPath).Sources[0].Stale == want
		})
	}

	servicesOnly := s.serve("--kube-sync-timeout", "1s", "--namespace", "xdspilot")
	servicesOnly.Stop()

	traffic := harness.StartTraffic(t, harness.HTTP1(door.url, nil))
	c.Stop()
	servicesOnly.Start()
	awaitStale(true)
	if result := p.Run("wait"); result.Code != 1 {
		t.Errorf("pilot wait passes while the API server is down: %+v", result)
	}
	p.Stop()
	p.Restart()
	awaitStale(true)
	awaitPage(t, p, "/debug/syncz", "envoy")
	traffic.AwaitMore(20)
	traffic.RequireNoFailures()

	// The saved state is enough for a new proxy. Without any, nothing is served.
	envoy.Kill()
	startEnvoy(t, p)
	if got := harness.Get(t, door.url); got != "before" {
		t.Errorf("during the outage, a new Envoy reaches %q", got)
	}
	if got := watchEndpoints(t, servicesOnly, s.portName("web")).next(); len(got) != 1 {
		t.Errorf("a server that never had an EnvoyConfig serves the endpoints %q", got)
	}
	fresh := harness.NewPilot(t, s.flags("--kube-sync-timeout", "1ms")...)
	fresh.Start()
	awaitUnready(t, fresh, "connection refused")

	restart()
	s.envoyConfig("edge", door.routed(conf.To(s.selectorless("other", backend("after"))))...)
	harness.AwaitBody(t, door.url, "after")
	awaitStale(false)
	fresh.AwaitReady()
}
