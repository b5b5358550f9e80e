package check

import (
	"fmt"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// defaultMaxBody is Envoy's limit on the body of a direct response.
const defaultMaxBody = 4096

// RoutesOf returns the route configuration that a virtual host named ROUTE_CONFIG/NAME belongs to.
// Its name is empty if the host's has no slash.
func RoutesOf(host string) discovery.Key {
	return discovery.Key{Type: discovery.Route, Name: host[:max(0, strings.LastIndexByte(host, '/'))]}
}

// Routes is what a route configuration allows the virtual hosts that join it.
type Routes struct {
	name    string
	origin  *config.Origin
	vhds    bool
	owners  map[string]int // of each domain, the index of its own virtual host
	plugins []string
	maxBody int
}

// NewRoutes sums up a route configuration.
func NewRoutes(r *discovery.Resource) *Routes {
	c, _ := decode(r).(*routev3.RouteConfiguration)
	routes := &Routes{name: c.GetName(), origin: config.OriginOf(r), vhds: c.GetVhds() != nil, owners: map[string]int{}, maxBody: defaultMaxBody}
	for i, host := range c.GetVirtualHosts() {
		for _, domain := range host.GetDomains() {
			routes.owners[strings.ToLower(domain)] = i
		}
	}
	for _, plugin := range c.GetClusterSpecifierPlugins() {
		routes.plugins = append(routes.plugins, plugin.GetExtension().GetName())
	}
	if limit := c.GetMaxDirectResponseBodySizeBytes(); limit != nil {
		routes.maxBody = int(limit.GetValue())
	}
	return routes
}

// A Host is what a virtual host asks of the route configuration that it joins.
type Host struct {
	origin  *config.Origin
	domains []string
	demands []demand
}

// A demand is a route that needs a plugin, or room for a body.
type demand struct {
	route, body int
	plugin      string
}

// NewHost sums up a virtual host.
func NewHost(r *discovery.Resource) *Host {
	h, _ := decode(r).(*routev3.VirtualHost)
	host := &Host{origin: config.OriginOf(r), domains: h.GetDomains()}
	for i, route := range h.GetRoutes() {
		d := demand{i, len(inline(route.GetDirectResponse().GetBody())), route.GetRoute().GetClusterSpecifierPlugin()}
		if d.body > 0 || d.plugin != "" {
			host.demands = append(host.demands, d)
		}
	}
	return host
}

// Domains returns the host's domains, which must not be modified.
func (h *Host) Domains() []string { return h.domains }

// Serves reports whether the host fits the name that gRPC clients dial for a listener.
func (h *Host) Serves(listener string) bool { return servesListener(h.domains, listener) }

// Refuses returns the first error, placed at the host, that keeps it from joining.
func (c *Routes) Refuses(h *Host) (config.Problem, bool) {
	refuse := func(path, message, hint string) (config.Problem, bool) {
		return h.origin.Place(config.Problem{Severity: config.Error, Path: path, Message: message, Suggestion: hint}), true
	}
	for i, domain := range h.domains {
		// Under VHDS the route configuration's own domains are claims.
		if owner, taken := c.owners[strings.ToLower(domain)]; taken && !c.vhds {
			at := c.origin.Errorf(fmt.Sprintf("virtual_hosts[%d]", owner), "").Position
			at.Column = 0
			return refuse(fmt.Sprintf("domains[%d]", i), fmt.Sprintf("the domain %q is taken by route %q itself (%s)", domain, c.name, at), "remove it from one of them")
		}
	}
	for _, d := range h.demands {
		if d.plugin != "" && !slices.Contains(c.plugins, d.plugin) {
			return refuse(fmt.Sprintf("routes[%d].route.cluster_specifier_plugin", d.route),
				fmt.Sprintf("%q is not among the cluster_specifier_plugins of route %q (%s)", d.plugin, c.name, c.origin), "")
		}
		if d.body > c.maxBody {
			return refuse(fmt.Sprintf("routes[%d].direct_response.body", d.route),
				fmt.Sprintf("the body has %d bytes, and the limit of route %q (%s) is %d", d.body, c.name, c.origin, c.maxBody),
				"raise max_direct_response_body_size_bytes there")
		}
	}
	return config.Problem{}, false
}
