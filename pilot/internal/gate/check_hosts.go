package gate

import (
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// checkOrphans holds a new virtual host that is named after no route configuration. A source that
// builds hosts submits their route configuration too, in whichever order.
func (t *trial) checkOrphans() {
	for r := range t.firstEdits() {
		e := r.new
		if e.key.Type != discovery.VirtualHost || r.old != nil || e.built() {
			continue
		}
		if routes := check.RoutesOf(e.key.Name); t.gate.isOrphan(e) && !t.mayBeInBrokenFile(routes) {
			hint := "name it ROUTE_CONFIG/NAME"
			if routes.Name != "" {
				hint = t.suggest(routes, e)
			}
			t.blame(e.doc, orphanProblem(e), hint).anyEditMayMend = true
		}
	}
}

func (g *Gate) isOrphan(host *entry) bool {
	routes := check.RoutesOf(host.key.Name)
	return !slices.ContainsFunc(g.index.providers[routes].Near(host.Selector), func(e *entry) bool { return !e.Selector.Excludes(host.Selector) }) &&
		g.index.claimants[check.InlineVHDS(routes.Name)] == nil && g.pipeline.config.Generated().Get(routes) == nil
}

func orphanProblem(host *entry) config.Problem {
	routes := check.RoutesOf(host.key.Name)
	if routes.Name == "" {
		return host.origin().Errorf("name", "%s is served to nobody, since its name does not start with that of a route configuration", describe(host.key))
	}
	return host.origin().Errorf("name", "%s is served to nobody, since %s is not defined", describe(host.key), describe(routes))
}

// checkHosts holds an edit after which a virtual host does not fit its route configuration. Clashes
// between hosts are a matter of claims.
func (t *trial) checkHosts() {
	x := t.gate.index
	judge := func(host, routes, culprit *entry) {
		if problem, refused := x.misfit(host, routes, t.clientsOf); refused {
			v := t.blame(culprit.doc, problem, "")
			v.anyEditMayMend, v.clashes = true, true
		}
	}
	// brings reports whether an edit of the host is why it does not fit.
	brings := func(host, routes *entry) bool {
		r, edited := t.rewrites[host]
		if edited && r.old != nil {
			_, refused := routes.routes().Refuses(r.old.host())
			return !refused
		}
		return edited
	}
	judgeAll := func(e, culprit *entry) {
		switch e.key.Type {
		case discovery.VirtualHost:
			for _, routes := range x.versions(check.RoutesOf(e.key.Name), e.Selector) {
				if t.rewrites[routes].new == nil || brings(e, routes) {
					judge(e, routes, culprit)
				}
			}
		case discovery.Route:
			for _, host := range x.hosts[e.key].Near(e.Selector) {
				if !brings(host, e) {
					judge(host, e, culprit)
				}
			}
		default:
		}
	}
	for r := range t.firstEdits() {
		judgeAll(r.new, r.new)
	}
	for e, gone := range t.uncovered() {
		judgeAll(e, gone)
	}
}

// misfit returns the error if some proxy would get a host with routes that refuse it. For connected,
// see [index.meet].
func (x *index) misfit(host, routes *entry, connected func(*revision.Selector) []revision.Group) (config.Problem, bool) {
	if problem, refused := routes.routes().Refuses(host.host()); refused {
		if group, ok := x.meet(host, routes, connected); ok {
			return forGroup(problem, group), true
		}
	}
	return config.Problem{}, false
}

// hostProblems lists the accepted hosts of a document that cannot be served as they are.
func (g *Gate) hostProblems(c *content) (problems config.Problems) {
	for _, e := range c.all() {
		if e.key.Type != discovery.VirtualHost {
			continue
		}
		if g.isOrphan(e) && !e.built() {
			problems = append(problems, orphanProblem(e))
		}
		for _, routes := range g.index.versions(check.RoutesOf(e.key.Name), e.Selector) {
			if problem, refused := g.index.misfit(e, routes, nil); refused {
				problems = append(problems, problem)
			}
		}
	}
	return problems
}

// reviewHosts has the status worked out again where an accepted edit may bear on it through a join.
func (g *Gate) reviewHosts(changed *entry, cameOrWent bool) {
	switch k := changed.key; {
	case k.Type == discovery.VirtualHost && g.index.dialled > 0:
		g.review(g.index.providers[check.RoutesOf(k.Name)].Near(changed.Selector)) // it may lack a host for a gRPC listener
	case k.Type == discovery.Route && cameOrWent:
		g.review(g.index.hosts[k].Near(changed.Selector))
	case k.Type == discovery.Route && g.index.hosts[k] != nil:
		g.reviewNotable()
	}
}
