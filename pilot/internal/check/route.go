package check

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	templatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/match/uri_template/v3"
	rewritev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/rewrite/uri_template/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// checkRoutes may be given only the outlines of the hosts; see [Rules.Outline].
func (at site) checkRoutes(c *routev3.RouteConfiguration) {
	at.checkRouteLevel(c)
	plugins := map[string]bool{"": true}
	for _, plugin := range c.GetClusterSpecifierPlugins() {
		plugins[plugin.GetExtension().GetName()] = true
	}
	maxBody := 4096
	if limit := c.GetMaxDirectResponseBodySizeBytes(); limit != nil {
		maxBody = int(limit.GetValue())
	}
	owners := map[string]string{}
	for i, host := range c.GetVirtualHosts() {
		for j, domain := range host.GetDomains() {
			if owner, taken := owners[strings.ToLower(domain)]; taken {
				at.errorf(fmt.Sprintf("virtual_hosts[%d].domains[%d]", i, j), "duplicate domain %q: virtual host %q has it already", domain, owner)
			}
			owners[strings.ToLower(domain)] = host.GetName()
		}
		for j, route := range host.GetRoutes() {
			if name := route.GetRoute().GetClusterSpecifierPlugin(); !plugins[name] {
				at.errorf(fmt.Sprintf("virtual_hosts[%d].routes[%d].route.cluster_specifier_plugin", i, j), "%q is not among the cluster_specifier_plugins", name)
			}
			if size := len(inline(route.GetDirectResponse().GetBody())); size > maxBody {
				at.refuse(fmt.Sprintf("virtual_hosts[%d].routes[%d].direct_response.body", i, j),
					fmt.Sprintf("the body has %d bytes, and the limit is %d", size, maxBody), "raise max_direct_response_body_size_bytes")
			}
		}
	}
}

// Outline keeps what checkRoutes reads of a host. Routes keep their indexes.
func (Rules) Outline(h *routev3.VirtualHost) *routev3.VirtualHost {
	outline := &routev3.VirtualHost{Name: h.GetName(), Domains: h.GetDomains()}
	for i, route := range h.GetRoutes() {
		if route.GetRoute().GetClusterSpecifierPlugin() == "" && route.GetDirectResponse().GetBody() == nil {
			continue
		}
		for len(outline.GetRoutes()) < i {
			outline.Routes = append(outline.Routes, new(routev3.Route))
		}
		outline.Routes = append(outline.Routes, &routev3.Route{Action: route.GetAction()})
	}
	return outline
}

func (at site) checkVirtualHost(h *routev3.VirtualHost) {
	at.checkRouteLevel(h)
	at.notBoth("matcher", h.GetMatcher() != nil, "routes", len(h.GetRoutes()) > 0)
	for i, c := range h.GetVirtualClusters() {
		if len(c.GetHeaders()) == 0 {
			at.errorf(fmt.Sprintf("virtual_clusters[%d]", i), "a virtual cluster needs headers to match")
		}
	}
}

func (at site) checkRoute(r *routev3.Route) {
	at.checkRouteLevel(r)
	match := r.GetMatch().GetPathMatchPolicy()
	if match != nil && r.GetRoute().GetPrefixRewrite() != "" {
		at.refuse("route.prefix_rewrite", "prefix_rewrite does not work with a path_match_policy", "use path_rewrite_policy or regex_rewrite")
	}
	rewrite, ok := unpack(r.GetRoute().GetPathRewritePolicy().GetTypedConfig()).(*rewritev3.UriTemplateRewriteConfig)
	if !ok {
		return
	}
	if match == nil {
		at.errorf("route.path_rewrite_policy", "a rewrite by URI template needs a match by URI template, in path_match_policy")
	} else if template, ok := unpack(match.GetTypedConfig()).(*templatev3.UriTemplateMatchConfig); ok {
		for _, variable := range templateVariable.FindAllStringSubmatch(rewrite.GetPathTemplateRewrite(), -1) {
			if !strings.Contains(template.GetPathTemplate(), "{"+variable[1]+"}") && !strings.Contains(template.GetPathTemplate(), "{"+variable[1]+"=") {
				at.errorf("route.path_rewrite_policy.typed_config.path_template_rewrite", "the route's path_template has no variable %q", variable[1])
			}
		}
	}
}

var templateVariable = regexp.MustCompile(`\{(\w+)\}`)

// routeLevel is a route configuration, a virtual host, a route or a weighted cluster.
type routeLevel interface {
	GetRequestHeadersToAdd() []*corev3.HeaderValueOption
	GetResponseHeadersToAdd() []*corev3.HeaderValueOption
	GetRequestHeadersToRemove() []string
	GetResponseHeadersToRemove() []string
	GetTypedPerFilterConfig() map[string]*anypb.Any
}

func (at site) checkRouteLevel(l routeLevel) {
	const hint = "a route has host_rewrite_literal and prefix_rewrite for this"
	at.checkHeadersAdded(l.GetRequestHeadersToAdd(), "request_headers_to_add", hint)
	at.checkHeadersAdded(l.GetResponseHeadersToAdd(), "response_headers_to_add", hint)
	for i, name := range l.GetRequestHeadersToRemove() {
		at.checkHeaderName(name, fmt.Sprintf("request_headers_to_remove[%d]", i), hint)
	}
	for i, name := range l.GetResponseHeadersToRemove() {
		at.checkHeaderName(name, fmt.Sprintf("response_headers_to_remove[%d]", i), hint)
	}
	for name, override := range l.GetTypedPerFilterConfig() {
		at.checkOverride(override, fmt.Sprintf("typed_per_filter_config[%q]", name))
	}
}

func (at site) checkHeadersAdded(headers []*corev3.HeaderValueOption, field, hint string) {
	for i, h := range headers {
		path := fmt.Sprintf("%s[%d]", field, i)
		at.checkHeaderName(h.GetHeader().GetKey(), path+".header.key", hint)
		at.checkFormat(h.GetHeader().GetValue(), path+".header.value")
		//nolint:staticcheck // Envoy still reads the deprecated field.
		if h.GetAppend() != nil && h.GetAppendAction() != corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD {
			at.refuse(path+".append", "append and append_action cannot both be set", "keep append_action")
		}
	}
}

func (at site) checkHeaderName(name, path, hint string) {
	if strings.HasPrefix(name, ":") || strings.EqualFold(name, "host") {
		at.refuse(path, fmt.Sprintf("the header %q cannot be added or removed", name), hint)
	}
}

// overrideTypes gives the type that a route takes for a filter, where that is
// not the type of the filter's own config.
var overrideTypes = map[string]string{
	"buffer.v3.Buffer":               "BufferPerRoute",
	"compressor.v3.Compressor":       "CompressorPerRoute",
	"cors.v3.Cors":                   "CorsPolicy",
	"ext_authz.v3.ExtAuthz":          "ExtAuthzPerRoute",
	"ext_proc.v3.ExternalProcessor":  "ExtProcPerRoute",
	"jwt_authn.v3.JwtAuthentication": "PerRouteConfig",
	"lua.v3.Lua":                     "LuaPerRoute",
	"ratelimit.v3.RateLimit":         "RateLimitPerRoute",
	"rbac.v3.RBAC":                   "RBACPerRoute",
}

func (at site) checkOverride(override *anypb.Any, path string) {
	name := strings.TrimPrefix(string(override.MessageName()), filterPackage+"http.")
	if want, ok := overrideTypes[name]; ok {
		severity := config.Error
		if len(override.GetValue()) == 0 {
			severity = config.Warning // Envoy does not unpack a config that sets nothing
		}
		at.Report(severity, path+"."+typeKey, fmt.Sprintf("a route or virtual host takes %s, not %s", want, override.MessageName().Name()), "")
	} else if name == "" {
		at.refuse(path, `a filter's settings for a route need an "@type"`, "to turn the filter off, use envoy.config.route.v3.FilterConfig with disabled: true")
	} else if limit := new(ratelimitv3.LocalRateLimit); override.UnmarshalTo(limit) == nil && limit.GetTokenBucket() == nil {
		at.errorf(path, "a route's local rate limit needs a token_bucket")
	}
}

func (at site) checkMirror(m *routev3.RouteAction_RequestMirrorPolicy) {
	if (m.GetCluster() == "") == (m.GetClusterHeader() == "") {
		at.errorf("", "a mirror needs either a cluster or a cluster_header")
	}
}

func (at site) checkRouteAction(a *routev3.RouteAction) {
	at.notBoth("regex_rewrite", a.GetRegexRewrite() != nil, "prefix_rewrite", a.GetPrefixRewrite() != "")
	rewrites := a.GetPrefixRewrite() != "" || a.GetRegexRewrite() != nil
	at.notBoth("path_rewrite_policy", a.GetPathRewritePolicy() != nil, "another rewrite", rewrites)
	at.notBoth("path_rewrite", a.GetPathRewrite() != "", "another rewrite", rewrites || a.GetPathRewritePolicy() != nil)
	checkUpgradesDiffer(at, a.GetUpgradeConfigs())
	for i, upgrade := range a.GetUpgradeConfigs() {
		if upgrade.GetConnectConfig() != nil && !strings.HasPrefix(strings.ToUpper(upgrade.GetUpgradeType()), "CONNECT") {
			at.errorf(fmt.Sprintf("upgrade_configs[%d].connect_config", i), "connect_config is only for the upgrade types CONNECT and CONNECT-UDP")
		}
	}

	split := a.GetWeightedClusters()
	var total uint64
	for i, c := range split.GetClusters() {
		total += uint64(c.GetWeight().GetValue())
		if path := fmt.Sprintf("weighted_clusters.clusters[%d]", i); c.GetWeight() == nil {
			at.errorf(path, "a weighted cluster needs a weight")
			return
		} else if (c.GetName() == "") == (c.GetClusterHeader() == "") {
			at.errorf(path, "a weighted cluster needs a name or a cluster_header, and not both")
		}
	}
	if len(split.GetClusters()) > 0 && (total == 0 || total > math.MaxUint32) {
		at.errorf("weighted_clusters", "the weights must add up to between 1 and %d", uint32(math.MaxUint32))
	}
}
