package discovery

import (
	"cmp"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A Reference is a place where one resource names another.
type Reference struct {
	Key Key
	// Path leads to the naming field, as in
	// "filter_chains[0].filters[0].typed_config.cluster".
	Path string
	// Optional is set where a proxy can work though the server lacks the
	// resource: there is a default, or it may come from somewhere else.
	Optional bool
}

// References lists what m names, also inside an Any or a TypedStruct, sorted by
// path. It leaves out what a proxy is told to fetch from another config source.
func References(m proto.Message) []Reference {
	var refs []Reference
	walk(proto.Clone(m), func(f field) {
		for ref, at := range f.references {
			ref.Path = f.path(at)
			refs = append(refs, ref)
		}
	})
	slices.SortFunc(refs, func(a, b Reference) int { return strings.Compare(a.Path, b.Path) })
	return refs
}

// A naming describes a field that holds the name of a resource.
type naming struct {
	target   Type
	source   protoreflect.Name // the sibling field that says who serves it, if any
	optional bool
}

const (
	networkFilters = "envoy.extensions.filters.network."
	hcmPackage     = networkFilters + "http_connection_manager.v3."
	redisRoute     = networkFilters + "redis_proxy.v3.RedisProxy.PrefixRoutes.Route."
	routerPlugins  = "envoy.extensions.router."
	udpProxy       = "envoy.extensions.filters.udp.udp_proxy.v3."
)

var (
	aCluster          = naming{target: Cluster}
	anOptionalCluster = naming{target: Cluster, optional: true}
	anExtension       = naming{target: Extension, source: "config_discovery"}
)

// namings lists the fields that name a resource. It identifies them by their full proto
// names, so that this package need not import the extensions.
var namings = map[protoreflect.FullName]naming{
	"envoy.config.route.v3.RouteAction.cluster":                     aCluster,
	"envoy.config.route.v3.RouteAction.RequestMirrorPolicy.cluster": aCluster,
	"envoy.config.route.v3.WeightedCluster.ClusterWeight.name":      aCluster,
	"envoy.config.core.v3.GrpcService.EnvoyGrpc.cluster_name":       aCluster,
	"envoy.config.core.v3.HttpUri.cluster":                          aCluster,
	"envoy.config.trace.v3.DatadogConfig.collector_cluster":         aCluster,
	"envoy.config.trace.v3.ZipkinConfig.collector_cluster":          aCluster,

	"envoy.extensions.access_loggers.fluentd.v3.FluentdAccessLogConfig.cluster":         aCluster,
	"envoy.extensions.clusters.aggregate.v3.ClusterConfig.clusters":                     aCluster,
	"envoy.extensions.clusters.composite.v3.ClusterConfig.ClusterEntry.name":            aCluster,
	"envoy.extensions.clusters.mcp_multicluster.v3.ClusterConfig.McpCluster.cluster":    aCluster,
	"envoy.extensions.filters.http.cache_v2.v3.CacheV2Config.override_upstream_cluster": aCluster,
	"envoy.extensions.filters.http.mcp_router.v3.McpRouter.McpCluster.cluster":          aCluster,
	"envoy.extensions.filters.http.gcp_authn.v3.GcpAuthnFilterConfig.cluster":           aCluster,
	"envoy.extensions.tracers.fluentd.v3.FluentdConfig.cluster":                         aCluster,

	routerPlugins + "cluster_specifier.golang.v3alpha.Config.default_cluster":         anOptionalCluster,
	routerPlugins + "cluster_specifiers.lua.v3.LuaConfig.default_cluster":             anOptionalCluster,
	routerPlugins + "cluster_specifiers.matcher.v3.ClusterAction.cluster":             aCluster,
	routerPlugins + "cluster_specifiers.priority_group.v3.ClusterWeight.cluster_name": aCluster,

	networkFilters + "client_ssl_auth.v3.ClientSSLAuth.auth_api_cluster":        aCluster,
	networkFilters + "dubbo_proxy.v3.RouteAction.cluster":                       aCluster,
	networkFilters + "generic_proxy.action.v3.RouteAction.cluster":              aCluster,
	networkFilters + "rocketmq_proxy.v3.RouteAction.cluster":                    aCluster,
	networkFilters + "sip_proxy.v3alpha.RouteAction.cluster":                    aCluster,
	networkFilters + "tcp_proxy.v3.TcpProxy.cluster":                            aCluster,
	networkFilters + "tcp_proxy.v3.TcpProxy.WeightedCluster.ClusterWeight.name": aCluster,
	networkFilters + "thrift_proxy.v3.RouteAction.cluster":                      aCluster,
	networkFilters + "thrift_proxy.v3.RouteAction.RequestMirrorPolicy.cluster":  aCluster,
	networkFilters + "thrift_proxy.v3.WeightedCluster.ClusterWeight.name":       aCluster,

	redisRoute + "cluster":                     aCluster,
	redisRoute + "ReadCommandPolicy.cluster":   aCluster,
	redisRoute + "RequestMirrorPolicy.cluster": aCluster,

	udpProxy + "Route.cluster":                     aCluster,
	udpProxy + "UdpProxyConfig.cluster":            aCluster,
	udpProxy + "UdpProxyConfig.SessionFilter.name": anExtension,

	hcmPackage + "Rds.route_config_name": {target: Route, source: "config_source"},
	hcmPackage + "HttpFilter.name":       anExtension,

	"envoy.config.cluster.v3.Filter.name":                           anExtension,
	"envoy.config.listener.v3.Filter.name":                          anExtension,
	"envoy.config.listener.v3.ListenerFilter.name":                  anExtension,
	"envoy.extensions.filters.http.composite.v3.DynamicConfig.name": anExtension,

	"envoy.extensions.transport_sockets.tls.v3.SdsSecretConfig.name": {target: Secret, source: "sds_config"},

	// The config source of a scope's routes is in the listener, so they may come from
	// elsewhere.
	"envoy.config.route.v3.ScopedRouteConfiguration.route_configuration_name": {target: Route, optional: true},
}

// references yields what f names, each with the last step of its path.
func (f field) references(yield func(Reference, step) bool) {
	if f.inSource {
		return
	}
	here := step{name: f.desc.Name()}
	if f.desc.FullName() == "envoy.config.cluster.v3.Cluster.eds_cluster_config" {
		c, _ := f.owner.Interface().(*clusterv3.Cluster)
		if eds := c.GetEdsClusterConfig(); c.GetType() == clusterv3.Cluster_EDS && servedHere(eds.GetEdsConfig()) {
			yield(Reference{Key: Key{Endpoint, canonicalName(cmp.Or(eds.GetServiceName(), c.GetName()))}}, here)
		}
		return
	}

	n, _, ok := f.naming()
	if !ok {
		return
	}
	to := func(name protoreflect.Value) Reference {
		return Reference{Key: Key{n.target, canonicalName(name.String())}, Optional: n.optional || n.target == Cluster && f.unvalidated}
	}
	value := f.owner.Get(f.desc)
	if !f.desc.IsList() {
		yield(to(value), here)
		return
	}
	for i := range value.List().Len() {
		if !yield(to(value.List().Get(i)), step{here.name, i}) {
			return
		}
	}
}

// naming reports whether f names something that is served here, and returns
// the config source that says so, if the field has one.
func (f field) naming() (n naming, source *corev3.ConfigSource, ok bool) {
	if n, ok = namings[f.desc.FullName()]; !ok || n.source == "" {
		return n, nil, ok
	}
	switch sibling := f.sibling(n.source).(type) {
	case *corev3.ExtensionConfigSource:
		source, n.optional = sibling.GetConfigSource(), sibling.GetDefaultConfig() != nil
	case *corev3.ConfigSource:
		source = sibling
	}
	return n, source, servedHere(source)
}

// sibling returns the message in another field of f's owner.
func (f field) sibling(name protoreflect.Name) proto.Message {
	return f.owner.Get(f.owner.Descriptor().Fields().ByName(name)).Message().Interface()
}

// fetch returns the subscription that f makes Envoy share, if any.
func (f field) fetch() (_ fetch, ok bool) {
	spell := func(m proto.Message) []byte {
		spelling, _ := deterministic.Marshal(m) // a failure shows when the resource is encoded
		return spelling
	}
	if f.desc.FullName() == hcmPackage+"ScopedRoutes.scoped_rds" {
		scopes, _ := f.owner.Interface().(*hcmv3.ScopedRoutes)
		return fetch{allScopes, digestOf(spell(scopes.GetScopedRds()), spell(scopes.GetRdsConfigSource()))}, true
	}
	n, source, ok := f.naming()
	if !ok || source == nil || f.inSource {
		return fetch{}, false
	}
	return fetch{Key{n.target, canonicalName(f.owner.Get(f.desc).String())}, digestOf(spell(source))}, true
}

// awaited returns the collection that f makes Envoy wait for, if any.
func (f field) awaited() string {
	switch f.desc.FullName() {
	case "envoy.config.route.v3.RouteConfiguration.vhds":
		return f.owner.Get(typeInfos[Route].nameField).String() + "/"
	case "envoy.config.endpoint.v3.LedsClusterLocalityConfig.leds_collection_name":
		return canonicalName(f.owner.Get(f.desc).String())
	}
	return ""
}

func servedHere(source *corev3.ConfigSource) bool {
	return source.GetAds() != nil || source.GetSelf() != nil
}
