package lookup

import (
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// Health implements [source.Source]. The source has no part while it follows no name.
func (s *Source) Health() (health source.Health) {
	type failure struct {
		name    string
		err     error
		dialled bool
	}
	var failures, harmful []failure
	s.mu.Lock()
	idle := len(s.entries) == 0
	for e := range s.troubled {
		if e.err != nil {
			failures = append(failures, failure{e.name, e.err, e.dialled && e.answer.Assignment != nil})
		}
		if e.answer.Warning != "" {
			health.Warnings = append(health.Warnings, e.name+": "+e.answer.Warning)
		}
	}
	s.mu.Unlock()
	if idle {
		return health
	}

	slices.Sort(health.Warnings)
	for _, f := range failures {
		if f.dialled || s.Serves == nil || s.Serves(f.name) {
			harmful = append(harmful, f)
		}
	}
	part := source.PartHealth{Name: s.system.Kind, Synced: s.synced.HasSynced()}
	if harmful != nil {
		failures = harmful
	}
	if failures != nil {
		first := slices.MinFunc(failures, func(a, b failure) int { return strings.Compare(a.name, b.name) })
		if len(failures) > 1 {
			first.name += fmt.Sprintf(" and %d more", len(failures)-1)
		}
		if harmful != nil {
			part.Error = fmt.Sprintf("%s: %v", first.name, first.err)
		} else { // as for a retired service, whose name only history has
			health.Warnings = append(health.Warnings, fmt.Sprintf("%s, which no revision in service needs: %v", first.name, first.err))
		}
	}
	health.Parts = []source.PartHealth{part}
	return health
}

// setError notes the outcome of a read. So that an outage is two lines and not two for each name,
// only the first name to fail and the last to recover are logged above debug level. The caller holds mu.
func (s *Source) setError(e *entry, err error) {
	failed := e.err != nil
	if e.err = err; err == nil && e.answer.Warning == "" {
		delete(s.troubled, e)
	} else {
		s.troubled[e] = true
	}
	if failed == (err != nil) {
		return
	}
	level, message := zap.InfoLevel, s.system.Title+" answers again"
	if err != nil {
		level, message = zap.WarnLevel, s.system.Title+" gives no answer; any endpoints that it gave stay in service"
	}
	for other := range s.troubled {
		if other != e && other.err != nil && other.answered {
			level = zap.DebugLevel
			break
		}
	}
	s.log.Log(level, message, zap.String("name", e.name), zap.Error(err))
}

func (s *Source) logWarning(e *entry, warning string) {
	if warning != "" && warning != e.answer.Warning {
		s.log.Warn("some endpoints are left out", zap.String("name", e.name), zap.String("problem", warning))
	}
}
