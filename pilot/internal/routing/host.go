package routing

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/internal/match"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A table is a route configuration in use by a connection manager.
type table struct {
	*routev3.RouteConfiguration
	at      place
	manager manager
}

type virtualHost struct {
	*routev3.VirtualHost
	at       place
	table    table
	onDemand bool // it comes by VHDS
}

// pickRouteConfig goes on to the route configuration that the manager has for the request.
func (t *tracer) pickRouteConfig(w way, m manager) {
	switch {
	case m.GetScopedRoutes() != nil:
		t.pickScope(w, m)
	case m.GetRds() == nil:
		t.pickHost(w, table{m.GetRouteConfig(), m.at.field("route_config"), m})
	case servedHere(m.GetRds().GetConfigSource()):
		t.fetchRoutes(w, m, m.GetRds().GetRouteConfigName())
	default:
		t.end(w, api.Unknown, "the routes come from a file on the proxy's machine")
	}
}

func (t *tracer) fetchRoutes(w way, m manager, name string) {
	if routes, at := find[*routev3.RouteConfiguration](t, discovery.Route, name); routes != nil {
		t.pickHost(w, table{routes, at, m})
	} else {
		t.end(w, api.Unknown, fmt.Sprintf("the proxy does not have the route configuration %q from this server", name))
	}
}

func (t *tracer) pickScope(w way, m manager) {
	scoped := m.GetScopedRoutes()
	var key []string
	for _, fragment := range scoped.GetScopeKeyBuilder().GetFragments() {
		extractor := fragment.GetHeaderValueExtractor()
		name := headerName(extractor.GetName())
		value, ok := extract(extractor, t.header(name))
		switch {
		case t.unknownHeaders[name]:
			t.end(w, api.Unknown, "the scope depends on the header "+name+", which Envoy sets")
			return
		case !ok || t.headers[name] == nil:
			t.noRoute(w.then(noMatch("scope", nil)), m, "the header "+name+" gives no scope key")
			return
		}
		key = append(key, value)
	}

	scopes := map[place]*routev3.ScopedRouteConfiguration{}
	var order []place
	for i, scope := range scoped.GetScopedRouteConfigurationsList().GetScopedRouteConfigurations() {
		at := m.at.field("scoped_routes.scoped_route_configurations_list.scoped_route_configurations[%d]", i)
		scopes[at], order = scope, append(order, at)
	}
	if scoped.GetScopedRds() != nil {
		if !servedHere(scoped.GetScopedRds().GetScopedRdsConfigSource()) || !servedHere(scoped.GetRdsConfigSource()) {
			t.end(w, api.Unknown, "the scopes or their routes come from a file on the proxy's machine")
			return
		}
		for r := range t.snapshot.All(discovery.ScopedRoute) {
			scopes[place{resource: r}], order = decode[*routev3.ScopedRouteConfiguration](r), append(order, place{resource: r})
		}
	}
	var misses []miss
	for _, at := range order {
		scope := scopes[at]
		var own []string
		for _, fragment := range scope.GetKey().GetFragments() {
			own = append(own, fragment.GetStringKey())
		}
		if !slices.Equal(own, key) {
			misses = append(misses, miss{at: at, name: scope.GetName(), why: fmt.Sprintf("its key is %q", own)})
			continue
		}
		w = w.then(api.Step{Ref: at.ref("scope", scope.GetName()), Detail: fmt.Sprintf("key %q", key)})
		if scope.GetRouteConfiguration() != nil {
			t.pickHost(w, table{scope.GetRouteConfiguration(), at.field("route_configuration"), m})
		} else {
			t.fetchRoutes(w, m, scope.GetRouteConfigurationName())
		}
		return
	}
	t.noRoute(w.then(noMatch("scope", misses)), m, fmt.Sprintf("no scope has the key %q", key))
}

// extract takes one fragment of a scope key from the value of a header.
func extract(e *hcmv3.ScopedRoutes_ScopeKeyBuilder_FragmentBuilder_HeaderValueExtractor, value string) (fragment string, ok bool) {
	elements := []string{value}
	if e.GetElementSeparator() != "" {
		elements = strings.Split(value, e.GetElementSeparator())
	}
	for i, element := range elements {
		if pair := e.GetElement(); pair == nil && i == int(e.GetIndex()) {
			return element, true
		} else if key, value, _ := strings.Cut(element, pair.GetSeparator()); pair != nil && key == pair.GetKey() {
			return value, true
		}
	}
	return "", false
}

// hostsOf returns the virtual hosts of a table, and those that Envoy would fetch for it by VHDS.
func (t *tracer) hostsOf(routes table) (hosts []virtualHost) {
	for i, host := range routes.GetVirtualHosts() {
		at := routes.at.field("virtual_hosts[%d]", i)
		// A joined host is written in a resource of its own, so that is the place to show.
		if joined, own := find[*routev3.VirtualHost](t, discovery.VirtualHost, host.GetName()); joined != nil && routes.GetVhds() == nil {
			at = own
		}
		hosts = append(hosts, virtualHost{VirtualHost: host, at: at, table: routes})
	}
	asksOnDemand := slices.ContainsFunc(routes.manager.GetHttpFilters(), func(f *hcmv3.HttpFilter) bool { return builtInName(t.configOf(f)) == "on_demand" })
	if routes.GetVhds() == nil || !asksOnDemand {
		return hosts
	}
	for r := range t.snapshot.All(discovery.VirtualHost) {
		if name, ok := strings.CutPrefix(r.Key().Name, routes.GetName()+"/"); ok && !strings.Contains(name, "/") {
			hosts = append(hosts, virtualHost{decode[*routev3.VirtualHost](r), place{resource: r}, routes, true})
		}
	}
	return hosts
}

// bestDomain returns the host's domain that fits a name best, and how well.
func (h virtualHost) bestDomain(name string) (best string, fit int) {
	for _, domain := range h.GetDomains() {
		if f := match.Domain(domain, name); f > fit {
			best, fit = domain, f
		}
	}
	return best, fit
}

// pickHost goes on to the virtual host whose domain fits the request best.
func (t *tracer) pickHost(w way, routes table) {
	w = t.doubt(w, routes.at, "route_specifiers", routes.GetRouteSpecifiers()...)
	t.removeInternalHeaders(routes.GetInternalOnlyHeaders())
	header := headerName(cmp.Or(routes.GetVhostHeader(), "host"))
	if t.unknownHeaders[header] {
		t.end(w, api.Unknown, "the virtual host depends on the header "+header+", which Envoy sets")
		return
	}
	name := t.header(header)
	if routes.GetIgnorePortInHostMatching() {
		name = withoutPort(name)
	}

	hosts := t.hostsOf(routes)
	picked, bestFit := -1, 0
	for i, host := range hosts {
		if _, fit := host.bestDomain(name); fit > bestFit {
			picked, bestFit = i, fit
		}
	}
	var misses []miss
	contested := false
	for i, host := range hosts {
		domain, fit := host.bestDomain(name)
		portless, portlessFit := host.bestDomain(withoutPort(name))
		switch m := (miss{at: host.at, name: host.GetName()}); {
		case i == picked:
		case portlessFit > bestFit:
			m.why, m.nearness = fmt.Sprintf("its domain %q would fit, but for the port in %q", portless, name), 2
			misses = append(misses, m)
		case fit > 0:
			m.why, m.nearness = fmt.Sprintf("its domain %q fits less closely", domain), 1
			misses, contested = append(misses, m), true
		case picked < 0:
			m.why = "its domains are " + config.ListOf(host.GetDomains())
			misses = append(misses, m)
		}
	}
	if picked < 0 {
		t.noRoute(w.then(noMatch("virtual-host", misses)), routes.manager, fmt.Sprintf("no virtual host has the domain %q", name), routes.GetTypedPerFilterConfig())
		return
	}

	host := hosts[picked]
	domain, _ := host.bestDomain(name)
	step := api.Step{Ref: host.at.ref("virtual-host", host.GetName()), Detail: fmt.Sprintf("domain %q", domain)}
	if routes.GetName() != "" {
		step.Detail += " in route configuration " + routes.GetName()
	}
	if step.Doubt = host.onDemand && contested; step.Doubt {
		step.Detail += "; Envoy fetches it by VHDS only once a request for it finds no route in the hosts below"
	}
	t.enterHost(w.then(withMisses(step, misses)), host)
}

func (t *tracer) enterHost(w way, host virtualHost) {
	w = t.doubt(w, host.at, "route_specifiers", host.GetRouteSpecifiers()...)
	if t.header("x-forwarded-proto") == "https" || host.GetRequireTls() == routev3.VirtualHost_NONE {
		t.pickRoute(w, host)
		return
	}
	if host.GetRequireTls() == routev3.VirtualHost_EXTERNAL_ONLY {
		if t.unknownHeaders["x-envoy-internal"] {
			t.end(w, api.Unknown, "require_tls depends on "+needsSource)
			return
		} else if t.header("x-envoy-internal") != "" {
			t.pickRoute(w, host)
			return
		}
	}
	if w, ok := t.admit(w, host.table.manager, &route{host: host}, host.GetTypedPerFilterConfig(), host.table.GetTypedPerFilterConfig()); ok {
		if path := t.header(":path"); path != "" {
			w.Location = "https://" + t.header(":authority") + path
		}
		t.answer(w, http.StatusMovedPermanently, "the virtual host has require_tls")
	}
}
