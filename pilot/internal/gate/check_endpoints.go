package gate

import (
	"slices"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// nearlyAll is the loss of endpoints that needs approval: all but one in this many.
const nearlyAll = 10

const ifEmptyIsMeant = "if that is meant, run pilot approve, or give the cluster metadata: {filter_metadata: {xdspilot: {may_be_empty: true}}}"

// checkEmptied asks for approval where an edit takes all, or nearly all, of the endpoints from a
// cluster that is in use. Endpoints go to every proxy at once, and no rollback brings them back.
func (t *trial) checkEmptied() {
	g := t.gate
	if !g.opts.Removals.enabled() {
		return
	}
	judge := func(changed *entry) {
		if changed.key.Type != discovery.Endpoint || !g.guarded(changed.doc) {
			return
		}
		group := changed.Selector.Group()
		before, after := t.served(group).Get(changed.key), g.index.winner(changed.key, group)
		if before == nil || after == nil {
			return
		}
		had, left := usableEndpoints(before), usableEndpoints(after.Resource)
		if had <= 0 || left < 0 || left*nearlyAll > had {
			return
		}
		if cluster, ok := g.index.clusterInUse(changed.key, changed.Selector); ok {
			problem := changed.origin().Errorf("endpoints", "this change leaves %s with %d of its %d usable endpoints, and the cluster is in use", describe(cluster), left, had)
			t.askApproval(changed.doc, problem, ifEmptyIsMeant).anyEditMayMend = true
		}
	}
	for r := range t.firstEdits() {
		judge(r.new)
		if r.new.key.Type == discovery.Cluster && r.old != nil && g.guarded(r.new.doc) {
			t.checkRepointed(r)
		}
	}
	for gone := range t.removals() { // it may have been overriding an empty one
		judge(gone)
	}
}

// checkRepointed asks for approval where a cluster that is in use leaves its endpoints for an
// assignment that has none, as after a slip in service_name.
func (t *trial) checkRepointed(r rewrite) {
	g, group := t.gate, r.new.Selector.Group()
	from, to := assignmentOf(r.old), assignmentOf(r.new)
	if from == to || from.Name == "" || to.Name == "" || len(g.index.referrers[r.new.key]) == 0 || check.MayBeEmpty(r.new.Resource) {
		return
	}
	if written := g.index.winner(to, group); written != nil && usableEndpoints(written.Resource) != 0 ||
		written == nil && (g.index.providers[to] != nil || g.pipeline.config.Generated().Get(to) != nil) {
		return
	}
	if before := t.served(group).Get(from); before != nil && usableEndpoints(before) > 0 {
		problem := r.new.origin().Errorf("eds_cluster_config", "this change moves %s, which is in use, from %d usable endpoints to %s, which has none",
			describe(r.new.key), usableEndpoints(before), describe(to))
		t.askApproval(r.new.doc, problem, ifEmptyIsMeant).anyEditMayMend = true
	}
}

// assignmentOf returns the zero key for a cluster without EDS.
func assignmentOf(cluster *entry) discovery.Key {
	for _, k := range cluster.references() {
		if k.Type == discovery.Endpoint {
			return k
		}
	}
	return discovery.Key{}
}

// clusterInUse returns a cluster that cannot do without the endpoints of an assignment, because
// something names it. It is a written one, or else the discovered cluster of the assignment's name.
func (x *index) clusterInUse(assignment discovery.Key, s *revision.Selector) (discovery.Key, bool) {
	overlaps := func(e *entry) bool { return e.Selector.Implies(s) || s.Implies(e.Selector) }
	for _, cluster := range x.referrers[assignment].Near(s) {
		if overlaps(cluster) && len(x.referrers[cluster.key]) > 0 && !check.MayBeEmpty(cluster.Resource) {
			return cluster.key, true
		}
	}
	k := discovery.Key{Type: discovery.Cluster, Name: assignment.Name}
	return k, x.providers[k] == nil && slices.ContainsFunc(x.referrers[k].Near(s), overlaps)
}

// usableEndpoints counts the endpoints that may get requests. It returns -1 if some come by LEDS.
func usableEndpoints(assignment *discovery.Resource) (n int) {
	m, _ := assignment.Message() // it was encoded from this very type
	for _, locality := range m.(*endpointv3.ClusterLoadAssignment).GetEndpoints() {
		if locality.GetLedsClusterLocalityConfig() != nil {
			return -1
		}
		for _, endpoint := range locality.GetLbEndpoints() {
			if revision.Usable(endpoint) {
				n++
			}
		}
	}
	return n
}
