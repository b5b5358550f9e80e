package importer_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/importer"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

const patience = 10 * time.Second

func read(t *testing.T, text string) (s discovery.Snapshot) {
	t.Helper()
	file, problems := check.Reader{}.Read("test.yaml", []byte(text))
	if problems.HasErrors() {
		t.Fatal(problems.Err())
	}
	for _, group := range file.Groups {
		s = s.With(group.Resources...)
	}
	return s
}

// A peer is another xDS server. It answers each request that asks for something new, unless it has
// nothing to send.
type peer struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer

	has discovery.Snapshot
	// churn makes it answer every ACK too, a second later.
	churn bool
	err   error
}

func (p *peer) StreamAggregatedResources(stream discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	answered := map[string]bool{}
	for p.err == nil {
		request, err := stream.Recv()
		if err != nil {
			return err
		}
		question := fmt.Sprint(request.GetTypeUrl(), request.GetResourceNames())
		if answered[question] && !p.churn {
			continue
		} else if answered[question] {
			select {
			case <-time.After(time.Second):
			case <-stream.Context().Done():
			}
		}
		answered[question] = true
		typ, _ := discovery.TypeOf(request.GetTypeUrl())
		response := &discoveryv3.DiscoveryResponse{TypeUrl: request.GetTypeUrl(), Nonce: "nonce"}
		for r := range p.has.All(typ) {
			if names := request.GetResourceNames(); len(names) == 0 || slices.Contains(names, r.Key().Name) {
				m, _ := r.Message()
				packed, _ := anypb.New(m)
				response.Resources = append(response.Resources, packed)
			}
		}
		if len(response.GetResources()) > 0 {
			_ = stream.Send(response)
		}
	}
	return p.err
}

// fetch imports from p, on a clock that moves only while everything waits.
func (p *peer) fetch(t *testing.T, names ...discovery.Key) (result importer.Result, took time.Duration, err error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		listener, server := bufconn.Listen(1<<20), grpc.NewServer()
		discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, p)
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()
		conn, dialErr := grpc.NewClient("passthrough:///peer", grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
		if dialErr != nil {
			t.Fatal(dialErr)
		}
		defer conn.Close()
		start := time.Now()
		result, err = importer.Fetch(t.Context(), conn, importer.Request{Node: &corev3.Node{Id: "edge-1"}, Names: names, Patience: patience})
		took = time.Since(start)
	})
	return result, took, err
}

func keysOf(s discovery.Snapshot) string {
	var keys []string
	for _, typ := range discovery.Types() {
		for r := range s.All(typ) {
			keys = append(keys, typ.String()+"/"+r.Key().Name)
		}
	}
	slices.Sort(keys)
	return strings.Join(keys, " ")
}

var site = []string{
	conf.Listener("web", "127.0.0.1:1", conf.HTTP(conf.RDS("web"))), conf.Route("web", conf.To("app")),
	conf.Cluster("app"), conf.Assignment("app", "127.0.0.1:2"),
}

func TestFetchFollowsReferencesAndStopsWhenItHasAll(t *testing.T) {
	byCluster := "{api_config_source: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: xds}}]}}"
	has := read(t, conf.File(append(slices.Clone(site), conf.Route("unused", conf.To("app")),
		conf.ClusterFrom(byCluster, "db"), conf.Assignment("db", "127.0.0.1:3"))...))
	result, took, err := (&peer{has: has}).fetch(t)
	want := "cluster/app cluster/db endpoint/app endpoint/db listener/web route/web"
	if got := keysOf(result.Snapshot); got != want || err != nil || result.Err() != nil || took > 0 {
		t.Errorf("got %s after %v, with %v and %v", got, took, err, result.Err())
	}
	if db := (discovery.Key{Type: discovery.Cluster, Name: "db"}); !result.Snapshot.Get(db).Equal(has.Get(db)) {
		t.Error("the cluster's config source was changed")
	}
}

func TestNamingAListenerFetchesOnlyWhatItNeeds(t *testing.T) {
	has := read(t, conf.File(append(slices.Clone(site), conf.GRPCListener("rpc", conf.RDS("web")), conf.Cluster("other"))...))
	result, _, err := (&peer{has: has}).fetch(t, discovery.Key{Type: discovery.Listener, Name: "rpc"})
	if got := keysOf(result.Snapshot); got != "cluster/app endpoint/app listener/rpc route/web" || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestWhatNeverComesIsNamed(t *testing.T) {
	for _, churn := range []bool{false, true} {
		result, took, err := (&peer{has: read(t, conf.File(site[:3]...)), churn: churn}).fetch(t)
		if err != nil || took < patience || took > 2*patience || keysOf(result.Snapshot) != "cluster/app listener/web route/web" {
			t.Errorf("churn %v: got %s after %v, %v", churn, keysOf(result.Snapshot), took, err)
		}
		if got := fmt.Sprint(result.Err()); !strings.Contains(got, "did not send endpoint") || !strings.Contains(got, "app") {
			t.Errorf("churn %v: %s", churn, got)
		}
	}
}

func TestAServerThatGivesNothingIsAnError(t *testing.T) {
	if _, _, err := new(peer).fetch(t); err == nil || !strings.Contains(err.Error(), `node "edge-1"`) {
		t.Errorf("from a silent server: %v", err)
	}
	if _, _, err := (&peer{err: status.Error(codes.PermissionDenied, "no")}).fetch(t); status.Code(err) != codes.PermissionDenied {
		t.Errorf("from a server that refuses: %v", err)
	}
}

func TestFilesReadBackTheSameAndKeepSecretsPrivate(t *testing.T) {
	want := read(t, conf.File(append(slices.Clone(site), conf.Wrap("brief", conf.Cluster("brief"), "ttl: 30s"),
		conf.Typed("extensions.transport_sockets.tls.v3.Secret", "name: token", "generic_secret: {secret: {inline_string: example}}"))...))
	files, err := importer.Files(want)
	if err != nil {
		t.Fatal(err)
	}
	var texts []string
	for _, file := range files {
		texts = append(texts, string(file.Content))
		if private := file.Mode == 0o600; private != (file.Name == "secrets.yaml") {
			t.Errorf("%s has mode %v", file.Name, file.Mode)
		}
	}
	got := read(t, strings.Join(texts, "---\n"))
	if brief := got.Get(discovery.Key{Type: discovery.Cluster, Name: "brief"}); !got.Equal(want) || brief.TTL() != 30*time.Second {
		t.Errorf("the files hold %s", keysOf(got))
	}
}

func TestParseKey(t *testing.T) {
	if k, err := importer.ParseKey("route/a/b"); err != nil || k != (discovery.Key{Type: discovery.Route, Name: "a/b"}) {
		t.Errorf("got %v, %v", k, err)
	}
	for _, text := range []string{"", "route", "route/", "routes/a", "virtual-host/a"} {
		if _, err := importer.ParseKey(text); err == nil || !strings.Contains(err.Error(), "cluster, endpoint") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
