package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(identity string) func(string) bool { return func(s string) bool { return s == identity } }

// afar relabels a loopback listener's connections as coming from another host.
type afar struct{ net.Listener }

type afarConn struct{ net.Conn }

func (l afar) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return afarConn{conn}, err
}

func (afarConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

// server is the real xDS server and a route of each kind, under one guard.
type server struct {
	t        *testing.T
	grpc     *grpc.Server
	xds, web string
}

// serve starts a server on loopback, whatever addresses the options claim. With
// stub, a gRPC call that passes the guard ends at once, with its identity.
func serve(t *testing.T, opts Options, remote, stub bool) *server {
	if opts.XDSAddr == "" {
		opts.XDSAddr, opts.HTTPAddr = "127.0.0.1:0", "127.0.0.1:0"
	}
	g, err := New(opts)
	must(t, err)
	listen := func() net.Listener {
		listener, err := Listen("127.0.0.1:0")
		if must(t, err); remote {
			return afar{listener}
		}
		return listener
	}

	view := discovery.NewView()
	view.Set(discovery.Snapshot{}, "test")
	xds := discovery.NewServer(discovery.Config{Identify: Identity, Select: func(*discovery.Proxy) (*discovery.View, error) { return view, nil }})
	options := g.ServerOptions()
	if stub {
		admitted := func(ctx context.Context) error { return status.Error(codes.AlreadyExists, Identity(ctx)) }
		options = append(options,
			grpc.ChainUnaryInterceptor(func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
				return nil, admitted(ctx)
			}),
			grpc.ChainStreamInterceptor(func(_ any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, _ grpc.StreamHandler) error {
				return admitted(stream.Context())
			}))
	}
	rpc, rpcListener := xds.GRPCServer(options...), listen()
	// A service that someone adds one day, without a thought for access.
	rpc.RegisterService(&grpc.ServiceDesc{ServiceName: "future.Service", Streams: []grpc.StreamDesc{{StreamName: "Method", ServerStreams: true}}}, nil)
	go func() { _ = rpc.Serve(rpcListener) }()

	mux := http.NewServeMux()
	whoami := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, Identity(r.Context())) })
	mux.Handle("/read", g.Read(whoami))
	mux.Handle("/change", g.Change(whoami))
	mux.Handle("/discovery", g.Discovery(whoami))
	mux.Handle("/page", g.Page(whoami))
	web, webListener := &http.Server{Handler: mux}, g.HTTPListener(listen())
	go func() { _ = web.Serve(webListener) }()

	t.Cleanup(func() {
		xds.Close()
		rpc.Stop()
		must(t, web.Close())
	})
	return &server{t: t, grpc: rpc, xds: rpcListener.Addr().String(), web: webListener.Addr().String()}
}

// caller is a client's credentials.
type caller struct {
	tls   *tls.Config
	token string
}

// presenting returns a caller that sends cert whichever CAs the server asks for.
func presenting(trusted *harness.CA, cert harness.Cert) caller {
	config := trusted.ClientConfig()
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert.TLS, nil }
	return caller{tls: config}
}

func (c caller) dialOption() grpc.DialOption {
	if c.tls == nil {
		return grpc.WithTransportCredentials(insecure.NewCredentials())
	}
	return grpc.WithTransportCredentials(credentials.NewTLS(c.tls))
}

// methods lists what the server itself says that it serves.
func (s *server) methods() (methods []string) {
	for service, info := range s.grpc.GetServiceInfo() {
		for _, method := range info.Methods {
			methods = append(methods, "/"+service+"/"+method.Name)
		}
	}
	return methods
}

// call returns the status of a method on a stubbed server.
func (s *server) call(conn *grpc.ClientConn, c caller, method string) *status.Status {
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	if c.token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.token)
	}
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method)
	if err == nil {
		if err = stream.SendMsg(&emptypb.Empty{}); err == nil || errors.Is(err, io.EOF) {
			err = stream.RecvMsg(&emptypb.Empty{})
		}
	}
	return status.Convert(err)
}

// post returns the status and body of a route; the status is 0 if TLS fails.
func (s *server) post(c caller, path string, headers ...string) (int, string) {
	scheme := "http://"
	if c.tls != nil {
		scheme = "https://"
	}
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, scheme+s.web+path, nil)
	must(s.t, err)
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Set(name, value)
		}
	}
	response, err := (&http.Transport{TLSClientConfig: c.tls, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(s.t, err)
	return response.StatusCode, string(body)
}
