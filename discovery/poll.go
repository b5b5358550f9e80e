package discovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const restPrefix = "/v3/discovery:"

var restTypes = map[string]Type{
	"clusters":          Cluster,
	"endpoints":         Endpoint,
	"extension_configs": Extension,
	"listeners":         Listener,
	"routes":            Route,
	"runtime":           Runtime,
	"scoped-routes":     ScopedRoute,
	"secrets":           Secret,
}

var httpStatuses = map[codes.Code]int{
	codes.InvalidArgument:   http.StatusBadRequest,
	codes.Unauthenticated:   http.StatusUnauthorized,
	codes.PermissionDenied:  http.StatusForbidden,
	codes.NotFound:          http.StatusNotFound,
	codes.ResourceExhausted: http.StatusRequestEntityTooLarge,
	codes.Unavailable:       http.StatusServiceUnavailable,
}

// ServeHTTP answers REST polls, such as a POST to /v3/discovery:clusters, and
// says 304 if the proxy has the current version. Polls are not ordered.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t, ok := restTypes[strings.TrimPrefix(r.URL.Path, restPrefix)]
	switch {
	case !ok:
		http.NotFound(w, r)
		return
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "xDS is polled with POST", http.StatusMethodNotAllowed)
		return
	}
	text, err := s.pollJSON(w, r, t)
	switch {
	case err != nil:
		problem := status.Convert(err)
		http.Error(w, problem.Message(), cmp.Or(httpStatuses[problem.Code()], http.StatusInternalServerError))
	case text == nil:
		w.WriteHeader(http.StatusNotModified)
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(text) // the client is gone, and will poll again
	}
}

// pollJSON returns nil if nothing has changed.
func (s *Server) pollJSON(w http.ResponseWriter, r *http.Request, t Type) ([]byte, error) {
	limit := s.config.Limits.RequestBytes
	text, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(limit)))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = tooManyBytes(limit)
		s.observeLimit(nil, err)
		return nil, err
	}
	req := &discoveryv3.DiscoveryRequest{}
	if err == nil {
		err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(text, req)
	}
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "malformed request: %v", err)
	}

	b, err := s.poll(r.Context(), t, req, r.RemoteAddr)
	if err != nil || b.versionText == req.GetVersionInfo() {
		return nil, err
	}
	resp, err := b.decode()
	if err != nil {
		return nil, err
	}
	return protojson.MarshalOptions{UseProtoNames: true}.Marshal(resp)
}

// fetchHandler serves a unary Fetch method, which is a poll over gRPC.
func (s *Server) fetchHandler(info *grpc.UnaryServerInfo, typeURL string) grpc.MethodHandler {
	t, _ := TypeOf(typeURL)
	fetch := func(ctx context.Context, v any) (any, error) {
		req, _ := v.(*discoveryv3.DiscoveryRequest)
		b, err := s.poll(ctx, t, req, peerAddress(ctx))
		if err != nil {
			return nil, err
		}
		return b.decode()
	}
	return func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		req := &discoveryv3.DiscoveryRequest{}
		if err := decode(req); err != nil {
			return nil, err
		}
		if intercept == nil {
			return fetch(ctx, req)
		}
		return intercept(ctx, req, info, fetch)
	}
}

// poll returns all that the caller's view has for req.
func (s *Server) poll(ctx context.Context, t Type, req *discoveryv3.DiscoveryRequest, address string) (_ *body, err error) {
	defer containPoll(&err)
	if url := req.GetTypeUrl(); url != "" && url != t.URL() {
		return nil, wrongType(t.URL())
	}
	if limit := s.config.Limits.Names; len(req.GetResourceNames()) > limit {
		err = tooManyNames(limit)
		s.observeLimit(nil, err)
		return nil, err
	}
	node, err := proto.Marshal(req.GetNode())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "malformed node: %v", err)
	}
	p, err := s.newProxy(node, s.identify(ctx), address)
	if err != nil {
		return nil, err
	}
	s.observe(Event{Kind: Connected, Proxy: p})
	defer func() { s.observe(Event{Kind: Disconnected, Proxy: p, Err: err}) }()
	defer containPoll(&err) // again, so that the event tells of a panic

	view, err := s.selectView(p)
	if err != nil {
		return nil, err
	}
	p.view.Store(view)
	snapshot, ready := view.Snapshot()
	if !ready {
		return nil, status.Error(codes.Unavailable, "the config has not loaded yet")
	}
	list := slices.Clone(req.GetResourceNames())
	for i, name := range list {
		list[i] = canonicalName(name)
	}
	sub := listed(t, newNames(list...), false)
	switch t {
	case Runtime:
		snapshot = s.shared.withEmptyLayers(snapshot, sub)
	case Extension:
		snapshot = s.shared.withDefaultFilters(snapshot, sub)
	}
	picked := sub.pick(s.shared.cache, snapshot.sets[t])
	return s.shared.body(contents{typ: t, version: picked.digest(), resources: picked}), nil
}

// containPoll, when deferred, turns a panic into the poll's error.
func containPoll(err *error) {
	if v := recover(); v != nil {
		*err = panicked(v)
	}
}

func (b *body) decode() (*discoveryv3.DiscoveryResponse, error) {
	resp := &discoveryv3.DiscoveryResponse{}
	if err := proto.Unmarshal(b.chunks.Materialize(), resp); err != nil {
		return nil, fmt.Errorf("decoding a response: %w", err)
	}
	return resp, nil
}
