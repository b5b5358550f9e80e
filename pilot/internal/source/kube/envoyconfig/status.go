package envoyconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

const (
	conditionAccepted = "Accepted"
	conditionSynced   = "Synced"
	reasonPending     = "Pending"

	maxMessage = 4 << 10
)

// patch is a JSON patch (RFC 6902) of a status.
type patch []operation

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// set adds or replaces a field of the status.
func set(field string, value any) operation { return operation{"add", "/status/" + field, value} }

// stoppedReasons has the reason for each phase in which a rollout does not go on by itself.
var stoppedReasons = map[string]string{
	"halted": "Halted", "aborted": "Aborted", "rolled-back": "RolledBack", "paused": "Paused", "frozen": "Frozen",
}

// report returns what this replica has to say of an object. The certificate is a problem with one
// that the object uses, or is empty.
func (o judged) report(p source.Progress, certificate string) Report {
	r := Report{Counts: Counts{Holding: p.Applied, Pending: p.Pending, Refusing: p.Refusing}, Refusal: truncate(p.Refusal)}
	switch {
	case p.Stopped != "":
		r.Reason, r.Message = cmp.Or(stoppedReasons[p.Stopped], reasonPending), cmp.Or(p.StoppedWhy, "the rollout has not reached every proxy")
	case p.Withheld != "":
		r.Reason, r.Message = "Withheld", p.Withheld
	case certificate != "":
		r.Reason, r.Message = "BadCertificate", certificate
	case o.verdict.Lacks != "":
		r.Reason, r.Message = "Incomplete", o.verdict.Lacks
	}
	r.Message = truncate(r.Message)
	// Other replicas may have accepted a spec that this one's gate holds. It does not serve that one.
	if o.served != nil && (!o.verdict.Held || o.served.Generation != o.Generation) {
		r.Generation = o.served.Generation
	}
	return r
}

// reportPatch returns what brings a replica's own entry up to date.
func (o judged) reportPatch(replica string, report Report) patch {
	if written, ok := o.Status.Replicas[replica]; ok && written == report {
		return nil
	}
	return patch{set("replicas/"+replica, report)}
}

// summaryPatch returns the leader's part: it sums up the reports of the live replicas and removes
// those of the dead. If the Synced condition turns to a reason that needs a person, it returns that too.
func (o judged) summaryPatch(own Report, replicas []string, dead map[string]bool) (p patch, alarm *metav1.Condition) {
	for name := range o.Status.Replicas {
		if dead[name] {
			// Removing what another leader has just removed would fail the whole patch.
			entry := set("replicas/"+name, Report{})
			p = append(p, entry, operation{Op: "remove", Path: entry.Path})
		}
	}

	// The leader's own reason comes straight from it, since an older CRD drops that field of a report.
	total := Report{Reason: own.Reason, Message: own.Message}
	lagging := 0
	for _, name := range replicas {
		report := o.Status.Replicas[name]
		total.Holding += report.Holding
		total.Pending += report.Pending
		total.Refusing += report.Refusing
		total.Refusal = max(total.Refusal, report.Refusal)
		if report.Generation != o.Generation {
			lagging++
		} else if total.Reason == "" {
			total.Reason, total.Message = report.Reason, report.Message
		}
	}
	if o.Status.Proxies == nil || *o.Status.Proxies != total.Counts {
		p = append(p, set("proxies", total.Counts))
	}

	conditions := slices.Clone(o.Status.Conditions)
	changed := false
	for _, c := range []metav1.Condition{acceptedCondition(o.verdict), syncedCondition(o.verdict, total, lagging)} {
		c.ObservedGeneration, c.Message = o.Generation, truncate(c.Message)
		changed = meta.SetStatusCondition(&conditions, c) || changed
	}
	if !changed {
		return p, nil
	}
	was, now := meta.FindStatusCondition(o.Status.Conditions, conditionSynced), meta.FindStatusCondition(conditions, conditionSynced)
	if now.Status == metav1.ConditionFalse && now.Reason != reasonPending &&
		(was == nil || was.Reason != now.Reason || was.ObservedGeneration != now.ObservedGeneration) {
		alarm = now
	}
	return append(p, set("conditions", conditions)), alarm
}

// acceptedPatch returns what keeps the spec in service for replicas to come.
func (o judged) acceptedPatch() patch {
	if o.served.generation() <= o.Status.LastAccepted.generation() {
		return nil
	}
	return patch{set("lastAccepted", o.served)}
}

func acceptedCondition(verdict source.Verdict) metav1.Condition {
	problems := make([]string, len(verdict.Problems))
	for i, problem := range verdict.Problems {
		problems[i] = problem.Error()
	}
	c := metav1.Condition{Type: conditionAccepted, Status: metav1.ConditionFalse, Message: strings.Join(problems, "\n")}
	switch {
	case verdict.NeedsApproval:
		c.Reason = "NeedsApproval"
	case verdict.Held:
		c.Reason = "Invalid"
	default:
		c.Status, c.Reason = metav1.ConditionTrue, "Accepted"
	}
	return c
}

func syncedCondition(verdict source.Verdict, total Report, lagging int) metav1.Condition {
	c := metav1.Condition{Type: conditionSynced, Status: metav1.ConditionFalse}
	switch {
	case verdict.Held:
		c.Reason, c.Message = "NotAccepted", "this spec is not served"
	case total.Reason != "" && (total.Refusing == 0 || total.Reason == stoppedReasons["halted"]):
		c.Reason, c.Message = total.Reason, total.Message
	case lagging > 0:
		c.Reason, c.Message = reasonPending, fmt.Sprintf("replicas that do not serve this spec yet: %d", lagging)
	case total.Refusing > 0:
		c.Reason, c.Message = "Refused", total.Refusal
	case total.Pending > 0:
		c.Reason, c.Message = reasonPending, fmt.Sprintf("proxies that do not hold this spec yet: %d", total.Pending)
	default:
		c.Status, c.Reason = metav1.ConditionTrue, "Synced"
	}
	return c
}

func truncate(message string) string {
	if len(message) > maxMessage {
		message = message[:maxMessage] + "…"
	}
	// Anything else would come back from the API server changed, and be written again.
	return strings.ToValidUTF8(message, "")
}
