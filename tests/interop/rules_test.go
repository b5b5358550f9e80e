package interop_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/stateful_session/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/load_balancing_policies/round_robin/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
	"github.com/xdspilot/xdspilot/tests/interop/samples"
)

const refused = "a NACK"

// The config gate would hold many of the samples, so package discovery serves them. A client
// asks for them all at once, which also shows that each NACK is put down to the right resource.
func TestClientsDoAsTheTableOfRulesSays(t *testing.T) {
	t.Parallel()
	inEachLanguage(t, func(t *testing.T, l language) {
		ca := harness.NewCA(t)
		cert, backends := ca.Issue("127.0.0.1"), startSampleBackends(t, ca)
		var resources []*discovery.Resource
		add := func(origin string, texts ...string) {
			for _, text := range texts {
				resources = append(resources, must(discovery.NewResource(conf.Parse(t, text), origin)))
			}
		}
		for name, addr := range backends {
			add("backend "+name, conf.Cluster(name), conf.Assignment(name, addr))
		}
		reactions := documentedReactions(t, l)
		subjects := slices.Sorted(maps.Keys(reactions))
		addrs := make([]string, len(subjects))
		for i, subject := range subjects {
			addrs[i] = harness.Addr(t)
			add(subject, samples.ByRule[subject].Resources(fmt.Sprint("sample-", i), addrs[i], backends)...)
		}
		var refusals, ends sync.Map // by subject
		addr := serveUnchecked(t, resources, func(r *discovery.Resource, message string) { refusals.Store(r.Origin(), message) })
		d := startDriver(t, l, harness.RunPilot(t, "bootstrap", "--grpc", "--xds-addr", addr,
			"--mtls-ca", ca.CertFile, "--mtls-cert", cert.CertFile, "--mtls-key", cert.KeyFile).OK(t))

		for i, subject := range subjects {
			call := d.caller(fmt.Sprint("sample-", i))
			if sample := samples.ByRule[subject]; sample.Server {
				d.serve(addrs[i], samples.Main)
				options := []grpc.DialOption{grpc.WithDefaultCallOptions(grpc.WaitForReady(true))}
				if sample.TLSOnly() {
					options = append(options, grpc.WithTransportCredentials(credentials.NewTLS(ca.ClientConfig(cert))))
				}
				call = xdsgrpc.Caller(harness.Dial(t, addrs[i], options...))
			}
			go func() {
				name, err := call(t.Context())
				if err != nil {
					name = fmt.Sprintf("%s (%v)", status.Code(err), err)
				}
				ends.Store(subject, name)
			}()
		}
		d.Await("each sample to end as the table says", func() (err error) {
			for _, subject := range subjects {
				got, _ := ends.Load(subject)
				if message, ok := refusals.Load(subject); ok {
					got = fmt.Sprintf("%s (%.300s)", refused, message)
				}
				if want := endOf(samples.ByRule[subject], reactions[subject]); !strings.HasPrefix(fmt.Sprint(got, " ("), want+" (") {
					err = errors.Join(err, fmt.Errorf("%s: it %s it, so want %s, but got %.400v", subject, reactions[subject], want, got))
				}
			}
			return err
		})
		results.set(t, rules, l, fmt.Sprintf("all %d rows hold", len(subjects)), "")
	})
}

// documentedReactions returns the language's column of the table, by the rows' first cells.
func documentedReactions(t *testing.T, l language) map[string]string {
	reactions, column := map[string]string{}, 0
	for line := range strings.Lines(harness.ReadFile(t, inCheckout("docs/grpc-rules.md"))) {
		if cells := strings.Split(strings.TrimPrefix(line, "| "), " | "); cells[0] == "Config" {
			column = slices.Index(cells, l.name)
		} else if column > 0 && len(cells) > column {
			reactions[cells[0]] = cells[column]
		}
	}
	if len(reactions) != len(samples.ByRule) {
		t.Fatalf("the table has %d rows, and there are %d samples", len(reactions), len(samples.ByRule))
	}
	return reactions
}

func endOf(s samples.Sample, reaction string) string {
	switch reaction {
	case "accepts":
		return cmp.Or(s.Honoured, samples.Main)
	case "ignores", "skips":
		return cmp.Or(s.Ignored, samples.Main)
	case "widens":
		return samples.Other
	case "fails calls":
		return cmp.Or(s.Ignored, codes.Unavailable.String())
	}
	return refused
}

func serveUnchecked(t *testing.T, resources []*discovery.Resource, onRefusal func(r *discovery.Resource, message string)) (addr string) {
	view := discovery.NewView()
	view.Set(discovery.NewSnapshot(resources...), "start")
	server := discovery.NewServer(discovery.Config{
		Select: func(*discovery.Proxy) (*discovery.View, error) { return view, nil },
		Observe: func(e discovery.Event) {
			if e.Kind == discovery.Refused {
				for _, r := range e.Refusal.Resources {
					onRefusal(r, e.Refusal.Message)
				}
			}
		},
	})
	t.Cleanup(server.Close)
	return listenAndServe(t, server.GRPCServer())
}

func listenAndServe(t *testing.T, server *grpc.Server) (addr string) {
	listener := must(net.Listen("tcp", harness.Loopback(0)))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

// startSampleBackends returns their addresses, by name.
func startSampleBackends(t *testing.T, ca *harness.CA) map[string]string {
	start := func(answer func(context.Context) (string, error), options ...grpc.ServerOption) string {
		return listenAndServe(t, grpc.NewServer(append(options, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			name, err := answer(stream.Context())
			if err != nil {
				return err
			}
			return stream.SendMsg(wrapperspb.String(name))
		}))...))
	}
	serverTLS := credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{ca.Issue("spiffe://example.test/tls").TLS}, MinVersion: tls.VersionTLS12})
	return map[string]string{
		samples.Other: xdsgrpc.StartBackend(t, samples.Other).Addr,
		samples.TLS:   start(func(context.Context) (string, error) { return samples.TLS, nil }, grpc.Creds(serverTLS)),
		samples.Main: start(func(ctx context.Context) (string, error) {
			if method, _ := grpc.Method(ctx); method != xdsgrpc.Method || metadata.ValueFromIncomingContext(ctx, "x-added") != nil {
				return "changed", nil
			}
			return samples.Main, nil
		}),
		samples.Slow: start(func(ctx context.Context) (string, error) {
			select {
			case <-time.After(2 * time.Second):
				return samples.Slow, nil
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}),
		samples.Flaky: start(func(ctx context.Context) (string, error) {
			if metadata.ValueFromIncomingContext(ctx, "grpc-previous-rpc-attempts") == nil {
				return "", status.Error(codes.Unavailable, "try again")
			}
			return samples.Flaky, nil
		}),
	}
}
