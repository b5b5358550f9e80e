package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/status"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
)

// brief is how long the status of an edit waits for it to roll out. Without waves that is enough,
// and each edit costs one write.
const brief = time.Second

// reasonOfPhase gives the reason of the condition [status.RolledOut] while a rollout does not go on.
var reasonOfPhase = map[api.Phase]string{api.Halted: reasonHalted, api.Aborted: "Aborted", api.Paused: "Paused", api.Frozen: "Frozen", api.RolledBack: "RolledBack"}

// report is what statuses are made from.
type report struct {
	outcomes map[translate.ID]any
	gateways map[translate.ID]*translate.Gateway
	// dirty has the objects whose status may be out of date.
	dirty map[translate.ID]bool
	leads bool

	rollout *Rollout
	// unrolled has the Gateways and routes that the fleet does not serve as they are, and since when.
	unrolled map[translate.ID]time.Time
	// unaccepted has the documents that the gate has not been seen to accept, and why, once that is known.
	unaccepted map[string]string
	refusals   map[string]string // by node cluster

	crdProblem, ca, caProblem string
}

func newReport() report {
	return report{
		outcomes: map[translate.ID]any{}, gateways: map[translate.ID]*translate.Gateway{},
		dirty: map[translate.ID]bool{}, unaccepted: map[string]string{},
	}
}

func (r *run) noteOutcomes(outcomes map[translate.ID]any, first bool) {
	gatewaysChanged := first
	for id, outcome := range outcomes {
		r.dirty[id] = true
		if r.outcomes[id] = outcome; outcome == nil {
			delete(r.outcomes, id)
		}
		if g, _ := outcome.(*translate.Gateway); id.Kind == translate.KindGateway && g != r.gateways[id] {
			if r.gateways[id], gatewaysChanged = g, true; g == nil {
				delete(r.gateways, id)
			}
		}
	}
	if gatewaysChanged {
		r.admit()
	}
}

func (r *run) touchAll(kind string) {
	for _, w := range r.objects[kind] {
		r.dirty[w.ID] = true
	}
}

// lookAround reads what is too costly to read at every step.
func (r *run) lookAround() {
	refusals, ca := r.options.Refusals(), r.ca
	if r.caProblem = ""; r.options.Envoys.TokenAudience != "" {
		if text, err := r.options.Envoys.ReadCA(); err == nil {
			ca = text
		} else {
			r.caProblem = fmt.Sprintf("the Envoys of Gateways keep the CA that they have: %v", err)
		}
	}
	if ca != r.ca || !maps.Equal(refusals, r.refusals) {
		r.ca, r.refusals = ca, refusals
		r.touchAll(translate.KindGateway)
	}
}

// followRollout finds what the fleet does not serve yet, at the cost of the difference.
func (r *run) followRollout() {
	old, now := r.rollout, r.options.Rollout()
	if r.rollout = now; now == nil {
		return
	}
	sameRevisions := old != nil && old.Serving.Revision() == now.Serving.Revision() && old.Newest.Revision() == now.Newest.Revision()
	if !sameRevisions || old.Phase != now.Phase || old.Why != now.Why && now.Phase != api.Progressing {
		unrolled := map[translate.ID]time.Time{}
		for id := range translate.Differing(now.Serving, now.Newest) {
			unrolled[id], r.dirty[id] = cmp.Or(r.unrolled[id], time.Now()), true
		}
		for id := range r.unrolled {
			r.dirty[id] = true
		}
		r.unrolled = unrolled
	}
	r.blame.settle(now, r.unrolled)
}

// followVerdicts finds the documents that the gate holds. That is rare, since what it checks of one
// route has been checked before: it takes a clash with an EnvoyConfig, or an expired certificate.
func (r *run) followVerdicts() {
	for name, before := range r.unaccepted {
		verdict, known := r.sink.Verdict(name)
		var problem string
		if err := verdict.Problems.Err(); verdict.Held && err != nil {
			problem = err.Error()
		}
		if r.unaccepted[name] = problem; !known || verdict.Accepted() {
			delete(r.unaccepted, name)
		}
		if problem != before {
			r.dirty[translate.ParseID(name)] = true
		}
	}
}

// publish has the leader write to the cluster whatever may be out of date there.
func (r *run) publish() {
	for _, id := range r.deployer.Take() {
		r.dirty[id] = true
	}
	if r.rollout == nil {
		return
	}
	r.followVerdicts()
	if problem := r.missingCRDs(); problem != r.crdProblem {
		r.crdProblem = problem
		r.touchAll(translate.KindGatewayClass)
	}
	if r.followLease(); !r.leads {
		clear(r.dirty)
		return
	}
	r.steerFallbacks()
	for id := range r.dirty {
		if id.Kind == translate.KindGateway {
			r.deployer.Reconcile(id, r.gateways[id], r.ca)
			for _, set := range cmp.Or(r.gateways[id], &translate.Gateway{}).Sets {
				r.writeStatus(set.ID)
			}
		}
		if since, unrolled := r.unrolled[id]; !unrolled || r.rollout.Phase != api.Progressing || time.Since(since) >= brief {
			r.writeStatus(id)
			delete(r.dirty, id)
		}
	}
	if len(r.dirty) == 0 {
		r.dirty = map[translate.ID]bool{} // a map that was large once is slow to range over
	}
}

// steerFallbacks ends the fallbacks that are over, and sets edits aside after a halt.
func (r *run) steerFallbacks() {
	for _, f := range r.fallbacks.byKey {
		if o, _ := r.standing(f.Object); !f.fits(o) || f.Reason == reasonWaiting && r.rollout.Phase == api.Complete {
			r.fallbacks.put(f.Object, nil)
		}
	}
	named := func(id translate.ID) bool {
		route, _ := r.outcomes[id].(*translate.Route)
		return route != nil && slices.ContainsFunc(strings.Fields(r.rollout.Why), route.SendsTo)
	}
	for _, f := range r.blame.judge(r.rollout, scene{r.standing, named, len(r.fallbacks.byKey)}) {
		r.options.Log.Warn("an edit is set aside", zap.Stringer("object", f.Object), zap.String("reason", f.Message))
		r.fallbacks.put(f.Object, f)
	}
}

func (r *run) followLease() {
	leads := r.member.Group().Leads()
	switch {
	case leads && !r.leads:
		for _, k := range kinds {
			if !k.core {
				r.touchAll(k.name)
			}
		}
		for _, id := range r.deployer.Owners() {
			r.dirty[id] = true
		}
	case r.leads && !leads:
		r.deployer.Resign()
		r.writer.Resign()
	}
	r.leads = leads
}

func (r *run) writeStatus(id translate.ID) {
	w := r.object(id)
	if w == nil {
		r.writer.Forget(id)
	} else if want := r.statusOf(w); want != nil {
		r.writer.Write(id, w.Observed, want)
	}
}

// statusOf returns the status that an object should have, or nil if that is another controller's to say.
func (r *run) statusOf(w *watched) any {
	aside := r.fallbacks.fault(w.Object)
	if aside != nil && !w.IsRoute() {
		return status.SetAside(w.Status, w.Generation, aside)
	}
	switch old := w.Status.(type) {
	case gatewayv1.GatewayClassStatus:
		var crds *translate.Fault
		if r.crdProblem != "" {
			crds = translate.Faultf(gatewayv1.GatewayClassReasonUnsupportedVersion, "%s", r.crdProblem)
		}
		if class, ours := r.outcomes[w.ID].(*translate.Class); ours {
			return status.Class(class, old, crds)
		}
	case gatewayv1.GatewayStatus:
		if g := r.gateways[w.ID]; g != nil {
			return status.Gateway(g, old, r.runningOf(g))
		}
	case gatewayv1.ListenerSetStatus:
		if g := r.gateways[translate.GatewayOfSet(w.Object)]; g != nil {
			set := g.Sets[slices.IndexFunc(g.Sets, func(set *translate.ListenerSet) bool { return set.ID == w.ID })]
			return status.ListenerSet(set, old, r.runningOf(g))
		}
	case gatewayv1.RouteStatus:
		route, _ := r.outcomes[w.ID].(*translate.Route)
		return status.Route(route, old, cmp.Or(aside, r.rolloutFault(w.Object)))
	case gatewayv1.PolicyStatus:
		policy, _ := r.outcomes[w.ID].(*translate.Policy)
		return status.Policy(policy, old)
	}
	return nil
}

func (r *run) runningOf(g *translate.Gateway) status.Running {
	running := status.Running{Attached: r.translator.Attached, Rollout: r.rolloutFault(g.Object)}
	running.Addresses, running.Envoys = r.deployer.State(g)
	if message, refused := r.refusals[g.Key()]; refused {
		running.Rollout = translate.Faultf("Refused", "an Envoy refuses its config: %s", message)
	}
	for _, name := range slices.Sorted(maps.Keys(r.unaccepted)) {
		if problem := r.unaccepted[name]; problem != "" && translate.ParseID(name) == g.ID {
			running.Rollout = translate.Faultf("Held", "%s", problem)
		}
	}
	return running
}

func (r *run) rolloutFault(o *translate.Object) *translate.Fault {
	if _, unrolled := r.unrolled[o.ID]; !unrolled {
		return nil
	}
	if reason, stopped := reasonOfPhase[r.rollout.Phase]; stopped && (reason != reasonHalted || !r.blame.undecided(o)) {
		return translate.Faultf(reason, "%s", r.rollout.Why)
	}
	return translate.Faultf(gatewayv1.RouteReasonPending, "its rollout is under way")
}
