package rollout

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

const (
	testPause = time.Minute
	testGrace = 10 * time.Second
	// moment is long enough for a push and its answer, and nothing else.
	moment = time.Second
)

// A fleet is a gate, a Controller and a discovery server, with proxies on real
// streams. It runs on synctest's clock.
type fleet struct {
	testing.TB
	*Controller
	opts    Options
	dir     string
	content string
	gate    *gate.Gate
	server  *discovery.Server
	conn    *grpc.ClientConn
	proxies map[string]*proxy
	stop    func()
	// prepare is called on each new Controller, before it has a config.
	prepare func(*Controller)
}

func inBubble(t *testing.T, waves string, test func(*fleet)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		f := newFleet(t, waves)
		f.start()
		test(f)
	})
}

func newFleet(t testing.TB, waves string) *fleet {
	f := &fleet{TB: t, dir: t.TempDir(), content: version("v1"), prepare: func(*Controller) {}}
	f.opts = Options{Policy: wave.Policy{Pause: testPause, Grace: testGrace}}
	f.must(f.opts.Waves.Set(waves))
	t.Cleanup(func() { f.stop() })
	return f
}

func (f *fleet) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fleet) start() {
	store, err := state.Open(f.dir, state.Options{})
	f.must(err)
	f.opts.Store = store
	f.Controller, f.proxies = New(f.opts), map[string]*proxy{}
	f.prepare(f.Controller)
	f.gate = gate.New(gate.Options{
		Secrets: revision.SecretPolicy{Open: true},
		Publish: f.Publish, Proxies: f.Clients,
	})
	f.server = discovery.NewServer(discovery.Config{Select: f.Select, Observe: f.Observe})
	grpcServer, listener := f.server.GRPCServer(), bufconn.Listen(1<<16)
	go func() { _ = grpcServer.Serve(listener) }()
	f.conn, err = grpc.NewClient("passthrough:server", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	f.must(err)
	f.stop = func() {
		f.Close()
		f.conn.Close()
		grpcServer.Stop()
		f.server.Close()
		store.Close()
	}
	f.apply(f.content)
}

// restart brings the server back on the given content, with no proxy connected.
func (f *fleet) restart(content string) {
	f.stop()
	f.content = content
	f.start()
}

func (f *fleet) apply(content string) {
	f.Helper()
	f.content = content
	f.gate.Inlet("files").Submit(source.Batch{Changed: []source.Document{{Name: "main.yaml", Data: []byte(content)}}})
	for _, doc := range f.gate.Status().Documents {
		f.must(doc.Problems.Err())
	}
}

func (f *fleet) edit(content string) {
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

func assignment(port int) string {
	return fmt.Sprintf(`---
{"@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment, cluster_name: main,
 endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}]}]}
`, port)
}

type proxy struct {
	disconnect func()

	mu        sync.Mutex
	label     string   // of the cluster that it holds
	offered   []string // every label that it was sent
	endpoints int      // assignments that it was sent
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

func (f *fleet) connect(ids ...string) {
	for _, id := range ids {
		f.open(id)
	}
	time.Sleep(moment)
}

func (f *fleet) open(id string, clusters ...string) {
	ctx, cancel := context.WithCancel(context.Background())
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(f.conn).StreamAggregatedResources(ctx)
	p := &proxy{disconnect: cancel}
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
		if resource.UnmarshalTo(&c) != nil {
			p.endpoints++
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

func (f *fleet) each(visit func(id string, p *proxy)) {
	for _, id := range slices.Sorted(maps.Keys(f.proxies)) {
		p := f.proxies[id]
		p.mu.Lock()
		visit(id, p)
		p.mu.Unlock()
	}
}

func (f *fleet) disconnect(id string) {
	f.proxies[id].disconnect()
	delete(f.proxies, id)
	time.Sleep(moment)
}

func (f *fleet) holding(label string) (ids []string) {
	f.each(func(id string, p *proxy) {
		if p.label == label {
			ids = append(ids, id)
		}
	})
	return ids
}

func (f *fleet) offered(label string) (n int) {
	f.each(func(_ string, p *proxy) {
		if slices.Contains(p.offered, label) {
			n++
		}
	})
	return n
}

// expect checks the phase, and how many proxies hold each label.
func (f *fleet) expect(phase wave.Phase, want map[string]int) {
	f.Helper()
	got := map[string]int{}
	f.each(func(_ string, p *proxy) { got[p.label]++ })
	if state := f.State(); state.Phase != phase || !maps.Equal(got, want) {
		f.Fatalf("%s (%s) with %v; want %s with %v", state.Phase, state.Message, got, phase, want)
	}
}

type labels = map[string]int
