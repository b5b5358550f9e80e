package check

import (
	"fmt"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

const typeKey = "@type"

// A site is the place of the message that a rule is looking at. Rules are its
// methods, and the paths that they report start at that message.
type site struct{ config.Place }

// refuse reports an error, with a hint on how to mend it.
func (at site) refuse(path, message, hint string) { at.Report(config.Error, path, message, hint) }

func (at site) warn(path, message, hint string) { at.Report(config.Warning, path, message, hint) }

func (at site) errorf(path, format string, args ...any) {
	at.refuse(path, fmt.Sprintf(format, args...), "")
}

func (at site) warnf(path, format string, args ...any) {
	at.warn(path, fmt.Sprintf(format, args...), "")
}

// notBoth refuses two fields that exclude each other, at the first of them.
func (at site) notBoth(field string, isSet bool, other string, otherIsSet bool) {
	if isSet && otherIsSet {
		at.errorf(field, "%s and %s cannot both be set", other, field)
	}
}
