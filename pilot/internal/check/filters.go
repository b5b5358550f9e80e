package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

const (
	filterPackage = "envoy.extensions.filters."
	routerType    = filterPackage + "http.router.v3.Router"
	codecType     = filterPackage + "http.upstream_codec.v3.UpstreamCodec"
	addRouter     = "end the list with envoy.filters.http.router"
	foundByType   = `Envoy finds an extension by its "@type", not by its name`
)

// An extension is any message that plugs code into Envoy: a filter, a transport
// socket, an access log, and so on.
type extension interface {
	proto.Message
	GetTypedConfig() *anypb.Any
}

// discovered is a filter of any sort, whose config may come by ECDS.
type discovered interface {
	GetConfigDiscovery() *corev3.ExtensionConfigSource
}

// filter is a listener, network or HTTP filter.
type filter interface {
	extension
	discovered
	GetName() string
}

// checkExtension checks that Envoy can tell which extension is meant.
func (at site) checkExtension(e extension) {
	if optional, ok := e.(interface{ GetIsOptional() bool }); e.GetTypedConfig().GetTypeUrl() != "" || ok && optional.GetIsOptional() {
		return
	}
	switch sort := e.ProtoReflect().Descriptor().Name(); sort {
	case "OverloadAction", "PrivateKeyProvider", "MetadataCredentialsFromPlugin", "DubboFilter", "SipFilter":
		return // Envoy does find these by name
	case "TransportSocket", "AccessLog", "Http", "RetryHostPredicate", "RetryPriority", "CustomHealthCheck":
		if e.GetTypedConfig() == nil && !at.InGRPCListener() {
			at.refuse("", "this extension needs a typed_config", foundByType)
		}
	}
	// In these fields Envoy goes by the name, or skips what it does not find.
	lenient := []string{"custom_validator_config", "upstream_config", "typed_extension_config", "extension"}
	if e.GetTypedConfig() != nil && !slices.ContainsFunc(lenient, at.InField) {
		at.refuse("typed_config", `typed_config needs an "@type", even if it sets nothing`, foundByType)
	}
}

// filterKind splits the type of one of Envoy's own filters, as in "http" and
// "router". Both are empty for any other type.
func filterKind(typeName string) (layer, name string) {
	rest, ok := strings.CutPrefix(typeName, filterPackage)
	if parts := strings.Split(rest, "."); ok && len(parts) > 2 && parts[0] != "common" {
		return parts[0], parts[1]
	}
	return "", ""
}

var perRouteType = regexp.MustCompile(`/envoy\.extensions\.filters\.http\..*(PerRoute|\.CorsPolicy)$`)

func (at site) checkFilter(f filter, path, layer string) {
	switch http, _ := f.(*hcmv3.HttpFilter); {
	case http.GetIsOptional():
	case f.GetTypedConfig() == nil && f.GetConfigDiscovery() == nil:
		at.refuse(path, fmt.Sprintf("the filter %q needs a typed_config", f.GetName()), foundByType)
	case len(f.GetTypedConfig().GetValue()) > 0 && perRouteType.MatchString(f.GetTypedConfig().GetTypeUrl()):
		at.refuse(path+".typed_config."+typeKey, "this type holds a route's settings for the filter, not the filter's own", "move it to typed_per_filter_config")
	default:
		at.checkLayer(typeName(f.GetTypedConfig()), layer, path+".typed_config."+typeKey)
	}
}

// checkLayer checks that a type is that of a filter for this list.
func (at site) checkLayer(typeName, layer, path string) {
	if actual, name := filterKind(typeName); actual != "" && actual != layer && (actual != "udp" || layer != "listener") {
		at.errorf(path, "%s belongs among the %s filters, not the %s filters", name, actual, layer)
	}
}

// The network filters that must end a chain, and those that cannot.
var (
	terminalFilters = []string{"http_connection_manager", "tcp_proxy", "redis_proxy", "thrift_proxy", "dubbo_proxy", "direct_response", "echo"}
	passingFilters  = []string{"rbac", "ext_authz", "ratelimit", "local_ratelimit", "connection_limit", "sni_cluster", "mongo_proxy", "postgres_proxy", "mysql_proxy"}
)

// checkOrder checks that a filter ends its list if, and only if, it is one that
// answers or forwards.
func (at site) checkOrder(typeName, layer string, last bool, path string) {
	switch actual, name := filterKind(typeName); {
	case actual != layer:
	case layer == "http" && name == "router" && !last:
		at.errorf(path, "the router must be the last HTTP filter")
	case layer == "http" && last && !strings.Contains(name, "router") && name != "dynamic_modules":
		at.refuse(path, "the router filter is missing: the last HTTP filter must answer or forward the request", addRouter)
	case layer == "network" && !last && slices.Contains(terminalFilters, name):
		at.errorf(path, "%s must be the last filter of its chain", name)
	case layer == "network" && last && slices.Contains(passingFilters, name):
		at.refuse(path, name+" cannot be the last filter of its chain", "end the chain with tcp_proxy or http_connection_manager")
	}
}

func (at site) checkNetworkFilters(filters []*listenerv3.Filter, chainPath string) {
	for i, f := range filters {
		path := fmt.Sprintf("%s.filters[%d]", chainPath, i)
		at.checkFilter(f, path, "network")
		at.checkOrder(typeName(f.GetTypedConfig()), "network", i == len(filters)-1, path)
	}
}

func (at site) checkHTTPFilters(filters []*hcmv3.HttpFilter, field string) {
	isRouter := func(f *hcmv3.HttpFilter) bool { return typeName(f.GetTypedConfig()) == routerType }
	for i, f := range filters {
		path, last := fmt.Sprintf("%s[%d]", field, i), i == len(filters)-1
		at.checkFilter(f, path, "http")
		// A router in the wrong place is one mistake, and gets one error.
		if !last || !slices.ContainsFunc(filters, isRouter) {
			at.checkOrder(typeName(f.GetTypedConfig()), "http", last, path)
		}
	}
}

func (at site) checkUpstreamFilters(filters []*hcmv3.HttpFilter, field string) {
	if last := len(filters) - 1; last >= 0 {
		if name := typeName(filters[last].GetTypedConfig()); name != codecType && strings.HasPrefix(name, filterPackage) {
			at.refuse(fmt.Sprintf("%s[%d]", field, last), "upstream HTTP filters must end with the codec", "end the list with envoy.filters.http.upstream_codec")
		}
	}
}

func (at site) checkFilterDiscovery(s *corev3.ExtensionConfigSource) {
	if s.GetApplyDefaultConfigWithoutWarming() && s.GetDefaultConfig() == nil {
		at.errorf("apply_default_config_without_warming", "apply_default_config_without_warming needs a default_config")
	}
	if name := typeName(s.GetDefaultConfig()); name != "" && !allowsType(s.GetTypeUrls(), name) {
		at.errorf("default_config."+typeKey, "the type of default_config is not among type_urls")
	}
}
