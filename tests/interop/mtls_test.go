package interop_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

// A transport is what clients and servers need in order to speak to each other.
type transport struct {
	name     string
	identity string      // that clients check; empty for plaintext
	chain    []string    // the fields of the servers' filter chain
	probe    *tls.Config // for a call that shows that a server has changed
}

func tlsSocket(context, fields, validation string) string {
	const provider = "{instance_name: default}"
	return "transport_socket: {name: envoy.transport_sockets.tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3."+context, fields+
		"common_tls_context: {tls_certificate_provider_instance: "+provider+", validation_context: {ca_certificate_provider_instance: "+provider+validation+"}}") + "}"
}

func (tr transport) cluster(name string, addrs ...string) []string {
	fields := []string{"metadata: {filter_metadata: {xdspilot: {may_be_empty: true}}}"}
	assignment := conf.Assignment(name, addrs...)
	if tr.identity != "" {
		assignment = strings.Replace(assignment, "locality: {", "locality: {sub_zone: mtls, ", 1)
		fields = append(fields, tlsSocket("UpstreamTlsContext", "", fmt.Sprintf(", match_subject_alt_names: [{exact: %q}]", tr.identity)))
	}
	return []string{conf.Cluster(name, fields...), assignment}
}

// switchMutualTLS takes, from files, the steps that a Kubernetes Service takes by itself. Both ends
// are the driver's, and one listener stands for the addresses of its two servers.
func (t *tour) switchMutualTLS() {
	plaintext := transport{name: "plaintext"}
	mtls := transport{"mtls", driverIdentity, []string{tlsSocket("DownstreamTlsContext", "require_client_certificate: true, ", "")}, t.ca.ClientConfig(t.cert)}
	addrs := []string{harness.Addr(t), harness.Addr(t)}
	apply := func(clusters []string, servers transport) {
		listener := conf.Listener("grpc/server?xds.resource.listening_address=*", "0.0.0.0:0", conf.HTTP(conf.Inline("non_forwarding_action: {}")), servers.chain...)
		t.apply("secure", service("secure", conf.To("secure"), append(clusters, listener)...)...)
	}
	awaitServers := func(tr transport) {
		for _, addr := range addrs {
			t.Await("the server to speak "+tr.name, func() error { return callOnce(t.T, addr, tr.probe) })
		}
	}
	apply(plaintext.cluster("secure", addrs...), plaintext)
	for _, addr := range addrs {
		t.serve(addr, addr)
	}
	awaitServers(plaintext)

	var refused atomic.Int64
	call := t.caller("secure")
	if t.name == "Node" {
		call = countingRefusals(call, &refused)
	}
	traffic := harness.StartBusyTraffic(t.T, call, call, call, call)
	step := func(what string, clusters []string, servers transport) {
		apply(clusters, servers)
		awaitServers(servers)
		for _, addr := range addrs {
			traffic.AwaitBackend(addr)
		}
		if traffic.AwaitMore(20); traffic.Report().Failed > 0 {
			t.Fatalf("%s: %v", what, traffic.Report())
		}
	}
	change := func(from, to transport) {
		first, second := "from-"+from.name, "to-"+to.name
		aggregate := conf.Typed("config.cluster.v3.Cluster", "name: secure", "cluster_type: {name: envoy.clusters.aggregate, typed_config: "+
			conf.Typed("extensions.clusters.aggregate.v3.ClusterConfig", "clusters: ["+first+", "+second+"]")+"}")
		both := func(firstAddrs ...string) []string {
			return slices.Concat([]string{aggregate}, from.cluster(first, firstAddrs...), to.cluster(second, addrs...))
		}
		step("clients try "+to.name+" too", both(addrs...), from)
		step("servers change to "+to.name, both(addrs...), to)
		step(from.name+" has no endpoints", both(), to)
		step("clients have only "+to.name, to.cluster("secure", addrs...), to)
	}

	change(plaintext, mtls)
	if callOnce(t.T, addrs[0], nil) == nil || callOnce(t.T, addrs[0], t.ca.ClientConfig()) == nil {
		t.Error("a server answers a client that has no certificate")
	}
	t.apply("stranger", service("stranger", conf.To("stranger"), transport{identity: "spiffe://example.test/stranger"}.cluster("stranger", addrs...)...)...)
	if name, err := t.caller("stranger")(t.Context()); status.Code(err) != codes.Unavailable {
		t.Errorf("a call to a server with the wrong identity gave %q, %v", name, err)
	}
	results.set(t.T, wrongIdentity, t.language, "gets no call", "")

	change(mtls, plaintext)
	result, note := finish(traffic), ""
	if t.name == "Node" {
		result, note = fmt.Sprintf("%s, and %d more were refused", result, refused.Load()), nodeRefusesCalls
	}
	results.set(t.T, mutualTLS, t.language, result, note)
}

const nodeRefusesCalls = "Node's server.ts closes a connection with a single GOAWAY, so a draining server refuses the calls that are on their way. " +
	"Its retrying-call.ts repeats a call once, and a second server that drains just then refuses it again. A retry policy covers that."

// countingRefusals counts the calls that a server refused before it had seen them, and makes each once more.
func countingRefusals(call harness.Caller, refused *atomic.Int64) harness.Caller {
	return func(ctx context.Context) (string, error) {
		name, err := call(ctx)
		if err != nil && strings.Contains(err.Error(), "Stream refused by server") {
			refused.Add(1)
			return call(ctx)
		}
		return name, err
	}
}

// callOnce uses a new connection, which is plaintext if config is nil.
func callOnce(t *testing.T, addr string, config *tls.Config) error {
	var options []grpc.DialOption
	if config != nil {
		config = config.Clone()
		config.InsecureSkipVerify = true // the servers have a SPIFFE id, and no name
		options = append(options, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	}
	conn := harness.Dial(t, addr, options...)
	defer conn.Close()
	_, err := xdsgrpc.Caller(conn)(t.Context())
	return err
}
