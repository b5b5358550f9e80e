package discovery

import (
	"maps"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
)

// resolveVirtualHosts answers on-demand requests, each for
// "<route configuration>/<host>", from virtual hosts named
// "<route configuration>/<anything>". An answer lists what was asked as its
// aliases, and has no body for an unknown host: either way, the alias is what
// resumes the HTTP request that Envoy has paused.
func resolveVirtualHosts(source *set, sub Subscription) *set {
	hostsOf := map[string][]*routev3.VirtualHost{}
	for r := range source.all() {
		if m, err := r.Message(); err == nil {
			host, _ := m.(*routev3.VirtualHost)
			config, _ := splitHostName(r.key.Name)
			hostsOf[config] = append(hostsOf[config], host)
		}
	}

	aliases := map[string][]string{}
	for _, asked := range sub.names.list() {
		config, host := splitHostName(asked)
		name := asked
		if match := bestVirtualHost(hostsOf[config], host); match != nil && source.get(asked) == nil {
			name = canonicalName(match.GetName())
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
	r.wire = newEntry(r, aliases, nil, false)
	return r
}

// bestVirtualHost picks as Envoy and gRPC do: an exact domain, then the longest
// "*suffix", then the longest "prefix*", then "*".
func bestVirtualHost(hosts []*routev3.VirtualHost, authority string) *routev3.VirtualHost {
	authority = strings.ToLower(authority)
	var (
		best              *routev3.VirtualHost
		bestRank, longest int
	)
	for _, host := range hosts {
		for _, domain := range host.GetDomains() {
			rank := rankDomain(strings.ToLower(domain), authority)
			if rank > bestRank || rank > 0 && rank == bestRank && len(domain) > longest {
				best, bestRank, longest = host, rank, len(domain)
			}
		}
	}
	return best
}

func rankDomain(domain, authority string) int {
	suffix, isSuffix := strings.CutPrefix(domain, "*")
	prefix, isPrefix := strings.CutSuffix(domain, "*")
	switch {
	case domain == authority:
		return 4
	case domain == "*":
		return 1
	case len(authority) < len(domain): // the star stands for at least one character
		return 0
	case isSuffix && strings.HasSuffix(authority, suffix):
		return 3
	case isPrefix && strings.HasPrefix(authority, prefix):
		return 2
	}
	return 0
}
