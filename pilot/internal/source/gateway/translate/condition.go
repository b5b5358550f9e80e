package translate

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The types of condition that several kinds have. Each is also the reason for which it is true.
const (
	Accepted     = "Accepted"
	ResolvedRefs = "ResolvedRefs"
	Programmed   = "Programmed"
)

// maxMessage keeps a message far below what the API server takes.
const maxMessage = 2048

// Conditions have neither a generation nor a time yet.
type Conditions []metav1.Condition

// A Fault is why a condition is false.
type Fault struct{ Reason, Message string }

// Faultf returns a fault with one of the API's reasons.
func Faultf[Reason ~string](reason Reason, format string, args ...any) *Fault {
	return &Fault{string(reason), fmt.Sprintf(format, args...)}
}

// Judge adds a condition that is true unless there is a fault. The first fault gives the reason,
// and all are in the message.
func (c *Conditions) Judge(condition string, faults ...*Fault) {
	var all Fault
	for _, f := range faults {
		switch {
		case f == nil:
		case all.Reason == "":
			all = *f
		case !strings.Contains(all.Message, f.Message):
			all.Message += "; " + f.Message
		}
	}
	if all.Reason == "" {
		c.Set(condition, metav1.ConditionTrue, &Fault{Reason: condition[strings.LastIndexByte(condition, '/')+1:]})
	} else {
		c.Set(condition, metav1.ConditionFalse, &all)
	}
}

// Set adds a condition.
func (c *Conditions) Set(condition string, status metav1.ConditionStatus, why *Fault) {
	message := why.Message
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	*c = append(*c, metav1.Condition{Type: condition, Status: status, Reason: why.Reason, Message: message})
}

// True reports whether a condition is there, and true.
func (c Conditions) True(condition string) bool { return meta.IsStatusConditionTrue(c, condition) }
