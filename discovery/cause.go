package discovery

import (
	"slices"
	"time"
)

// maxReasons bounds what is kept for a proxy that falls far behind.
const maxReasons = 8

// A cause says why a push is due. It is immutable; nil means that there is none.
type cause struct {
	reasons     []string
	changedAt   time.Time // of the oldest change
	publishedAt time.Time // when that left the debouncer
}

func newCause(reason string) *cause {
	now := time.Now()
	return &cause{[]string{reason}, now, now}
}

// then merges a later cause into c, keeping the newest reasons.
func (c *cause) then(later *cause) *cause {
	if c == nil {
		return later
	}
	if later == nil {
		return c
	}
	merged := *c
	merged.changedAt = earliest(c.changedAt, later.changedAt)
	merged.reasons = slices.Clip(c.reasons)
	for _, reason := range later.reasons {
		if !slices.Contains(merged.reasons, reason) {
			merged.reasons = append(merged.reasons, reason)
		}
	}
	merged.reasons = merged.reasons[max(len(merged.reasons)-maxReasons, 0):]
	return &merged
}
