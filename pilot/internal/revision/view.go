package revision

import (
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A ViewKey is shared by the proxies that get the same resources. It is comparable, and the same
// across restarts and replicas.
type ViewKey struct {
	selectors string // the id of each, after a newline; the base is left out
	kind
}

// kind is what sets proxies apart besides selectors.
type kind struct {
	proxyless bool // may ask for any generated cluster
	trusted   bool // gets every written secret in its view
}

// String lists the selectors, as in "cluster=edge + locality.region=eu-*", or is "base".
func (k ViewKey) String() string {
	name := "base"
	if k.selectors != "" {
		name = strings.ReplaceAll(k.selectors[1:], "\n", " + ")
	}
	if k.proxyless {
		name += " (gRPC)"
	}
	if !k.trusted {
		name += " (restricted)"
	}
	return name
}

// Key returns the key of the client's view.
func (c *Config) Key(client Client) ViewKey {
	key := c.keyOf(client.pins(), func(s *Selector) bool { return s.Selects(client) })
	key.kind = kind{proxyless: c.policy.Services && client.proxyless(), trusted: c.policy.Secrets.trusts(client.Identity)}
	return key
}

func (c *Config) keyOf(p pins, sees func(*Selector) bool) ViewKey {
	return ViewKey{selectors: idsOf(c.selectors.search(p, false), sees)}
}

// idsOf lists the selectors that sees lets through, as a ViewKey does.
func idsOf(selectors []*Selector, sees func(*Selector) bool) string {
	ids := []string{""}
	for _, s := range selectors {
		if sees(s) {
			ids = append(ids, s.ID)
		}
	}
	slices.Sort(ids)
	return strings.Join(ids, "\n")
}

// A View is what the proxies with one key are served under one Config. It is immutable.
type View struct {
	key    ViewKey
	open   bool // the secret policy is open
	drains *Drains
	scopes []*scope // the base, then one for each selector of the key; nil where the Config has none

	apart, withheld discovery.Snapshot // apart has each resource patched and drained, and no host joined
	hosts           hostSets
	problems        func() config.Problems

	// The views that a Config keeps have neither of these, or each revision in history would hold a
	// copy of every joined host.
	served  func() discovery.Snapshot
	ignored func() config.Problems
}

// View returns the view with the given key, at the cost of what its selectors add to the base.
func (c *Config) View(key ViewKey) *View {
	view := View{key: key, open: c.policy.Secrets.Open, drains: c.policy.drains, scopes: make([]*scope, 1+strings.Count(key.selectors, "\n"))}
	if common := c.common[key.kind]; common != nil {
		view.scopes[0], view.apart, view.withheld, view.hosts = c.scopes[0], common.apart, common.withheld, common.hosts
	}
	return view.Update(c)
}

// Update returns c.View of the same key, at the cost of the difference between the two configs.
func (v *View) Update(c *Config) *View {
	if !v.follows(c.policy) {
		return c.View(v.key)
	}
	scopes := make([]*scope, 0, len(v.scopes))
	for id := range strings.SplitSeq(v.key.selectors, "\n") {
		scopes = append(scopes, c.scope(id))
	}
	if slices.Equal(v.scopes, scopes) && v.served != nil {
		return v
	}
	next := *v.advance(scopes, c.common[v.key.kind])
	next.served = sync.OnceValue(func() discovery.Snapshot { return next.hosts.join(next.apart) })
	next.ignored = sync.OnceValue(func() config.Problems { return append(next.unapplied(), next.leftOut()...) })
	return &next
}

func (v *View) follows(p Policy) bool { return v.open == p.Secrets.Open && v.drains == p.drains }

// advance returns v with newer scopes. Where its selectors change nothing of a type, it shares the
// resources of that type with common, which is the view of the base scope or nil.
func (v *View) advance(scopes []*scope, common *View) *View {
	if slices.Equal(v.scopes, scopes) {
		return v
	}
	next := *v
	next.scopes = scopes
	for _, t := range discovery.Types() {
		if common == nil || slices.ContainsFunc(scopes[1:], func(s *scope) bool { return s.has(t) }) {
			next.refresh(t, v.scopes)
			if common == nil || !next.sameAs(common, t) {
				continue
			}
		}
		next.apart, next.withheld = next.apart.WithType(t, common.apart), next.withheld.WithType(t, common.withheld)
	}
	if next.shares(common, discovery.VirtualHost) {
		next.hosts = common.hosts
	} else {
		next.hosts = v.hosts.following(v.apart, next.apart)
	}
	if len(scopes) > 2 && (v.problems == nil || !next.sameAs(v, discovery.Listener)) {
		listeners := ofType(discovery.Listener, next.apart)
		next.problems = sync.OnceValue(func() config.Problems { return addressConflicts(listeners) })
	}
	return &next
}

// shares reports whether the views have the very same resources of type t, origins included.
func (v *View) shares(other *View, t discovery.Type) bool {
	return other != nil && ofType(t, v.apart) == ofType(t, other.apart)
}

func (v *View) sameAs(other *View, t discovery.Type) bool {
	return ofType(t, v.apart).Equal(ofType(t, other.apart)) && ofType(t, v.withheld).Equal(ofType(t, other.withheld))
}

// refresh resolves again the keys of type t that changed since the scopes were as in old.
func (v *View) refresh(t discovery.Type, old []*scope) {
	var served, withheld []*discovery.Resource
	var notServed, notWithheld []discovery.Key
	for i := range v.scopes {
		for k := range changedKeys(old[i], v.scopes[i], t) {
			switch best, allowed := v.resolve(k); {
			case best.Resource == nil:
				notServed, notWithheld = append(notServed, k), append(notWithheld, k)
			case !allowed:
				notServed, withheld = append(notServed, k), append(withheld, best.Resource)
			default:
				if r := v.drains.apply(v.patch(best)); v.apart.Get(k) != r {
					served, notWithheld = append(served, r), append(notWithheld, k)
				}
			}
		}
	}
	v.apart = v.apart.Without(notServed...).With(served...)
	v.withheld = v.withheld.Without(notWithheld...).With(withheld...)
}

func (v *View) patch(p Placement) *discovery.Resource {
	r := p.Resource
	if patches := patchesOf(p.Key(), v.scopes); patches != nil && p.Rank != Overriding {
		r, _ = ApplyPatches(r, patches)
	}
	return r
}

// resolve returns the definition that has key k in this view, if any, and whether it may be served.
func (v *View) resolve(k discovery.Key) (best Placement, allowed bool) {
	for p := range v.placements(k) {
		if best.Resource == nil || p.Compare(best) < 0 {
			best = p
		}
	}
	switch {
	case best.Resource == nil:
		return best, false
	case !best.Sensitive() || v.open:
		return best, true
	case best.Rank.Tier == Generated:
		return best, slices.ContainsFunc(v.scopes, func(s *scope) bool { return s.names(k) && s.Verified() })
	}
	return best, v.key.trusted || best.Selector.Verified()
}

// placements yields the candidates for key k.
func (v *View) placements(k discovery.Key) iter.Seq[Placement] {
	return func(yield func(Placement) bool) {
		for _, s := range v.scopes {
			if s == nil {
				continue
			}
			for i := range s.layers {
				l := &s.layers[i]
				if r := l.resources.Get(k); r != nil && v.takes(l.Tier, r) && !yield(Placement{r, s.Selector, l.Rank}) {
					return
				}
			}
		}
	}
}

// takes reports whether the view wants a resource of some tier.
func (v *View) takes(from Tier, r *discovery.Resource) bool {
	if from == StandIn {
		return servable(r)
	}
	if from != Generated {
		return from != tied && from != Patching
	}
	k := r.Key()
	named := func() bool { return slices.ContainsFunc(v.scopes, func(s *scope) bool { return s.names(k) }) }
	switch k.Type {
	case discovery.Cluster: // Envoy asks for all clusters, and a Kubernetes cluster has thousands
		return v.key.proxyless || named()
	case discovery.Secret:
		return v.open || named()
	case discovery.Listener, discovery.Route:
		return v.key.proxyless
	}
	return true
}

// Key returns the view's key.
func (v *View) Key() ViewKey { return v.key }

// Snapshot returns the resources to serve. A virtual host is there under its own name too, though
// it has joined its route configuration.
func (v *View) Snapshot() discovery.Snapshot { return v.served() }

// Apart is like [View.Snapshot], but no virtual host has joined its route configuration.
func (v *View) Apart() discovery.Snapshot { return v.apart }

// Carrier returns the served resource that takes something written to the proxies: itself, what it
// patches, or the route configuration that either has joined. It returns nil for what is overridden,
// withheld or meant for other proxies. The written resource must be from the view's Config.
func (v *View) Carrier(written *discovery.Resource) *discovery.Resource {
	k, file := written.Key(), config.OriginOf(written).Address().File
	if k.Type == discovery.Runtime && v.apart.Get(k) == nil {
		k = UnpackPatch(written).Target
	}
	parts, _ := takeApart(v.apart.Get(k))
	if !slices.ContainsFunc(parts, func(r *discovery.Resource) bool { return r.Equal(written) && config.OriginOf(r).Address().File == file }) {
		return nil
	}
	if v.Joins(k) {
		k = check.RoutesOf(k.Name)
	}
	return v.served().Get(k)
}

// Ignored returns an error for each patch that does not apply here, and each virtual host that could
// not join. Unlike [View.Problems], these do not keep the rest from being served.
func (v *View) Ignored() config.Problems {
	return v.ignored()
}

// Definitions returns the resources with key k: the one in effect, then those that it overrides.
func (v *View) Definitions(k discovery.Key) []*discovery.Resource {
	var all []*discovery.Resource
	for _, p := range slices.SortedFunc(v.placements(k), Placement.Compare) {
		if p.Rank.Tier <= Generated || len(all) == 0 {
			all = append(all, p.Resource)
		}
	}
	return all
}

// Problems returns the errors that only this combination of selectors has. The gate checks each
// selector, and the combinations of connected proxies; it cannot know which others will occur.
func (v *View) Problems() config.Problems {
	if v.problems == nil {
		return nil
	}
	return v.problems()
}

// Withheld is a resource of a view that its proxies are not allowed to have.
type Withheld struct {
	Key    discovery.Key
	Reason string
}

// Withheld lists what the secret policy keeps from the view, by type and name.
func (v *View) Withheld() []Withheld {
	var all []Withheld
	for _, t := range discovery.Types() {
		for r := range v.withheld.All(t) {
			reason := "it is sensitive, and neither its EnvoyConfig's match.identity nor --secrets-to names this proxy's identity"
			if config.OriginOf(r) == nil {
				reason = "no EnvoyConfig that refers to this Kubernetes Secret names this proxy's identity in match.identity"
			}
			all = append(all, Withheld{r.Key(), reason})
		}
	}
	return all
}

// servable tells a stand-in that proxies get from one that only records who names its key.
func servable(standIn *discovery.Resource) bool {
	return standIn.Key().Type == discovery.Endpoint || len(standIn.References()) > 0
}
