package interop_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"google.golang.org/grpc"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
	"github.com/xdspilot/xdspilot/tests/tools"
)

const (
	greeter         = "greeter.shop:50051"
	greeterIdentity = "spiffe://cluster.local/ns/shop/sa/greeter"
	// These are in podNetwork. Each connection within it comes from v2IP.
	v1IP, v2IP, wrongIP = "10.244.0.11", "10.244.0.1", "10.244.0.13"
)

// A guide follows docs/grpc.md on a real API server, with that page's own manifests and commands.
// It stands in for the kubelet.
type guide struct {
	*testing.T
	*controlplane.ControlPlane
	page  string
	ca    *harness.CA
	pilot *harness.Pilot
}

func TestFromTwoDeploymentsToACanaryWithMutualTLS(t *testing.T) {
	if !full {
		t.Skip("it takes minutes; run it with make interop")
	}
	t.Parallel()
	g := &guide{T: t, ControlPlane: controlplane.Start(t), page: harness.ReadFile(t, inCheckout("docs/grpc.md")), ca: harness.NewCA(t)}
	envoyAddr := g.startServer()

	// One server binds its Pod's IP, and the other every address.
	g.startPod(languages[0], greeterIdentity, "127.0.0.1").serve(v1IP+":50051", "v1")
	g.startPod(languages[1], greeterIdentity, v2IP).serve("0.0.0.0:50052", "v2")
	g.applyPod("v1", v1IP, 50051)
	g.applyPod("v2", v2IP, 50052)
	g.pilot.Await("the servers to get listeners", func() error { return errors.Join(callOnce(t, v1IP+":50051", nil), callOnce(t, v2IP+":50052", nil)) })
	g.pilot.Await("endpoints", func() error { return g.requireInEndpoints(v1IP, v2IP) })

	var clients []*harness.Traffic
	for _, l := range languages[:2] { // the others cannot log in by token
		call := g.startPod(l, "spiffe://cluster.local/ns/shop/sa/client", "127.0.0.1").caller(greeter)
		clients = append(clients, harness.StartTraffic(t, call, call))
	}
	for _, weight := range []int{0, 10, 50, 100} {
		g.Apply(t, g.route(weight))
		g.awaitCondition("xdspilot.dev/RolledOut", "RolledOut")
		var shares []float64
		for _, traffic := range clients {
			shares = append(shares, math.Round(xdsgrpc.AwaitShare(t, traffic, "v2", weight)))
		}
		t.Logf("with a weight of %d, v2 answered these percentages of the clients' calls: %v", weight, shares)
	}

	g.Apply(t, g.route(50))
	g.awaitCondition("xdspilot.dev/RolledOut", "RolledOut")
	g.Kubectl(t, g.command("kubectl --namespace shop annotate")...)
	g.pilot.Await("the servers to demand mTLS", func() error { return callOnce(t, v2IP+":50052", g.ca.ClientConfig(g.ca.Issue("client.test"))) })
	harness.Until(t, "the last step", func() bool { return !strings.Contains(g.pilot.Run("get", "clusters").OK(t), "/to-mtls") })
	g.pilot.Run("wait").OK(t)
	for _, traffic := range clients {
		xdsgrpc.AwaitShare(t, traffic, "v2", 50)
		if report := traffic.Report(); report.Failed > 0 {
			t.Fatal(report)
		}
		t.Log(traffic.Report())
	}
	if callOnce(t, v1IP+":50051", nil) == nil || callOnce(t, v2IP+":50052", g.ca.ClientConfig()) == nil {
		t.Error("a server answers a client that has no certificate")
	}
	if err := callOnce(t, envoyAddr, nil); err != nil {
		t.Errorf("through Envoy: %v", err)
	}

	g.haltBadRoute(clients)
}

// startServer starts the server on the page's Services, and an Envoy that routes to one of them.
func (g *guide) startServer() (envoyAddr string) {
	module := strings.TrimSpace(harness.Run(g, exec.Command(tools.Find(g, "go"), "list", "-C", tools.Root(), "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api")).OK(g))
	g.Kubectl(g, "create", "--validate=false", "-f", filepath.Join(module, "config/crd/standard/gateway.networking.k8s.io_grpcroutes.yaml"))
	g.StartEndpointSliceController(g)
	g.Apply(g, "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n---\n{apiVersion: v1, kind: Node, metadata: {name: node}}")
	g.Apply(g, g.sample("Deployment")+"---\n"+g.sample("Service"))

	envoyAddr, config, cert := harness.Addr(g), filepath.Join(g.TempDir(), "envoy.yaml"), g.ca.Issue("127.0.0.1", v2IP)
	harness.WriteFile(g, config, fmt.Sprintf("{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: edge}, spec: {match: {identity: ['*:edge']}, resources: [%s, %s, %s]}}",
		conf.Listener("edge", envoyAddr, conf.HTTP(conf.Inline(conf.To(greeter)))), conf.Secret("mtls-certificate", g.ca.Issue("edge.test")),
		conf.Typed("extensions.transport_sockets.tls.v3.Secret", fmt.Sprintf("name: mtls-ca, validation_context: {trusted_ca: {filename: %q}}", g.ca.CertFile))))
	g.pilot = harness.NewPilot(g, "--gateway", "--kubeconfig", g.Kubeconfig, "--namespace", "default", "--config", config, "--drain-time", "0",
		"--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile, "--token-audience", "xdspilot", "--allow-proxy", "system:serviceaccount:shop:*",
		"--rollout", "1", "--rollout-pause", "1s", "--rollout-grace", "20s")
	g.pilot.XDSAddr = fmt.Sprint("0.0.0.0:", harness.Port(g))
	g.pilot.Start()
	g.pilot.AwaitReady()
	harness.StartEnvoy(g, harness.RunPilot(g, "bootstrap", "--xds-addr", g.xdsAddr("127.0.0.1"), "--tls-ca", g.ca.CertFile, "--token-file", g.tokenFile("edge")).OK(g))
	return envoyAddr
}

func (g *guide) xdsAddr(ip string) string { return strings.Replace(g.pilot.XDSAddr, "0.0.0.0", ip, 1) }

func (g *guide) tokenFile(account string) string {
	path := filepath.Join(g.TempDir(), "token")
	harness.WriteFile(g, path, g.Token(g, "shop", account, "xdspilot"))
	return path
}

// sample returns the page's YAML whose first object is of a kind.
func (g *guide) sample(kind string) string {
	return g.find("(?s)```yaml\n(apiVersion: [^\n]*\nkind: " + kind + "\n.*?)```")
}

// command returns the arguments of the page's command that starts in some way.
func (g *guide) command(start string) []string {
	line, _, _ := strings.Cut(g.find("(?m)^("+start+`(?:.*\\\n)*.*)`), ">")
	return strings.Fields(strings.ReplaceAll(line, `\`, ""))[1:]
}

func (g *guide) find(pattern string) string {
	match := regexp.MustCompile(pattern).FindStringSubmatch(g.page)
	if match == nil {
		g.Fatalf("nothing on the page fits %s", pattern)
	}
	return match[1]
}

// startPod runs a driver with the page's bootstrap, which reaches the server from ip.
func (g *guide) startPod(l language, identity, ip string) *driver {
	cert := g.ca.Issue(identity)
	mounted := strings.NewReplacer("'$(POD_NAME)'", l.name+"-"+filepath.Base(identity),
		"xdspilot.xdspilot.svc:15010", g.xdsAddr(ip), "/etc/xds/ca.crt", g.ca.CertFile, "/etc/xds/token", g.tokenFile("greeter"),
		"/etc/mtls/ca.crt", g.ca.CertFile, "/etc/mtls/tls.crt", cert.CertFile, "/etc/mtls/tls.key", cert.KeyFile)
	args := g.command("pilot bootstrap")
	for i := range args {
		args[i] = mounted.Replace(args[i])
	}
	return startDriver(g.T, l, harness.RunPilot(g, args...).OK(g), g.find(`name: (GRPC_EXPERIMENTAL\w+)`)+"=true")
}

func (g *guide) applyPod(version, ip string, port int) {
	g.Apply(g, fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: %[1]s, labels: {app: greeter, version: %[1]s}},
		spec: {nodeName: node, containers: [{name: main, image: none, ports: [{name: grpc, containerPort: %[3]d}]}]},
		status: {phase: Running, podIP: %[2]q, podIPs: [{ip: %[2]q}], conditions: [{type: Ready, status: "True"}]}}`, version, ip, port))
}

// requireInEndpoints checks that each address is in two Services.
func (g *guide) requireInEndpoints(ips ...string) error {
	served := g.pilot.Run("get", "endpoints", "--output", "json").OK(g)
	if slices.ContainsFunc(ips, func(ip string) bool { return strings.Count(served, ip) < 2 }) {
		return fmt.Errorf("want %v in %s", ips, served)
	}
	return nil
}

// route returns the page's GRPCRoute, with another weight for v2.
func (g *guide) route(weight int) string {
	return strings.NewReplacer("weight: 90", fmt.Sprint("weight: ", 100-weight), "weight: 10", fmt.Sprint("weight: ", weight)).Replace(g.sample("GRPCRoute"))
}

// awaitCondition returns the message of a condition of the route as it is now.
func (g *guide) awaitCondition(condition, reason string) (message string) {
	g.Helper()
	g.pilot.Await("the route to have "+condition+": "+reason, func() error {
		var route struct {
			Metadata metav1.ObjectMeta
			Status   struct {
				Parents []struct{ Conditions []metav1.Condition }
			}
		}
		g.Get(g, "/apis/gateway.networking.k8s.io/v1/namespaces/shop/grpcroutes/greeter", &route)
		for _, parent := range route.Status.Parents {
			if c := meta.FindStatusCondition(parent.Conditions, condition); c != nil && c.ObservedGeneration == route.Metadata.Generation && c.Reason == reason {
				message = c.Message
				return nil
			}
		}
		return fmt.Errorf("its status is %s, and the rollout is %s", must(json.Marshal(route.Status)), g.pilot.Get("/api/v1/rollout"))
	})
	return message
}

// haltBadRoute sends all calls to a server that lacks the method, and then asks for a filter.
func (g *guide) haltBadRoute(clients []*harness.Traffic) {
	wrong := grpc.NewServer()
	listener := must(net.Listen("tcp", wrongIP+":50051"))
	go func() { _ = wrong.Serve(listener) }()
	g.Cleanup(wrong.Stop)
	g.Apply(g, `{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: wrong}, spec: {ports: [{port: 50051}]}}
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {namespace: shop, name: wrong, labels: {kubernetes.io/service-name: wrong}},
 addressType: IPv4, ports: [{port: 50051}], endpoints: [{addresses: [`+wrongIP+`]}]}`)

	g.Apply(g, strings.Replace(g.route(100), "greeter-v2", "wrong", 1))
	g.Log(g.awaitCondition("xdspilot.dev/RolledOut", "Halted"))
	harmed := 0
	for _, traffic := range clients {
		traffic.AwaitBackend("v1")
		xdsgrpc.AwaitShare(g, traffic, "v2", 50)
		if report := traffic.Report(); report.Failed > 0 {
			harmed++
			g.Log("the canary: ", report)
		}
	}
	if harmed != 1 {
		g.Errorf("the bad route failed calls of %d clients, want one", harmed)
	}

	g.Apply(g, g.route(50)+"    filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [x-caller]}}]\n")
	if message := g.awaitCondition("Accepted", "UnsupportedValue"); !strings.Contains(message, "gRPC cannot apply the filter RequestHeaderModifier") {
		g.Errorf("the status says %q", message)
	}
}
