package kube_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

// Each Pod is replaced as a Deployment would: the new one turns ready, the old
// one terminates, and its process ends once clients have stopped calling it.
func (c *cluster) testRollingReplacement(t *testing.T) {
	s := c.newSpace(t, "rolling")
	name := s.service("api", "appProtocol: grpc")
	door := newFrontDoor(t)
	s.envoyConfig("edge", door.listener(conf.To(name)))
	nodes := []string{"node-a", "node-b", "node-a"}
	backends := map[string]*xdsgrpc.Backend{}
	start := func(pod, node string) {
		ip, addr := newPodIP()
		backends[pod] = xdsgrpc.StartBackendAt(t, pod, addr)
		s.pod(pod, node, "app: api", ip)
	}
	for i, node := range nodes {
		start(fmt.Sprint("old-", i), node)
	}

	p := s.serve()
	watch := watchEndpoints(t, p, name)
	for len(watch.next()) < len(nodes) {
		t.Log("the slices are not complete yet")
	}
	envoy := startEnvoy(t, p)
	bootstrap := xdsgrpc.Bootstrap(p.XDSAddr, "client")
	flows := []*harness.Traffic{
		harness.StartTraffic(t, xdsgrpc.Caller(harness.Dial(t, door.addr))),
		harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, name))),
		harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, "api.rolling.svc.cluster.local:80"))),
	}

	for i, node := range nodes {
		old, replacement := fmt.Sprint("old-", i), fmt.Sprint("new-", i)
		start(replacement, node)
		for _, flow := range flows {
			flow.AwaitBackend(replacement)
		}
		s.delete("pods", old)
		isDraining := func(line string) bool {
			return strings.HasPrefix(line, backends[old].Addr) && strings.HasSuffix(line, "draining")
		}
		for !slices.ContainsFunc(watch.next(), isDraining) {
			t.Logf("%s is not draining yet", old)
		}
		for _, flow := range flows {
			harness.Until(t, "calls to leave the draining Pod", func() bool {
				before := flow.Report().Backends[old]
				flow.AwaitMore(50)
				return flow.Report().Backends[old] == before
			})
		}
		backends[old].Stop()
		s.delete("pods", old+"?gracePeriodSeconds=0")
	}
	for _, flow := range flows {
		flow.AwaitMore(50)
		flow.RequireNoFailures()
		t.Log(flow.Report())
	}
	if n := envoy.Rejections(); n > 0 {
		t.Errorf("Envoy refused %d updates", n)
	}
}

func (c *cluster) testServiceKinds(t *testing.T) {
	s := c.newSpace(t, "kinds")
	p := s.serve()

	ip, addr := newPodIP()
	s.pod("both", "node-a", "app: both", ip, "fd00:244::1")
	const selects = "selector: {app: both}, ports: [{port: 80, targetPort: main}]"
	s.apply("v1", "Service", "dual", "", "spec: {ipFamilyPolicy: RequireDualStack, "+selects+"}")
	s.apply("v1", "Service", "six", "", "spec: {ipFamilies: [IPv6], "+selects+"}")
	s.apply("v1", "Service", "headless", `annotations: {xdspilot.dev/aliases: "legacy=80"}`, "spec: {clusterIP: None, "+selects+"}")
	watchEndpoints(t, p, s.portName("dual")).await(addr + " fd00:244::1 earth/zone-a")
	watchEndpoints(t, p, s.portName("six")).await("[fd00:244::1]:9090 earth/zone-a")
	watchEndpoints(t, p, s.portName("headless")).await(addr + " earth/zone-a")

	xdsgrpc.StartBackendAt(t, "pod", addr)
	outsideIP, outside := newPodIP()
	xdsgrpc.StartBackendAt(t, "outside", outside)
	port := fmt.Sprint(backendPort)
	s.apply("v1", "Service", "external", "", "spec: {type: ExternalName, externalName: "+outsideIP+", ports: [{appProtocol: grpc, port: "+port+"}]}")
	s.apply("v1", "Service", "dual", "", "spec: {ipFamilyPolicy: RequireDualStack, "+strings.Replace(selects, "port: 80", "port: 80, appProtocol: grpc", 1)+"}")

	// Envoy and gRPC must both accept each kind of resource.
	external := "external.kinds:" + port
	viaDNS, viaBoth := newFrontDoor(t), newFrontDoor(t)
	s.envoyConfig("edge", viaDNS.listener(conf.To(external)), viaBoth.listener(conf.To("dual.kinds.svc.cluster.local:80")))
	s.awaitCondition("edge", "Accepted", "Accepted", "")
	envoy := startEnvoy(t, p)
	bootstrap := xdsgrpc.Bootstrap(p.XDSAddr, "client")
	for backend, callers := range map[string][]harness.Caller{
		"outside": {xdsgrpc.Caller(harness.Dial(t, viaDNS.addr)), xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, external))},
		"pod": {
			xdsgrpc.Caller(harness.Dial(t, viaBoth.addr)),
			xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, "legacy")), xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, s.portName("dual"))),
		},
	} {
		for i, call := range callers {
			if got, err := call(t.Context()); got != backend {
				t.Errorf("caller %d reached %q, want %q: %v", i, got, backend, err)
			}
		}
	}
	if clusters := envoy.Admin("/clusters"); strings.Contains(clusters, "headless") {
		t.Errorf("Envoy has a cluster that nothing refers to:\n%s", clusters)
	}
}

func (c *cluster) testSubsets(t *testing.T) {
	s := c.newSpace(t, "subsets")
	earlyIP, early := newPodIP()
	lateIP, late := newPodIP()
	harness.StartBackendAt(t, "early", early)
	harness.StartBackendAt(t, "late", late)
	s.pod("early", "node-a", "app: web, version: v1", earlyIP)
	name := s.selectorless("web",
		"{addresses: ["+earlyIP+"], targetRef: {kind: Pod, name: early}}", "{addresses: ["+lateIP+"], targetRef: {kind: Pod, name: late}}")
	p := s.serve()
	watch := watchEndpoints(t, p, name)
	watch.expect(late, early+" earth/zone-a")

	door := newFrontDoor(t)
	s.envoyConfig("edge", conf.Cluster(name, "lb_subset_config: {subset_selectors: [{keys: [version]}]}"),
		door.listener(fmt.Sprintf("route: {cluster: %q, metadata_match: {filter_metadata: {envoy.lb: {version: v2}}}}", name)))
	watch.expect(late, early+" earth/zone-a map[version:v1]")

	s.pod("late", "node-b", "app: web, version: v2", lateIP) // with no event of the slice
	watch.expect(early+" earth/zone-a map[version:v1]", late+" earth/zone-b map[version:v2]")
	startEnvoy(t, p)
	harness.AwaitBody(t, door.url, "late")

	// Had the label that nothing uses caused a push, that would come first.
	s.pod("late", "node-b", "app: web, version: v2, owner: me", lateIP)
	s.pod("early", "node-a", "app: web, version: v2", earlyIP)
	watch.expect(early+" earth/zone-a map[version:v2]", late+" earth/zone-b map[version:v2]")
	harness.AwaitBody(t, door.url, "early")

	// A new replica has the labels in its very first answer.
	watchEndpoints(t, s.serve(), name).expect(early+" earth/zone-a map[version:v2]", late+" earth/zone-b map[version:v2]")
}

func (c *cluster) testMissingServices(t *testing.T) {
	s := c.newSpace(t, "missing")
	first, second := s.portName("first"), s.portName("second")
	door, file := newFrontDoor(t), filepath.Join(t.TempDir(), "edge.yaml")
	harness.WriteFile(t, file, conf.File(door.routed(conf.To(first))...))
	create := func(service string) {
		ip, addr := newPodIP()
		harness.StartBackendAt(t, service, addr)
		s.selectorless(service, endpoint(ip))
	}

	// Missing at start: an empty cluster, and an error in status.
	p := s.serve("--config", file)
	envoy := startEnvoy(t, p)
	awaitPage(t, p, statusPath, `"severity": "error"`, first)
	expectContains(t, envoy.Admin("/clusters"), first)
	create("first")
	harness.AwaitBody(t, door.url, "first")

	// Missing for an edit: held until it appears.
	traffic := harness.StartTraffic(t, harness.HTTP1(door.url, nil))
	harness.WriteFile(t, file, conf.File(door.routed(conf.To(second))...))
	awaitPage(t, p, statusPath, `"held"`, second)
	traffic.AwaitMore(10)
	traffic.RequireNoFailures()
	create("second")
	harness.AwaitBody(t, door.url, "second")

	// Deleted while in use: an empty cluster and an error, on a new replica too.
	s.envoyConfig("user", conf.Route("user", conf.To(second)))
	s.awaitConfig("user", "its spec kept", func(o configObject) bool { return o.Status.LastAccepted.Generation == 1 })
	s.delete("services", "second")
	s.awaitCondition("user", "Accepted", "Accepted", second)
	if got, want := servedRevision(t, s.serve("--config", file)), servedRevision(t, p); got != want {
		t.Errorf("a new replica serves revision %s, and the old one %s", got, want)
	}
	watchEndpoints(t, p, second).await()
	awaitPage(t, p, statusPath, `"severity": "error"`, second)
	expectContains(t, envoy.Admin("/clusters"), second)
}

// A proxy that connects during the first listing must hear nothing until the
// slowest kind has come.
func (c *cluster) testSlowListing(t *testing.T) {
	s := c.newSpace(t, "slow")
	ip, addr := newPodIP()
	name := s.selectorless("web", endpoint(ip))
	for _, slow := range []string{"services", "endpointslices", "secrets", "configmaps"} {
		released := make(chan struct{})
		var othersListed sync.WaitGroup
		others := map[string]func(){}
		for _, kind := range []string{"services", "endpointslices", "secrets", "pods", "nodes", "envoyconfigs"} {
			if kind != slow {
				othersListed.Add(1)
				others[kind] = sync.OnceFunc(othersListed.Done)
			}
		}
		kubeconfig := c.front(t, func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
			if kind := filepath.Base(r.URL.Path); kind == slow {
				select {
				case <-released:
				case <-r.Context().Done():
				}
			} else if r.URL.Query().Has("watch") && others[kind] != nil {
				others[kind]()
			}
			forward.ServeHTTP(w, r)
		})

		p := harness.NewPilot(t, s.flags("--kubeconfig", kubeconfig)...)
		p.Start()
		othersListed.Wait()
		awaitUnready(t, p, "has not listed everything")
		watch := watchEndpoints(t, p, name)
		awaitPage(t, p, "/debug/syncz", "observer")
		close(released)
		watch.expect(addr)
		p.Kill()
	}
}

// plainKubeconfig takes the fields of its user in YAML's flow style.
func plainKubeconfig(server, user string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, clusters: [{name: c, cluster: {server: %q}}],
users: [{name: u, user: {%s}}], contexts: [{name: c, context: {cluster: c, user: u}}]}`, server, user)
}
