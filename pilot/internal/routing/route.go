package routing

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

type route struct {
	*routev3.Route
	at   place
	host virtualHost
}

// name is the route's own, or else its place in its list.
func (r *route) name() string {
	return cmp.Or(r.GetName(), r.at.path[strings.LastIndexByte(r.at.path, '.')+1:])
}

// routesOf returns the routes that Envoy tries for the request, in order.
func (t *tracer) routesOf(host virtualHost) (routes []route, unknown string) {
	list, at := host.GetRoutes(), host.at
	if host.GetMatcher() != nil {
		found := evaluator{host.table.manager.connection, t}.evaluate(host.GetMatcher(), at.field("matcher"))
		switch action := config.Unpack(found.action).(type) {
		case *routev3.Route:
			return []route{{action, found.at, host}}, ""
		case *routev3.RouteList:
			list, at = action.GetRoutes(), found.at.field("typed_config")
		default:
			return nil, found.unknown
		}
	}
	for i, r := range list {
		routes = append(routes, route{r, at.field("routes[%d]", i), host})
	}
	return routes, ""
}

// pickRoute goes on to the first route that matches. Where a route may or may not, the way forks.
func (t *tracer) pickRoute(w way, host virtualHost) {
	routes, unknown := t.routesOf(host)
	if unknown != "" {
		t.end(w, api.Unknown, "the virtual host's matcher depends on "+unknown)
		return
	}
	var misses []miss
	for _, r := range routes {
		v := t.matchRoute(r.GetMatch(), host.table)
		inside, outside := w.draw, draw{}
		if fraction := r.GetMatch().GetRuntimeFraction(); v.miss == "" && fraction != nil {
			if inside, outside = w.draw.split(t.fractionOf(fraction)); inside.share() == 0 {
				v.miss = "its runtime_fraction takes no request that gets this far"
			}
		}
		if v.miss != "" {
			misses = append(misses, miss{r.at, r.name(), v.miss, v.nearness})
			continue
		}

		taken := w.given(v.conditions...).then(withMisses(api.Step{Ref: r.at.ref("route", r.name()), Detail: describePath(r.GetMatch())}, misses))
		taken.draw = inside
		t.takeRoute(taken, &r)
		switch {
		case t.full():
			return
		case v.conditions != nil:
			w = w.given(fmt.Sprintf("route %s does not match", r.name()))
		case outside.share() == 0:
			return
		default:
			w.draw = outside
			misses = append(misses, miss{r.at, r.name(), "the request is outside its runtime_fraction", v.nearness})
		}
	}
	reason := "no route matches"
	if host.GetMatcher() != nil && routes == nil {
		reason = "the virtual host's matcher leads to no route"
	}
	t.noRoute(w.then(noMatch("route", misses)), host.table.manager, reason, host.table.GetTypedPerFilterConfig())
}

func (t *tracer) noRoute(w way, m manager, reason string, overrides ...map[string]*anypb.Any) {
	if w, ok := t.admit(w, m, nil, overrides...); ok {
		t.answer(w, http.StatusNotFound, reason)
	}
}

// admit takes a request through the HTTP filters, and reports whether it gets to the
// router. If not, the way has been ended. The route may be nil. For overrides, see [isOn].
func (t *tracer) admit(w way, m manager, r *route, overrides ...map[string]*anypb.Any) (way, bool) {
	protocol := t.upgrade()
	if protocol != "" && r != nil && !m.allowsUpgrade(protocol, r.GetRoute()) {
		refusal := "no upgrade_configs enable " + protocol
		if !r.host.onDemand {
			t.answer(w, http.StatusForbidden, refusal)
			return w, false
		}
		// Envoy checks this before it fetches a host, and only if it has a route by then.
		t.answer(w.given("Envoy has fetched the virtual host before"), http.StatusForbidden, refusal)
		w = w.given("Envoy fetches the virtual host for this request")
	}
	filters, at := m.GetHttpFilters(), m.at.field("http_filters")
	for i, u := range m.GetUpgradeConfigs() {
		if strings.EqualFold(u.GetUpgradeType(), protocol) && len(u.GetFilters()) > 0 {
			filters, at = u.GetFilters(), m.at.field("upgrade_configs[%d].filters", i)
		}
	}
	for i, f := range filters {
		if isOn(f, overrides) {
			w = t.pass(w, at.field("[%d]", i), f.GetName(), t.configOf(f))
		}
	}
	return w, true
}
