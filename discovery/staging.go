package discovery

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
)

const stagingRouteName = "xdspilot-staging"

// stage is the "make" of make-before-break for a gRPC client. Such a client fetches a
// cluster only once a route names it, and grpc-go fails calls until it has the cluster.
// So the client first gets its old routes plus a staging route, which never matches, for
// each new cluster. The real routes follow when it has ACKed those clusters.
func (m *machine) stage(view Snapshot, wanted [numTypes]*set) (deferrals [numTypes]deferral) {
	listeners, routes := m.watches[Listener], m.watches[Route]
	if !m.grpc || !m.aggregated {
		return deferrals
	}
	if m.routingUntold() {
		for _, w := range [...]*watch{listeners, routes} {
			if w != nil {
				deferrals[w.typ].blocked = m.matching(m.diff(w.sent, wanted[w.typ]).put, w.sent)
			}
		}
		return deferrals
	}
	if listeners == nil || listeners.sent.equal(wanted[Listener]) && (routes == nil || routes.sent.equal(wanted[Route])) {
		return deferrals
	}
	var sentRoutes *set
	since := listeners.deferredSince
	if routes != nil {
		sentRoutes, since = routes.sent, earliest(since, routes.deferredSince)
	}
	// A client that overrides its authority uses another virtual host, and so never asks
	// for the staged clusters. That is why the wait has a limit.
	check := readiness{machine: m, view: view, patient: since.IsZero() || m.waitUntil(since.Add(warmingLimit))}

	ready := true
	for old := range listeners.sent.all() {
		next := wanted[Listener].get(old.key.Name)
		from, to := routesOf(old, sentRoutes, nil), routesOf(next, wanted[Route], view.sets[Route])
		if !from.known() || !to.known() || from.Equal(to) {
			continue
		}
		authority := authorityOf(old.key.Name)
		known := m.routedClusters(from, authority)
		fresh := slices.DeleteFunc(slices.Clone(m.routedClusters(to, authority)), func(name string) bool {
			return slices.Contains(known, name) || view.sets[Cluster].get(name) == nil
		})
		if len(fresh) == 0 {
			continue
		}
		for _, name := range fresh {
			ready = check.cluster(view.sets[Cluster].get(name), true, 0) && ready
		}

		h := &deferrals[from.key.Type]
		if earlier := h.instead.get(from.key.Name); earlier != nil {
			from = earlier // several listeners share these routes
		}
		h.instead = h.instead.with(m.staged(from, authority, fresh))
		h.blocked = h.blocked.with(from)
		if !old.Equal(next) {
			deferrals[Listener].blocked = deferrals[Listener].blocked.with(next)
		}
	}

	for t := range deferrals {
		for r := range deferrals[t].instead.all() {
			ready = (r.Equal(m.watches[t].acked.get(r.key.Name)) || check.wait(r.key)) && ready
		}
	}
	if ready {
		return [numTypes]deferral{}
	}
	for t := range deferrals {
		if deferrals[t].blocked != nil {
			deferrals[t].waitingOn = check.waitingOn
		}
	}
	return deferrals
}

// routingUntold reports whether a client that has reconnected has yet to say which
// listeners or routes it has. Staging needs both, and they come in any order.
func (m *machine) routingUntold() bool {
	listeners := m.watches[Listener]
	if m.resumedAt.IsZero() || listeners != nil && m.watches[Route] != nil {
		return false
	}
	usesRDS := func(l *Resource) bool { return routesOf(l, nil, nil) == nil }
	return (listeners == nil || slices.ContainsFunc(listeners.sent.list(), usesRDS)) && m.waitUntil(m.resumedAt.Add(warmingLimit))
}

// routesOf returns the resource that contains a gRPC listener's routes. That is its
// route configuration, taken from routes or else from fallback, or the listener itself
// if they are inline.
func routesOf(listener *Resource, routes, fallback *set) *Resource {
	if listener == nil {
		return nil
	}
	for _, ref := range listener.refs {
		if ref.Type != Route {
			continue
		}
		if r := routes.get(ref.Name); r != nil {
			return r
		}
		return fallback.get(ref.Name)
	}
	return listener
}

// authorityOf returns the host that a client dialled to be given this listener.
// gRPC escapes any slash in it.
func authorityOf(listener string) string {
	if strings.HasPrefix(listener, "xdstp://") {
		listener, _, _ = strings.Cut(listener, "?")
		return path.Base(listener)
	}
	return strings.ReplaceAll(listener, "/", escapedSlash)
}

const escapedSlash = "%2F"

// dialledHost returns the virtual host for an authority. The part before a slash may be
// a prefix from the client's listener name template, so the last part is tried too.
func dialledHost(hosts []*routev3.VirtualHost, authority string) *routev3.VirtualHost {
	whole := bestVirtualHost(hosts, authority)
	if slices.Contains(whole.GetDomains(), authority) {
		return whole
	}
	parts := strings.Split(authority, escapedSlash)
	return cmp.Or(bestVirtualHost(hosts, parts[len(parts)-1]), whole)
}

// A language is an implementation of gRPC, where it matters which.
type language uint8

const (
	otherLanguage language = iota
	cCore
	java
	nodeJS
)

func languageOf(userAgent string) language {
	switch {
	case strings.HasPrefix(userAgent, "gRPC C-core"):
		return cCore
	case strings.HasPrefix(userAgent, "gRPC Java"):
		return java
	case strings.HasPrefix(userAgent, "gRPC Node"):
		return nodeJS
	}
	return otherLanguage
}

// These fit the paths and prefixes that some /service/method can match.
var (
	methodPath   = regexp.MustCompile(`^/[^/]+/[^/]+$`)
	methodPrefix = regexp.MustCompile(`^(/([^/]+(/[^/]*)?)?)?$`)
)

// skips reports whether a client leaves a route out, and so does not fetch its clusters.
func (l language) skips(match *routev3.RouteMatch) bool {
	if len(match.GetQueryParameters()) > 0 {
		return l != nodeJS
	}
	if exact, ok := match.GetPathSpecifier().(*routev3.RouteMatch_Path); ok {
		return l == cCore && !methodPath.MatchString(exact.Path)
	}
	return l == cCore && !methodPrefix.MatchString(match.GetPrefix())
}

// routedClusters returns the clusters that the client fetches for its calls to authority.
func (m *machine) routedClusters(r *Resource, authority string) []string {
	return cached(m.cache, opRoutedClusters.on(r.digest, digestOfNumber(m.language), digestOf([]byte(authority))), func() ([]string, int) {
		var clusters []string
		_, _ = editVirtualHost(r, authority, func(host *routev3.VirtualHost) bool {
			for _, route := range host.GetRoutes() {
				if isStaging(route) || m.language.skips(route.GetMatch()) {
					continue
				}
				clusters = append(clusters, route.GetRoute().GetCluster())
				for _, weighted := range route.GetRoute().GetWeightedClusters().GetClusters() {
					// gRPC ignores a cluster without weight, and fetches it when it gets some.
					if weighted.GetWeight().GetValue() > 0 {
						clusters = append(clusters, weighted.GetName())
					}
				}
			}
			return false
		})
		slices.Sort(clusters)
		return slices.Compact(clusters), editCost(len(clusters))
	})
}

// staged returns r with staging routes for exactly these clusters.
func (m *machine) staged(r *Resource, authority string, clusters []string) *Resource {
	key := opStage.on(r.digest, digestOf([]byte(authority), []byte(strings.Join(clusters, "\n"))))
	return cached(m.cache, key, func() (*Resource, int) {
		edited, err := editVirtualHost(r, authority, func(host *routev3.VirtualHost) bool {
			host.Routes = slices.DeleteFunc(host.GetRoutes(), isStaging)
			for _, cluster := range clusters {
				host.Routes = append(host.Routes, stagingRoute(cluster))
			}
			return true
		})
		if err != nil {
			return r, 0 // the client cannot be using routes that do not decode
		}
		return edited, len(edited.wire.delta)
	})
}

func isStaging(route *routev3.Route) bool { return route.GetName() == stagingRouteName }

func stagingRoute(cluster string) *routev3.Route {
	return &routev3.Route{
		Name: stagingRouteName,
		Match: &routev3.RouteMatch{
			// C-core drops a route whose path is not shaped like a method.
			PathSpecifier:   &routev3.RouteMatch_Path{Path: "/xdspilot.Staging/NeverCalled"},
			RuntimeFraction: &corev3.RuntimeFractionalPercent{DefaultValue: &typev3.FractionalPercent{}},
		},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{
			ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: cluster},
		}},
	}
}

// editVirtualHost calls edit on the virtual host that serves authority in r, a
// route configuration or a gRPC listener. It returns r itself unless edit
// reports a change.
func editVirtualHost(r *Resource, authority string, edit func(*routev3.VirtualHost) bool) (*Resource, error) {
	m, err := r.Message()
	if err != nil {
		return nil, err
	}
	config, _ := m.(*routev3.RouteConfiguration)
	listener, _ := m.(*listenerv3.Listener)
	inline := listener.GetApiListener().GetApiListener()
	var manager hcmv3.HttpConnectionManager
	if inline != nil {
		if err := inline.UnmarshalTo(&manager); err != nil {
			return nil, err
		}
		config = manager.GetRouteConfig()
	}
	if host := dialledHost(config.GetVirtualHosts(), authority); host == nil || !edit(host) {
		return r, nil
	}
	if inline != nil {
		if err := inline.MarshalFrom(&manager); err != nil {
			return nil, err
		}
	}
	return NewResource(m, r.origin)
}
