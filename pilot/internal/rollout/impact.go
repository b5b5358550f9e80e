package rollout

import (
	"cmp"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A Transition is the view that a proxy has under one config and under another.
type Transition struct{ from, to revision.ViewKey }

// An Impact tells which proxies would notice a change of config.
type Impact struct {
	from, to *revision.Config
	live     bool
	changes  map[Transition]map[discovery.Type][]*discovery.Resource
	groups   map[Transition]string
}

// NewImpact compares two configs, with or without their endpoints and secrets.
func NewImpact(from, to *revision.Config, live bool) *Impact {
	return &Impact{from, to, live, map[Transition]map[discovery.Type][]*discovery.Resource{}, map[Transition]string{}}
}

func (i *Impact) transition(client revision.Client) Transition {
	return Transition{i.from.Key(client), i.to.Key(client)}
}

// On reports whether the change touches anything that proxy subscribes to.
func (i *Impact) On(proxy *discovery.Proxy) (Transition, bool) {
	transition := i.transition(revision.Client{Node: proxy.Node(), Identity: proxy.Identity()})
	for t, changed := range i.changesOf(transition) {
		subscription := proxy.Subscription(t)
		if slices.ContainsFunc(changed, func(r *discovery.Resource) bool { return Covers(subscription, r) }) {
			return transition, true
		}
	}
	return transition, false
}

func (i *Impact) changesOf(transition Transition) map[discovery.Type][]*discovery.Resource {
	changes, known := i.changes[transition]
	if known {
		return changes
	}
	changes = map[discovery.Type][]*discovery.Resource{}
	from, to := i.from.View(transition.from).Snapshot(), i.to.View(transition.to).Snapshot()
	for before, after := range from.Changes(to) {
		r := cmp.Or(after, before)
		if t := r.Key().Type; i.live || !t.Live() {
			changes[t] = append(changes[t], r)
		}
	}
	i.changes[transition] = changes
	return changes
}

// Covers reports whether a subscription to r's type may be sent r.
func Covers(subscription discovery.Subscription, r *discovery.Resource) bool {
	key := r.Key()
	// These are asked for by a glob or by a host, not by their names.
	indirect := key.Type == discovery.LocalityEndpoint || key.Type == discovery.VirtualHost
	if !indirect && (!r.Proxyless() || !subscription.Wildcard()) {
		return subscription.Has(key.Name)
	}
	for name := range subscription.Names() {
		if indirect || name == key.Name {
			return true
		}
	}
	return indirect && subscription.Wildcard()
}
