// Package fleet makes replicas act as one server.
package fleet

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// Options configure a Replica.
type Options = rollout.Options

// A Replica is one server's part in a fleet. So far it passes on to its controller.
type Replica struct {
	*rollout.Controller
	Approver func(...string) []string
}

var errNotYet = fmt.Errorf("%w: this server cannot do that yet", ErrNotNow)

func (r *Replica) Rollback(ctx context.Context, _ Caller, prefix string, hold bool) error {
	if hold {
		return errNotYet
	}
	return r.Controller.Rollback(ctx, prefix)
}
func (r *Replica) RollbackTarget(string) (string, error) { return "", errNotYet }
func (r *Replica) ClearRollback(ctx context.Context, _ Caller, _ bool) error {
	return r.Controller.ClearRollback(ctx)
}
func (r *Replica) MarkBad(context.Context, Caller, string, bool) error { return errNotYet }
func (r *Replica) Freeze(context.Context, Caller) error                { return errNotYet }
func (r *Replica) Unfreeze(context.Context, Caller) error              { return errNotYet }
func (r *Replica) Promote(context.Context, Caller) error               { return errNotYet }
func (r *Replica) Pause(context.Context, Caller) error                 { return r.Controller.Pause() }
func (r *Replica) Resume(context.Context, Caller) error                { return r.Controller.Resume() }
func (r *Replica) Abort(context.Context, Caller) error                 { return r.Controller.Abort() }
func (r *Replica) Approve(_ context.Context, _ Caller, documents ...string) ([]string, error) {
	return r.Approver(documents...), nil
}
func (r *Replica) Settle(context.Context, string) error         { return nil }
func (r *Replica) Record(context.Context, Caller, string) error { return nil }
func (r *Replica) Log() []Entry                                 { return nil }
func (r *Replica) Fleet() Fleet                                 { return Fleet{} }
func (r *Replica) Store() store.Store                           { return nil }

func (r *Replica) NotReady() string {
	if r.State().Latest == "" {
		return "the server has no config yet"
	}
	return ""
}

func (r *Replica) State() State {
	s := r.Controller.State()
	return State{
		Phase: s.Phase, Latest: s.Latest, Serving: s.Serving, Read: s.Latest, Since: s.Since, Message: s.Message,
		Waves: s.Waves, Wave: s.Wave, NextWave: s.NextWave, Refusal: s.Refusal, Tally: s.Tally,
	}
}

func (r *Replica) History() (history []Revision) {
	for _, h := range r.Controller.History() {
		history = append(history, Revision{
			Name: h.Name, Cause: h.Cause, At: h.At, Latest: h.Latest, Serving: h.Serving, Previous: h.Previous,
			Accepted: h.Accepted, Refused: h.Refused, Proxies: h.Proxies,
		})
	}
	return history
}

// LiveDigest stands for a config's resources of one type, so that replicas can be compared.
func LiveDigest(config *revision.Config, t discovery.Type) string {
	hash := sha256.New()
	for entry := range config.All() {
		if entry.Resource.Key().Type == t {
			hash.Write([]byte(entry.Resource.Version()))
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:6])
}
