package check

import (
	"fmt"
	"math"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/anypb"
)

func (at site) checkRoutes(c *routev3.RouteConfiguration) {
	at.checkHeaderEdits(c)
	at.checkFilterOverrides(c.GetTypedPerFilterConfig())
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
			if size := len(inline(route.GetDirectResponse().GetBody())); size > maxBody {
				at.refuse(fmt.Sprintf("virtual_hosts[%d].routes[%d].direct_response.body", i, j),
					fmt.Sprintf("the body has %d bytes, and the limit is %d", size, maxBody), "raise max_direct_response_body_size_bytes")
			}
		}
	}
}

// headerEditor is a route, a virtual host or a route configuration.
type headerEditor interface {
	GetRequestHeadersToAdd() []*corev3.HeaderValueOption
	GetResponseHeadersToAdd() []*corev3.HeaderValueOption
	GetRequestHeadersToRemove() []string
	GetResponseHeadersToRemove() []string
}

func (at site) checkHeaderEdits(e headerEditor) {
	check := func(name, path string, index int) {
		if strings.HasPrefix(name, ":") || strings.EqualFold(name, "host") {
			at.refuse(fmt.Sprintf(path, index), fmt.Sprintf("the header %q cannot be added or removed", name),
				"a route has host_rewrite_literal and prefix_rewrite for this")
		}
	}
	for i, h := range e.GetRequestHeadersToAdd() {
		check(h.GetHeader().GetKey(), "request_headers_to_add[%d].header.key", i)
		at.checkFormat(h.GetHeader().GetValue(), fmt.Sprintf("request_headers_to_add[%d].header.value", i))
	}
	for i, h := range e.GetResponseHeadersToAdd() {
		check(h.GetHeader().GetKey(), "response_headers_to_add[%d].header.key", i)
		at.checkFormat(h.GetHeader().GetValue(), fmt.Sprintf("response_headers_to_add[%d].header.value", i))
	}
	for i, name := range e.GetRequestHeadersToRemove() {
		check(name, "request_headers_to_remove[%d]", i)
	}
	for i, name := range e.GetResponseHeadersToRemove() {
		check(name, "response_headers_to_remove[%d]", i)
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

func (at site) checkFilterOverrides(overrides map[string]*anypb.Any) {
	for name, override := range overrides {
		if want, ok := overrideTypes[strings.TrimPrefix(string(override.MessageName()), filterPackage+"http.")]; ok {
			at.warnf(fmt.Sprintf("typed_per_filter_config[%q].%s", name, typeKey), "a route or virtual host takes %s, not %s", want, override.MessageName().Name())
		}
	}
}

func (at site) checkRouteAction(a *routev3.RouteAction) {
	if a.GetPrefixRewrite() != "" && a.GetRegexRewrite() != nil {
		at.errorf("regex_rewrite", "prefix_rewrite and regex_rewrite cannot both be set")
	}
	backOff := a.GetRetryPolicy().GetRetryBackOff()
	if limit := backOff.GetMaxInterval(); limit != nil && limit.AsDuration().Milliseconds() < backOff.GetBaseInterval().AsDuration().Milliseconds() {
		at.errorf("retry_policy.retry_back_off.max_interval", "max_interval must not be less than base_interval")
	}

	split := a.GetWeightedClusters()
	var total uint64
	for i, c := range split.GetClusters() {
		total += uint64(c.GetWeight().GetValue())
		if path := fmt.Sprintf("weighted_clusters.clusters[%d]", i); c.GetWeight() == nil {
			at.errorf(path, "a weighted cluster needs a weight")
			return
		} else if c.GetName() == "" && c.GetClusterHeader() == "" {
			at.errorf(path, "a weighted cluster needs a name or a cluster_header")
		}
	}
	if len(split.GetClusters()) > 0 && (total == 0 || total > math.MaxUint32) {
		at.errorf("weighted_clusters", "the weights must add up to between 1 and %d", uint32(math.MaxUint32))
	}
}
