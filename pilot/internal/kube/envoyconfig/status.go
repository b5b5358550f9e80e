package envoyconfig

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/compile"
)

const (
	conditionAccepted = "Accepted"
	conditionSynced   = "Synced"

	maxMessage = 4 << 10
)

// patch is a JSON merge patch of a status. A nil value deletes.
type patch map[string]any

// reportPatch returns what brings a replica's own entry up to date.
func reportPatch(status Status, replica string, report Report) patch {
	if written, ok := status.Replicas[replica]; ok && written == report {
		return nil
	}
	return patch{"replicas": patch{replica: report}}
}

// summaryPatch returns the leader's part: it sums up the reports of the live
// replicas and removes the rest.
func summaryPatch(object *Object, verdict compile.DocumentStatus, replicas []string) patch {
	p, dead := patch{}, patch{}
	for name := range object.Status.Replicas {
		if !slices.Contains(replicas, name) {
			dead[name] = nil
		}
	}
	if len(dead) > 0 {
		p["replicas"] = dead
	}

	var total Report
	lagging := 0
	for _, name := range replicas {
		report := object.Status.Replicas[name]
		total.Holding += report.Holding
		total.Pending += report.Pending
		total.Refusing += report.Refusing
		total.Refusal = max(total.Refusal, report.Refusal)
		if report.Generation != object.Generation {
			lagging++
		}
	}
	if !reflect.DeepEqual(object.Status.Proxies, &total.Counts) {
		p["proxies"] = total.Counts
	}

	conditions := slices.Clone(object.Status.Conditions)
	for _, c := range []metav1.Condition{acceptedCondition(verdict), syncedCondition(verdict, total, lagging)} {
		c.ObservedGeneration, c.Message = object.Generation, truncate(c.Message)
		if meta.SetStatusCondition(&conditions, c) {
			p["conditions"] = conditions
		}
	}
	return p
}

func acceptedCondition(verdict compile.DocumentStatus) metav1.Condition {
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

func syncedCondition(verdict compile.DocumentStatus, total Report, lagging int) metav1.Condition {
	c := metav1.Condition{Type: conditionSynced, Status: metav1.ConditionFalse}
	switch {
	case verdict.Held:
		c.Reason, c.Message = "NotAccepted", "this spec is not served"
	case lagging > 0:
		c.Reason, c.Message = "Pending", fmt.Sprintf("replicas that do not serve this spec yet: %d", lagging)
	case total.Refusing > 0:
		c.Reason, c.Message = "Refused", total.Refusal
	case total.Pending > 0:
		c.Reason, c.Message = "Pending", fmt.Sprintf("proxies that do not hold this spec yet: %d", total.Pending)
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
