package translate

import (
	"cmp"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/krt"
)

// A host is one hostname of one listener.
type host struct {
	port, listener string // their keys
	hostname       string
}

func newHost(gateway ID, s *section, hostname string) host {
	return host{portKey(gateway, s.PortName()), s.key(), hostname}
}

func (h host) key() string { return h.listener + " " + h.hostname }

func hostOfClaim(_ *krt.Context, c claim) []host {
	if !c.isHTTP {
		return nil
	}
	return []host{c.host}
}

// hostsOfPort gives a listener a virtual host even without routes, so that its requests never reach
// the routes of a listener with a wider hostname.
func hostsOfPort(_ *krt.Context, p port) (hosts []host) {
	for _, l := range p.listeners {
		if l.isHTTP() {
			hosts = append(hosts, newHost(p.gateway, &l.section, l.hostname))
		}
	}
	return hosts
}

// documentOfHost returns a virtual host, which the server joins into its route configuration. After
// the routes of the hostname come those of each wider one, since Envoy looks in only one host.
func (t *Translator) documentOfHost(ctx *krt.Context, h host) (*document, bool) {
	p, _ := krt.FetchKey(ctx, t.ports, h.port)
	l := p.listenerOf(h.hostname)
	if l == nil || l.key() != h.listener || !l.Valid {
		return nil, false
	}
	virtual := &routev3.VirtualHost{Name: l.routeConfig() + "/" + h.hostname, Domains: []string{h.hostname}}
	for _, h.hostname = range widenings(h.hostname) {
		claims := krt.Fetch(ctx, t.claims, krt.FilterIndex(t.claimsByPlace, h.key()))
		slices.SortStableFunc(claims, olderClaim)
		var entries []keptEntry
		for _, c := range claims {
			entries = append(entries, c.entries...)
		}
		virtual.Routes = append(virtual.Routes, inPrecedence(entries)...)
	}
	return p.document("host "+virtual.GetName(), virtual), true
}

func olderClaim(a, b claim) int {
	return cmp.Or(byAge(a.route, b.route), cmp.Compare(a.hostname, b.hostname))
}
