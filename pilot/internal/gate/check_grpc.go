package gate

import (
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// checkGRPC applies gRPC's rules, which are stricter than Envoy's, to the routes, clusters and
// assignments that a gRPC listener leads to.
func (t *trial) checkGRPC() {
	x := t.gate.index
	t.checkEnvoyCanUseClusters()
	if x.dialled == 0 {
		return
	}
	checked := map[*entry]bool{}
	var visit func(e *entry, culprit docID)
	visit = func(e *entry, culprit docID) {
		if checked[e] {
			return
		}
		checked[e] = true
		if !e.dialled {
			for _, problem := range check.GRPC(e.Resource) {
				if problem.Severity == config.Error {
					t.blame(culprit, problem, "").anyEditMayMend = true
				}
			}
		}
		for _, k := range x.leadsTo(e) {
			if next := x.winner(k, e.Selector.Group()); next != nil && t.rewrites[next].new == nil {
				visit(next, culprit)
			}
		}
	}
	for r := range t.firstEdits() {
		if x.servesGRPC(r.new) {
			visit(r.new, r.new.doc)
		}
	}
}

// checkEnvoyCanUseClusters holds an edit that sends Envoy's requests to a cluster which only gRPC is given.
func (t *trial) checkEnvoyCanUseClusters() {
	x := t.gate.index
	for r := range t.firstEdits() {
		judge := func(e *entry) {
			if e != nil && e.key.Type == discovery.Cluster && e.Proxyless() && x.servesEnvoy(e) {
				for _, problem := range check.EnvoyWithoutCA(e.Resource) {
					t.blame(r.new.doc, problem, "").anyEditMayMend = true
				}
			}
		}
		judge(r.new)
		for _, k := range r.new.references() {
			if used := x.winner(k, r.new.Selector.Group()); t.rewrites[used].new == nil {
				judge(used)
			}
		}
	}
}

// leadsTo returns what e refers to, and the virtual hosts that join it.
func (x *index) leadsTo(e *entry) []discovery.Key {
	keys := slices.Clip(e.references())
	if e.Resource != nil && !e.OnDemand() {
		for _, host := range x.hosts[e.key].Near(e.Selector) {
			keys = append(keys, host.key)
		}
	}
	return keys
}

func (x *index) servesGRPC(e *entry) bool {
	return x.reachedFrom(e, func(e *entry) bool { return e.dialled }, map[*entry]bool{})
}

func (x *index) servesEnvoy(e *entry) bool {
	return x.reachedFrom(e, func(e *entry) bool { return e.key.Type == discovery.Listener && !e.Proxyless() }, map[*entry]bool{})
}

// reachedFrom reports whether some listener of a kind leads to e.
func (x *index) reachedFrom(e *entry, isListener func(*entry) bool, seen map[*entry]bool) bool {
	if isListener(e) || seen[e] {
		return isListener(e)
	}
	seen[e] = true
	users := x.referrers[e.key].Near(e.Selector)
	if e.key.Type == discovery.VirtualHost {
		users = slices.DeleteFunc(slices.Clone(x.versions(check.RoutesOf(e.key.Name), e.Selector)), (*entry).OnDemand)
	}
	return slices.ContainsFunc(users, func(r *entry) bool {
		return x.winner(e.key, r.Selector.Group()) == e && x.reachedFrom(r, isListener, seen)
	})
}

// replacesServiceRoutes reports whether e is for the gRPC clients of a discovered service.
func (g *Gate) replacesServiceRoutes(e *entry) bool {
	return e.key.Type == discovery.Route && g.pipeline.config.Generated().Get(e.key) != nil && !g.index.servesEnvoy(e)
}

// grpcWarnings lists what some gRPC would not take of an accepted document. That includes errors in
// content that an earlier release accepted.
func (g *Gate) grpcWarnings(c *content) config.Problems {
	x := g.index
	var warnings config.Problems
	for _, e := range c.all() {
		if e.Resource == nil || e.dialled {
			continue
		}
		if reached := x.dialled > 0 && x.servesGRPC(e); !reached && !g.replacesServiceRoutes(e) {
			continue
		}
		var dialledAs []string
		for _, r := range x.referrers[e.key].Near(e.Selector) {
			joins := func(host *entry) bool { return r.Selector.Implies(host.Selector) && host.host().Serves(r.key.Name) }
			if r.dialled && x.winner(e.key, r.Selector.Group()) == e && !slices.ContainsFunc(x.hosts[e.key].Wider(r.Selector), joins) {
				dialledAs = append(dialledAs, r.key.Name)
			}
		}
		slices.Sort(dialledAs)
		warnings = append(warnings, check.GRPC(e.Resource, slices.Compact(dialledAs)...)...)
		if e.key.Type == discovery.Cluster && x.servesEnvoy(e) {
			warnings = append(warnings, check.EnvoyWithoutCA(e.Resource)...)
		}
	}
	return asWarnings(warnings...)
}

// reviewReached has warnings worked out again for the documents that a gRPC listener may lead to
// since an accepted edit, or may no longer lead to.
func (g *Gate) reviewReached(p *pending) {
	seen := map[*entry]bool{}
	var review func(from *entry)
	review = func(from *entry) {
		for _, k := range g.index.leadsTo(from) {
			for _, e := range g.index.providers[k].Near(from.Selector) {
				if !seen[e] {
					seen[e], g.outcome.touched[g.docs[e.doc]] = true, true
					review(e)
				}
			}
		}
	}
	follow := func(e *entry) {
		if e != nil && (e.dialled || g.index.dialled > 0) {
			review(e)
		}
	}
	for _, e := range p.gone {
		follow(e)
	}
	for _, r := range p.edits {
		if r.old == nil || !slices.Equal(r.old.references(), r.new.references()) {
			follow(r.old)
			follow(r.new)
		}
	}
}
