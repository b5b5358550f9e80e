package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
)

const (
	testPause = time.Minute
	testGrace = 10 * time.Second
	// moment is long enough for a push and its answer, and nothing else.
	moment = time.Second
)

// A rig is one server: a config gate, a Replica and a discovery server, with proxies
// on real streams. It runs on synctest's clock.
type rig struct {
	testing.TB
	*Replica
	opts     Options
	disk     *storetest.Faulty
	link     *storetest.Faulty // to the shared store; nil in a fleet of one
	runs     int
	content  string
	gate     *gate.Gate
	server   *discovery.Server
	conn     *grpc.ClientConn
	proxies  map[string]*proxy
	stop     func() // does nothing if it is stopped
	revision string // the name of what the gate last published
	// withoutSecrets hides them from the Replica, as a source does with a broken certificate.
	withoutSecrets  bool
	newcomersRefuse string // a label
	// prepare is called on each new Replica, before it has a config.
	prepare func(*Replica)
}

var admin = Caller{Identity: "ana"}

func inBubble(t *testing.T, waves string, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newRig(t, waves)
		f.start()
		test(f)
	})
}

func newRig(t testing.TB, waves string) *rig {
	f := &rig{TB: t, content: version("v1"), prepare: func(*Replica) {}, stop: func() {}}
	f.opts = Options{Name: "a", Policy: wave.Policy{Pause: testPause, Grace: testGrace}}
	f.must(f.opts.Waves.Set(waves))
	f.emptyDisk()
	t.Cleanup(func() { f.stop() })
	return f
}

func (f *rig) emptyDisk() { f.disk = storetest.NewFaulty(local.New(nil)) }

func (f *rig) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *rig) start() {
	opts := f.opts
	f.runs++
	opts.Name, opts.Disk.Store = fmt.Sprint(opts.Name, f.runs), f.disk
	if f.link != nil {
		opts.Shared = f.link
	}
	var configGate atomic.Pointer[gate.Gate]
	opts.Approve = func(documents ...string) []string { return configGate.Load().Approve(documents...) }
	f.Replica, f.proxies = New(opts), map[string]*proxy{}
	f.prepare(f.Replica)
	f.gate = gate.New(gate.Options{
		Secrets: revision.SecretPolicy{Open: true}, Removals: gate.RemovalLimit{Percent: 50, Count: 3},
		Publish: f.publish, Report: f.NoteDocument, Proxies: f.Clients,
	})
	configGate.Store(f.gate)
	f.server = discovery.NewServer(discovery.Config{Select: f.Select, Observe: f.Observe, Recall: f.Recall})
	grpcServer, listener := f.server.GRPCServer(), bufconn.Listen(1<<16)
	go func() { _ = grpcServer.Serve(listener) }()
	var err error
	f.conn, err = grpc.NewClient("passthrough:server", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	f.must(err)
	f.stop = func() {
		f.stop = func() {}
		f.Close()
		f.conn.Close()
		grpcServer.Stop()
		f.server.Close()
		f.proxies = nil
	}
	f.apply(f.content)
}

func (f *rig) publish(update gate.Update) {
	for e := range update.Config.All() {
		if f.withoutSecrets && e.Resource.Key().Type == discovery.Secret {
			secret := revision.Placement{Resource: e.Resource, Selector: &revision.Selector{}, Rank: revision.Rank{Tier: revision.Written}}
			update.Config = update.Config.With([]revision.Edit{{Placement: secret, Drop: true}})
		}
	}
	f.revision = update.Config.Revision()
	f.Publish(update)
}

// kill stops the server with no last save and no goodbye.
func (f *rig) kill() {
	f.disk.Inject(storetest.Down)
	defer f.disk.Inject(nil)
	if f.link != nil {
		f.link.Inject(storetest.Down)
		defer f.link.Inject(nil)
	}
	f.stop()
}

// restart brings the server back on the given content, with no proxy connected.
func (f *rig) restart(content string) {
	f.stop()
	f.content = content
	f.start()
}

func (f *rig) apply(content string) {
	f.Helper()
	f.content = content
	f.gate.Inlet("files").Submit(source.Batch{Changed: []source.Document{{Name: "main.yaml", Data: []byte(content)}}})
	for _, doc := range f.gate.Status().Documents {
		if !doc.NeedsApproval {
			f.must(doc.Problems.Err())
		}
	}
}

func (f *rig) edit(content string) {
	f.Helper()
	f.apply(content)
	time.Sleep(moment)
}

// version is a config whose cluster carries a label. Proxies refuse the labels
// that start with "bad".
func version(label string) string {
	return "---\n" + cluster("main", label) + "\n"
}

func cluster(name, label string) string {
	return fmt.Sprintf(`{"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: %s, alt_stat_name: %s}`, name, label)
}

// only limits a resource to the nodes whose id fits a pattern.
func only(pattern, resource string) string {
	return fmt.Sprintf("---\n{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: x}, spec: {match: {id: [%q]}, resources: [%s]}}\n", pattern, resource)
}

// withEndpoints is version with a cluster that gets its endpoints by EDS.
func withEndpoints(label string, port int) string {
	eds := ", type: EDS, eds_cluster_config: {eds_config: {ads: {}}}}"
	return "---\n" + strings.TrimSuffix(cluster("main", label), "}") + eds + "\n" + assignment(port)
}

func assignment(port int) string {
	return fmt.Sprintf(`---
{"@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment, cluster_name: main,
 endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}]}]}
`, port)
}

type proxy struct {
	id         string
	disconnect func()

	mu        sync.Mutex
	label     string   // of the cluster that it holds
	offered   []string // every label that it was sent
	endpoints int      // assignments that it was sent
	port      uint32   // in the assignment that it has
	badPort   uint32   // one that it refuses
	refuses   string   // a label that it alone refuses
	says      string   // when it refuses
	silent    bool
}

func ids(prefix string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprint(prefix, i))
	}
	return all
}

func (f *rig) connect(ids ...string) {
	for _, id := range ids {
		f.open(id)
	}
	time.Sleep(moment)
}

func (f *rig) open(id string, clusters ...string) {
	ctx, cancel := context.WithCancel(context.Background())
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(f.conn).StreamAggregatedResources(ctx)
	p := &proxy{id: id, refuses: f.newcomersRefuse, disconnect: cancel}
	f.must(err)
	f.proxies[id] = p
	names := map[string][]string{discovery.Cluster.URL(): clusters, discovery.Endpoint.URL(): {"main"}}
	for _, url := range slices.Sorted(maps.Keys(names)) {
		f.must(stream.Send(&discoveryv3.DiscoveryRequest{Node: &corev3.Node{Id: id}, TypeUrl: url, ResourceNames: names[url]}))
	}
	go func() {
		for {
			response, err := stream.Recv()
			if err != nil {
				return
			}
			if reply := p.answer(response); reply != nil {
				reply.ResourceNames = names[reply.TypeUrl]
				_ = stream.Send(reply)
			}
		}
	}()
}

func (p *proxy) answer(response *discoveryv3.DiscoveryResponse) *discoveryv3.DiscoveryRequest {
	p.mu.Lock()
	defer p.mu.Unlock()
	reply := &discoveryv3.DiscoveryRequest{TypeUrl: response.TypeUrl, ResponseNonce: response.Nonce, VersionInfo: response.VersionInfo}
	for _, resource := range response.Resources {
		var c clusterv3.Cluster
		if a := (&endpointv3.ClusterLoadAssignment{}); resource.UnmarshalTo(a) == nil && len(a.Endpoints) > 0 {
			p.endpoints++
			if port := a.Endpoints[0].LbEndpoints[0].GetEndpoint().Address.GetSocketAddress().GetPortValue(); port == p.badPort {
				reply.VersionInfo, reply.ErrorDetail = "", &status.Status{Message: "bad port"}
			} else {
				p.port = port
			}
		}
		if resource.UnmarshalTo(&c) == nil && c.Name != "main" && c.AltStatName == "bad" {
			reply.VersionInfo, reply.ErrorDetail = "", &status.Status{Message: c.Name + ": no good"}
			return reply
		}
		if c.Name != "main" {
			continue
		}
		p.offered = append(p.offered, c.AltStatName)
		if strings.HasPrefix(c.AltStatName, "bad") || c.AltStatName == p.refuses {
			reply.VersionInfo, reply.ErrorDetail = "", &status.Status{Message: cmp.Or(p.says, "main: no good")}
		} else if !p.silent {
			p.label = c.AltStatName
		}
	}
	if p.silent {
		return nil
	}
	return reply
}

func (f *rig) each(visit func(id string, p *proxy)) {
	for _, id := range slices.Sorted(maps.Keys(f.proxies)) {
		p := f.proxies[id]
		p.mu.Lock()
		visit(id, p)
		p.mu.Unlock()
	}
}

func (f *rig) disconnect(id string) {
	f.proxies[id].disconnect()
	delete(f.proxies, id)
	time.Sleep(moment)
}

func (f *rig) holding(label string) (ids []string) {
	f.each(func(id string, p *proxy) {
		if p.label == label {
			ids = append(ids, id)
		}
	})
	return ids
}

func (f *rig) offered(label string) (n int) {
	f.each(func(_ string, p *proxy) {
		if slices.Contains(p.offered, label) {
			n++
		}
	})
	return n
}

// expect checks the phase, and how many proxies hold each label.
func (f *rig) expect(phase api.Phase, want map[string]int) {
	f.Helper()
	got := map[string]int{}
	f.each(func(_ string, p *proxy) { got[p.label]++ })
	if state := f.State(); state.Phase != phase || !maps.Equal(got, want) {
		f.Fatalf("%s (%s) with %v; want %s with %v", state.Phase, state.Message, got, phase, want)
	}
}

type labels = map[string]int

var nodeID = rollout.NodeID
