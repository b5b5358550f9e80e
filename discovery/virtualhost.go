package discovery

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/internal/match"
)

// resolveVirtualHosts answers on-demand requests, each for
// "<route configuration>/<host>", from virtual hosts named
// "<route configuration>/<anything>". An answer lists what was asked as its
// aliases, and has no body for an unknown host: either way, the alias is what
// resumes the HTTP request that Envoy has paused.
func resolveVirtualHosts(source, earlier *set, sub Subscription) *set {
	aliases := map[string][]string{}
	for _, asked := range sub.names.list() {
		name := asked
		if source.get(asked) == nil {
			name = cmp.Or(domainsOf(source, earlier).find(splitHostName(asked)), asked)
		}
		aliases[name] = append(aliases[name], asked)
	}

	var answers []*Resource
	for _, name := range slices.Sorted(maps.Keys(aliases)) {
		answers = append(answers, aliased(source.get(name), name, aliases[name]))
	}
	return newSet(answers...)
}

// withOpeners adds to hosts an opener, which is an empty virtual host, for each route
// configuration that uses VHDS. Envoy keeps such routes warming until it gets some
// virtual host under their name, and asks for none by itself. It ignores a repeated
// opener as a heartbeat, so an opener's version changes with its routes and with the
// listeners.
func (m *machine) withOpeners(hosts *set, view Snapshot) *set {
	var listeners digest
	if w := m.watches[Listener]; w != nil {
		listeners = w.sent.digest()
	}
	for _, t := range [...]Type{Listener, Route} {
		parents := view.sets[t]
		if w := m.watches[t]; w != nil {
			parents = w.sent
		}
		hosts = m.overlay(hosts, cached(m.cache, opOpeners.on(parents.digest(), listeners), func() (*set, int) {
			var openers []*Resource
			for parent := range parents.all() {
				for _, name := range parent.awaits {
					openers = append(openers, emptyHost(name, parent.Version()+listeners.String(), []string{name}))
				}
			}
			return newSet(openers...), editCost(len(openers))
		}))
	}
	return hosts
}

func splitHostName(name string) (routeConfig, host string) {
	i := strings.LastIndexByte(name, '/')
	return name[:i+1], name[i+1:]
}

func aliased(found *Resource, name string, aliases []string) *Resource {
	if found == nil {
		return emptyHost(name, "", aliases)
	}
	r := *found
	r.seal(found.wire.value(), aliases)
	return &r
}

// emptyHost needs its aliases: Envoy refuses a resource with neither those nor a body.
func emptyHost(name, version string, aliases []string) *Resource {
	r := unknownResource(Key{VirtualHost, name}, "empty "+version)
	r.wire = newEntry(r, aliases, nil, false, nil)
	return r
}

// bestVirtualHost picks as Envoy and gRPC do.
func bestVirtualHost(hosts []*routev3.VirtualHost, authority string) (best *routev3.VirtualHost) {
	bestFit := 0
	for _, host := range hosts {
		for _, domain := range host.GetDomains() {
			if fit := match.Domain(domain, authority); fit > bestFit {
				best, bestFit = host, fit
			}
		}
	}
	return best
}
