package routing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// Envoy's own filters, of any layer, by what they can do to a request's way. Any other
// filter is taken to be able to change it.
var (
	// inertFilters neither answer a request nor have its route picked again.
	inertFilters = []string{
		"router", "on_demand", "alternate_protocols_cache", "aws_request_signing", "bandwidth_limit", "bandwidth_share",
		"compressor", "decompressor", "dynamic_forward_proxy", "sni_dynamic_forward_proxy", "file_system_buffer", "grpc_stats",
		"grpc_web", "gzip", "header_mutation", "original_src", "set_metadata", "sse_to_metadata", "stateful_session", "tap",
		"mongo_proxy", "mysql_proxy", "postgres_proxy", "zookeeper_proxy",
	}
	// answeringFilters may answer or refuse a request. They leave the route alone, unless
	// their config says clear_route_cache.
	answeringFilters = []string{
		"adaptive_concurrency", "admission_control", "api_key_auth", "basic_auth", "body_size_limit", "buffer", "cache", "cache_v2",
		"cdn_loop", "connection_limit", "cors", "credential_injector", "csrf", "ext_authz", "fault", "file_server", "gcp_authn",
		"health_check", "jwt_authn", "local_ratelimit", "oauth2", "rate_limit_quota", "ratelimit", "rbac",
	}
)

// builtInName returns the likes of "router" for the config of one of Envoy's own filters, or else "".
func builtInName(typed *anypb.Any) string {
	rest, ok := strings.CutPrefix(config.TypeName(typed), "envoy.extensions.filters.")
	if parts := strings.Split(rest, "."); ok && len(parts) > 2 {
		return parts[1]
	}
	return ""
}

// A filter is a listener, network or HTTP filter.
type filter interface {
	GetName() string
	GetTypedConfig() *anypb.Any
	GetConfigDiscovery() *corev3.ExtensionConfigSource
}

// configOf returns a filter's config, which may come by ECDS, or nil if that is not at hand.
func (t *tracer) configOf(f filter) *anypb.Any {
	source := f.GetConfigDiscovery()
	if source == nil {
		return f.GetTypedConfig()
	}
	if !servedHere(source.GetConfigSource()) {
		return nil
	}
	extension, _ := find[*corev3.TypedExtensionConfig](t, discovery.Extension, f.GetName())
	return cmp.Or(extension.GetTypedConfig(), source.GetDefaultConfig())
}

// servedHere reports whether a config source may be this server. A proxy that does
// not use ADS names it by a cluster, so only a file is sure to be something else.
func servedHere(source *corev3.ConfigSource) bool {
	return source.GetPathConfigSource() == nil && source.GetPath() == "" //nolint:staticcheck // Envoy still reads the deprecated field.
}

// pass adds a step for a filter that the request goes through, if the filter can change its way.
func (t *tracer) pass(w way, at place, name string, typed *anypb.Any) way {
	kind := builtInName(typed)
	if slices.Contains(inertFilters, kind) || slices.Contains(t.ignored, name) {
		return w
	}
	step := api.Step{Ref: at.ref("filter", name), Detail: "may refuse the request, or answer it"}
	if !slices.Contains(answeringFilters, kind) || clearsRouteCache(typed) {
		step.Detail, step.Doubt = "may send the request elsewhere", true
	}
	return w.then(step)
}

func clearsRouteCache(typed *anypb.Any) (clears bool) {
	if m := config.Unpack(typed); m != nil {
		_ = protorange.Range(m.ProtoReflect(), func(at protopath.Values) error { // it visits only fields that are set
			field := at.Index(-1).Step.FieldDescriptor()
			clears = clears || field != nil && field.Name() == "clear_route_cache"
			return nil
		})
	}
	return clears
}

// runChain takes the connection through the network filters of a chain.
func (t *tracer) runChain(w way, c chain, conn connection) {
	socket := config.TypeName(c.GetTransportSocket().GetTypedConfig())
	terminatesTLS := strings.HasSuffix(socket, ".DownstreamTlsContext") || strings.HasSuffix(socket, ".QuicDownstreamTransport")
	if terminatesTLS && !t.tls {
		t.end(w, api.Closed, "the filter chain expects TLS, and the client sends none")
		return
	}
	isPlain := socket == "" || strings.HasSuffix(socket, ".RawBuffer")
	clusterByName := ""
	for i, f := range c.GetFilters() {
		at, typed := c.at.field("filters[%d]", i), t.configOf(f)
		inside := at.field("typed_config")
		if f.GetConfigDiscovery() != nil {
			if _, extension := find[*corev3.TypedExtensionConfig](t, discovery.Extension, f.GetName()); extension.resource != nil {
				inside = extension.field("typed_config")
			}
		}
		switch m := config.Unpack(typed).(type) {
		case *hcmv3.HttpConnectionManager:
			switch {
			case t.tls && isPlain:
				t.end(w, api.Closed, "the client starts TLS, and the filter chain does not terminate it; if a load balancer does, give an http URL")
			case t.headers == nil:
				t.end(w, api.Unknown, "the filter chain routes each HTTP request; give an http or https URL")
			default:
				t.serveHTTP(w, manager{m, inside, conn})
			}
			return
		case *tcpv3.TcpProxy:
			t.proxyTCP(w.then(api.Step{Ref: at.ref("filter", f.GetName()), Detail: "TCP proxy"}), m, clusterByName)
			return
		}
		switch kind := builtInName(typed); {
		case kind == "sni_cluster":
			if clusterByName = conn.serverName; terminatesTLS {
				clusterByName = t.serverName
			}
		case kind == "direct_response" || kind == "echo":
			t.end(w.then(api.Step{Ref: at.ref("filter", f.GetName())}), api.Answered, "the filter answers the connection")
			return
		case i == len(c.GetFilters())-1:
			t.end(w.then(api.Step{Ref: at.ref("filter", f.GetName())}), api.Unknown, "the filter routes by rules of its own")
			return
		default:
			w = t.pass(w, at, f.GetName(), typed)
		}
	}
	t.end(w, api.Closed, "there is no filter to take the connection, so Envoy closes it")
}

// proxyTCP takes a connection to the cluster that an earlier filter has named, or else to the proxy's own.
func (t *tracer) proxyTCP(w way, proxy *tcpv3.TcpProxy, named string) {
	if proxy.GetTunnelingConfig() != nil {
		t.note("The connection is tunnelled over HTTP to %s.", proxy.GetTunnelingConfig().GetHostname())
	}
	if name := cmp.Or(named, proxy.GetCluster()); name != "" {
		t.forward(w, name, subsetOf(proxy.GetMetadataMatch()))
		return
	}
	clusters := proxy.GetWeightedClusters().GetClusters()
	weights := make([]uint64, len(clusters))
	for i, c := range clusters {
		weights[i] = uint64(c.GetWeight())
	}
	for i, w := range t.split(w, weights) {
		t.forward(w, clusters[i].GetName(), subsetOf(proxy.GetMetadataMatch(), clusters[i].GetMetadataMatch()))
	}
}

// isOn reports whether an HTTP filter runs for a route. The overrides are the
// typed_per_filter_config of the route and of what encloses it, innermost first.
func isOn(f *hcmv3.HttpFilter, overrides []map[string]*anypb.Any) bool {
	for _, byName := range overrides {
		if override := byName[f.GetName()]; override != nil {
			return !disables(override)
		}
	}
	return !f.GetDisabled()
}

// disables reports whether a route's settings for a filter turn it off. That is said by
// a [routev3.FilterConfig], or by a filter's own type for routes, such as LuaPerRoute.
func disables(override *anypb.Any) bool {
	settings := config.Unpack(override)
	if wrapper, ok := settings.(*routev3.FilterConfig); ok && !wrapper.GetDisabled() {
		settings = config.Unpack(wrapper.GetConfig())
	}
	m, ok := settings.(interface{ GetDisabled() bool })
	return ok && m.GetDisabled()
}

// doubt adds a step for a field that holds extensions which can change a request's way.
func (t *tracer) doubt(w way, at place, field string, extensions ...*corev3.TypedExtensionConfig) way {
	for _, e := range extensions {
		if e != nil && !slices.Contains(t.ignored, e.GetName()) {
			detail := fmt.Sprintf("is in %s, and may send the request elsewhere", field)
			w = w.then(api.Step{Ref: at.field("%s", field).ref("filter", e.GetName()), Detail: detail, Doubt: true})
		}
	}
	return w
}
