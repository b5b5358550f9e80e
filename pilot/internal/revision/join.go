package revision

import (
	"cmp"
	"iter"
	"maps"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// hostSets has the virtual hosts of a view, by the route configuration that each is named after.
// It is immutable.
type hostSets map[discovery.Key]discovery.Snapshot

// following returns the sets after the virtual hosts of one snapshot became those of another.
func (sets hostSets) following(from, to discovery.Snapshot) hostSets {
	put, drop := map[discovery.Key][]*discovery.Resource{}, map[discovery.Key][]discovery.Key{}
	for before, after := range ofType(discovery.VirtualHost, from).Changes(ofType(discovery.VirtualHost, to)) {
		if routes := check.RoutesOf(cmp.Or(after, before).Key().Name); after != nil {
			put[routes] = append(put[routes], after)
		} else {
			drop[routes] = append(drop[routes], before.Key())
		}
	}
	if len(put)+len(drop) == 0 {
		return sets
	}
	next := hostSets{}
	maps.Copy(next, sets)
	for routes, keys := range drop {
		if next[routes] = next[routes].Without(keys...); next[routes].Len(discovery.VirtualHost) == 0 {
			delete(next, routes)
		}
	}
	for routes, hosts := range put {
		next[routes] = next[routes].With(hosts...)
	}
	return next
}

// join returns the route configurations of a snapshot, each with its hosts.
func (sets hostSets) join(apart discovery.Snapshot) discovery.Snapshot {
	var joined []*discovery.Resource
	for k, hosts := range sets {
		if routes := apart.Get(k); routes != nil {
			joined = append(joined, joinHosts(routes, hosts))
		}
	}
	return apart.With(joined...)
}

func joinHosts(routes *discovery.Resource, hosts discovery.Snapshot) *discovery.Resource {
	if routes.OnDemand() {
		return routes
	}
	origin := config.OriginOf(routes)
	return derived.obtain(recipe{from: routes.Version(), with: hosts.Version(discovery.VirtualHost), fromOrigin: origin.Address()}, func() *discovery.Resource {
		// The last join of these routes probably has nearly the same hosts.
		last, d := recipe{from: routes.Version()}, &derivation{from: routes, written: origin, hosts: hosts}
		if earlier := derivationOf(derived.get(last)); earlier != nil {
			d.join = earlier.join.With(hosts)
		} else {
			d.join = discovery.NewJoin(routes).With(hosts)
		}
		joined := d.join.Resource(d)
		derived.put(last, joined)
		return joined
	})
}

// Joins reports whether k is a virtual host that is served as a part of its route configuration.
func (v *View) Joins(k discovery.Key) bool {
	if k.Type != discovery.VirtualHost {
		return false
	}
	routes := v.apart.Get(check.RoutesOf(k.Name))
	return routes != nil && !routes.OnDemand()
}

// Hosts yields, by name, the virtual hosts that join the route configuration with key k.
func (v *View) Hosts(k discovery.Key) iter.Seq[*discovery.Resource] {
	_, hosts := takeApart(v.served().Get(k))
	return hosts.All(discovery.VirtualHost)
}

// leftOut returns an error for each host that could not join. The gate holds such a host, unless the
// clash is only in this view's combination of selectors, or an earlier release accepted it.
func (v *View) leftOut() (problems config.Problems) {
	for k := range v.hosts {
		if d := derivationOf(v.served().Get(k)); d != nil && d.join != nil {
			for _, host := range d.join.LeftOut() {
				problems = append(problems, config.OriginOf(v.apart.Get(host.Key())).Errorf("domains",
					"virtual host %q is left out of route %q in view %s, since another has one of its domains", host.Key().Name, k.Name, v.key))
			}
		}
	}
	return problems
}
