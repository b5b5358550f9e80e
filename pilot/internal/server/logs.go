package server

import (
	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// maxLoggedProblems is for one document. Status has them all.
const maxLoggedProblems = 10

func logVerdict(log *zap.Logger, status source.Verdict) {
	if len(status.Problems) == 0 {
		return
	}
	log = log.With(zap.String("file", status.Name))
	held := "held; its last good content stays in service"
	if status.AcceptedDigest == "" {
		held = "held; nothing of it is served"
	}
	logged := 0
	for _, problem := range status.Problems {
		if status.Held && problem.Severity != config.Error {
			continue
		}
		if logged++; logged > maxLoggedProblems {
			log.Warn("there are more problems; pilot status lists them", zap.Int("problems", len(status.Problems)))
			return
		}
		if status.Held {
			log.Error(held, zap.String("problem", problem.Error()))
		} else {
			log.Warn("warning", zap.String("problem", problem.Error()))
		}
	}
}

// logUpdate takes the revision of the update before, which is empty for the first.
func logUpdate(log *zap.Logger, update gate.Update, previous string) {
	revision := update.Config.Revision()
	level, message := zap.DebugLevel, "accepted" // endpoints may change many times a second
	if previous == "" {
		level, message = zap.InfoLevel, "ready"
	} else if revision != previous {
		level = zap.InfoLevel
	}
	if entry := log.Check(level, message); entry != nil {
		entry.Write(zap.String("revision", revision), zap.String("change", update.Reason))
	}
}

// logEvent leaves out refusals, which the rollout logs with the place of their cause.
func logEvent(log *zap.Logger, e discovery.Event) {
	level, message := zap.DebugLevel, ""
	switch e.Kind {
	case discovery.Connected:
		message = "connected"
	case discovery.Disconnected:
		message = "disconnected"
	case discovery.Sent:
		message = "sent"
	case discovery.Acked:
		message = "acknowledged"
	case discovery.Stuck:
		level, message = zap.WarnLevel, "a proxy has not acknowledged a change in time"
	case discovery.Limited:
		level, message = zap.WarnLevel, "a client is past a limit"
	default:
		return
	}
	if (e.Kind == discovery.Connected || e.Kind == discovery.Disconnected) && e.Proxy.Protocol() != "rest" {
		level = zap.InfoLevel
	}
	entry := log.Check(level, message)
	if entry == nil {
		return
	}
	var fields []zap.Field
	if e.Proxy != nil {
		fields = append(fields, zap.String("proxy", e.Proxy.Node().GetId()), zap.String("address", e.Proxy.Address()))
		if identity := e.Proxy.Identity(); identity != "" {
			fields = append(fields, zap.String("identity", identity))
		}
	}
	if e.Version != "" {
		fields = append(fields, zap.Stringer("type", e.Type), zap.String("version", e.Version))
	}
	if e.Kind == discovery.Sent {
		fields = append(fields, zap.Int("resources", e.Resources), zap.Int("bytes", e.Bytes), zap.Strings("reasons", e.Reasons))
	}
	if e.Limit != "" {
		fields = append(fields, zap.String("limit", e.Limit))
	}
	entry.Write(append(fields, zap.Error(e.Err))...)
}
