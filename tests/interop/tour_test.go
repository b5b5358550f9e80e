package interop_test

import (
	"fmt"
	"maps"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
	"github.com/xdspilot/xdspilot/tests/tools"
)

const (
	driverIdentity = "spiffe://example.test/driver"

	javaReadsNoFiles = "Java's own TlsXdsCredentialsProvider drops the bootstrap's files. XdsTlsFromFiles, in examples/grpc/java, reads them."
	nodeHasNoTLS     = "Node's xds-bootstrap.ts knows only insecure and google_default credentials, and its xds-client.ts uses only the first server. " +
		"The Envoy in examples/grpc/node logs in and fails over for it."
	staysWithItsServer = "By gRFC A71, a channel goes to the next server only for a resource that it lacks. Until then it keeps its config and retries the first."
)

// A tour takes one driver through all that needs a real server. It has two replicas, which
// demand client certificates.
type tour struct {
	*testing.T
	language
	*driver
	ca       *harness.CA
	cert     harness.Cert // the driver's
	replicas [2]*harness.Pilot
	files    [2]string
	config   map[string][]string // the resources of each service
}

func TestTour(t *testing.T) {
	t.Parallel()
	inEachLanguage(t, func(t *testing.T, l language) {
		tour := startTour(t, l)
		tour.moveRoutes()
		tour.shiftWeights()
		tour.switchMutualTLS()
		tour.refuse()
		tour.loseReplica()
	})
}

func startTour(t *testing.T, l language) *tour {
	tour := &tour{T: t, language: l, ca: harness.NewCA(t), config: map[string][]string{}}
	tour.cert = tour.ca.Issue(driverIdentity)
	serverCert := tour.ca.Issue("127.0.0.1", "pilot.internal")
	for i := range tour.replicas {
		tour.files[i] = filepath.Join(t.TempDir(), "config.yaml")
	}
	tour.put("first", simpleService(t, "first")...)
	for i, file := range tour.files {
		tour.replicas[i] = harness.StartPilot(t, "--config", file, "--allow-proxy", driverIdentity,
			"--tls-cert", serverCert.CertFile, "--tls-key", serverCert.KeyFile, "--tls-client-ca", tour.ca.CertFile)
	}

	flags := []string{
		"--xds-addr", tour.replicas[0].XDSAddr, "--xds-addr", tour.replicas[1].XDSAddr,
		"--tls-ca", tour.ca.CertFile, "--tls-cert", tour.cert.CertFile, "--tls-key", tour.cert.KeyFile,
	}
	how, note := "yes", ""
	switch l.name {
	case "Java":
		how, note = "with one more class", javaReadsNoFiles
	case "Node":
		how, note = "through a tunnel", nodeHasNoTLS
		flags = []string{"--xds-addr", tour.startTunnel(), "--mtls-ca", tour.ca.CertFile, "--mtls-cert", tour.cert.CertFile, "--mtls-key", tour.cert.KeyFile}
	}
	tour.driver = startDriver(t, l, harness.RunPilot(t, append([]string{"bootstrap", "--grpc"}, flags...)...).OK(t))
	tour.awaitAnswer("first")
	tour.replicas[0].AwaitLog("connected", driverIdentity)
	results.set(t, byCertificate, l, how, note)
	return tour
}

func (t *tour) startTunnel() (addr string) {
	addr = harness.Addr(t)
	config := filepath.Join(t.TempDir(), "tunnel.yaml")
	socket := func(addr string) string { return "address: " + strings.Replace(addr, ":", ", port_value: ", 1) }
	harness.WriteFile(t, config, strings.NewReplacer(
		socket("127.0.0.1:15011"), socket(addr),
		socket("pilot-1.internal:15010"), socket(t.replicas[0].XDSAddr), socket("pilot-2.internal:15010"), socket(t.replicas[1].XDSAddr),
		"/certs/ca.crt", t.ca.CertFile, "/certs/tls.crt", t.cert.CertFile, "/certs/tls.key", t.cert.KeyFile,
	).Replace(harness.ReadFile(t, inCheckout("examples/grpc/node/tunnel.yaml"))))
	envoy := exec.Command(tools.Find(t, "envoy"), "-c", config, "--concurrency", "1", "--disable-hot-restart")
	harness.Start(t, envoy).AwaitLog("starting workers")
	return addr
}

// put sets the resources of one service, on both replicas.
func (t *tour) put(service string, resources ...string) {
	t.config[service] = resources
	for _, file := range t.files {
		harness.WriteFile(t, file, t.text())
	}
}

func (t *tour) text() string {
	var all []string
	for _, service := range slices.Sorted(maps.Keys(t.config)) {
		all = append(all, t.config[service]...)
	}
	return conf.File(all...)
}

// apply is put, and then waits until the driver has it.
func (t *tour) apply(service string, resources ...string) {
	t.put(service, resources...)
	t.replicas[0].Run("wait", "--timeout", harness.Patience.String()).OK(t)
}

// backend starts one, and returns its cluster.
func backend(t *testing.T, name string) []string {
	return []string{conf.Cluster(name), conf.Assignment(name, xdsgrpc.StartBackend(t, name).Addr)}
}

func service(name, action string, clusters ...string) []string {
	return append([]string{conf.GRPCListener(name, conf.RDS(name)), conf.Route(name, action)}, clusters...)
}

// simpleService has one backend of its own name.
func simpleService(t *testing.T, name string) []string {
	return service(name, conf.To(name), backend(t, name)...)
}

func (t *tour) awaitAnswer(service string) {
	t.Helper()
	t.Await("an answer from "+service, func() error {
		_, err := t.caller(service)(t.Context())
		return err
	})
}

func (t *tour) busyCalls(service string) *harness.Traffic {
	return harness.StartBusyTraffic(t, slices.Repeat([]harness.Caller{t.caller(service)}, 4)...)
}

// finish ends traffic, of which no call may have failed, and says how much there was.
func finish(traffic *harness.Traffic) string {
	traffic.AwaitMore(10)
	traffic.RequireNoFailures()
	return fmt.Sprintf("0 of %d failed", traffic.Report().Requests)
}

// moveRoutes sends calls to a new cluster each time, and deletes the old one. Most of those
// clusters are named beforehand by a route that some languages skip.
func (t *tour) moveRoutes() {
	moves := 12
	if full {
		moves = 100
	}
	skipped := []string{"", "prefix: /none, query_parameters: [{name: q, present_match: true}]", "path: /not-a-method"}
	var traffic *harness.Traffic
	next := backend(t.T, "move-0")
	for i := range moves + 1 {
		name, nextName, current := fmt.Sprint("move-", i), fmt.Sprint("move-", i+1), next
		next = backend(t.T, nextName)
		resources := service("moves", conf.To(name), slices.Concat(current, next)...)
		if match := skipped[i%len(skipped)]; match != "" {
			resources[1] = strings.Replace(resources[1], "routes: [", "routes: [{match: {"+match+"}, "+conf.To(nextName)+"}, ", 1)
		}
		if traffic == nil {
			t.apply("moves", resources...)
			traffic = t.busyCalls("moves")
		}
		t.put("moves", resources...)
		traffic.AwaitBackend(name)
	}
	results.set(t.T, routeMoves, t.language, fmt.Sprintf("%d moves: %s", moves, finish(traffic)), "")
}

func (t *tour) shiftWeights() {
	clusters := slices.Concat(backend(t.T, "stable"), backend(t.T, "canary"))
	t.apply("weights", service("weights", conf.Split("canary", 0, "stable"), clusters...)...)
	traffic := t.busyCalls("weights")
	var measured []string
	for _, percent := range []int{10, 50, 100} {
		t.apply("weights", service("weights", conf.Split("canary", percent, "stable"), clusters...)...)
		share := xdsgrpc.AwaitShare(t, traffic, "canary", percent)
		measured = append(measured, fmt.Sprint(math.Round(share)))
	}
	results.set(t.T, canary, t.language, fmt.Sprintf("10/50/100%% gave %s%%: %s", strings.Join(measured, "/"), finish(traffic)), "")
}

// refuse edits two listeners at once, one of them in a way that only a client can find fault with.
func (t *tour) refuse() {
	bad, good, moved := simpleService(t.T, "bad"), simpleService(t.T, "good"), backend(t.T, "moved")
	t.apply("refusal", slices.Concat(bad, good)...)
	traffic := harness.StartTraffic(t, t.caller("bad"), t.caller("good"))

	unknown := `{name: private, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: type.googleapis.com/example.Private}}`
	broken := slices.Clone(bad)
	broken[0] = strings.Replace(bad[0], "http_filters: [", "http_filters: ["+unknown+", ", 1)
	good[0] = conf.GRPCListener("good", conf.Inline(conf.To("moved")))
	t.put("refusal", slices.Concat(broken, good, moved)...)
	traffic.AwaitBackend("moved")

	lineOf := func(resource string) string {
		before, _, _ := strings.Cut(t.text(), resource)
		return fmt.Sprintf(`config.yaml:%d"`, strings.Count(before, "\n")+1)
	}
	harness.Eventually(t, "the refusal to be traced", func() error {
		report := t.replicas[0].Get("/api/v1/status")
		if !strings.Contains(report, lineOf(broken[0])) || strings.Contains(report, lineOf(good[0])) {
			return fmt.Errorf("want %s alone in:\n%s", lineOf(broken[0]), report)
		}
		return nil
	})
	t.apply("refusal", slices.Concat(bad, good, moved)...)
	results.set(t.T, refusal, t.language, "traced to its line: "+finish(traffic), "")
}

// loseReplica kills the replica that the driver uses, and starts it again with nothing to serve.
func (t *tour) loseReplica() {
	note := staysWithItsServer
	if t.name == "Node" {
		note = nodeHasNoTLS
	}
	t.apply("late", slices.Concat(simpleService(t.T, "after-death"), simpleService(t.T, "while-unready"))...)
	t.replicas[1].Run("wait").OK(t)
	first := t.replicas[0]

	traffic := t.busyCalls("first")
	first.Kill()
	t.awaitAnswer("after-death")
	results.set(t.T, death, t.language, "the next serves new channels: "+finish(traffic), note)

	traffic = harness.StartTraffic(t, t.caller("first"))
	harness.WriteFile(t, t.files[0], "resources: [broken")
	first.StateHome = t.TempDir()
	first.Start()
	if t.name != "Node" { // its tunnel stays away from an unready replica
		first.AwaitLog("no config to serve yet")
	}
	t.awaitAnswer("while-unready")
	t.put("first", t.config["first"][0], t.config["first"][1], conf.Cluster("first"), conf.Assignment("first", xdsgrpc.StartBackend(t, "back").Addr))
	traffic.AwaitBackend("back")
	results.set(t.T, unready, t.language, "is passed over: "+finish(traffic), "")
}
