package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/auth"
	"github.com/xdspilot/xdspilot/pilot/internal/fleet"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// callerOf says who makes a request, and why. Tokens and calls on loopback
// carry no identity, so the name that the caller gives stands in, marked as unverified.
func callerOf(r *http.Request) (fleet.Caller, error) {
	query := r.URL.Query()
	who := rollout.Printable(auth.Identity(r.Context()))
	switch claimed := rollout.Printable(query.Get("user")); {
	case who != "":
	case claimed != "":
		who = claimed + " (unverified)"
	default:
		who = "an unnamed caller"
	}
	if host, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		who += " from " + host
	}
	if len(query.Get("reason")) > api.MaxReason {
		return fleet.Caller{}, badRequest("the reason is over %d bytes", api.MaxReason)
	}
	return fleet.Caller{Identity: who, Reason: rollout.Printable(query.Get("reason"))}, nil
}

// An action is a command to the fleet.
type action func(context.Context, fleet.Caller) error

// act carries out a command for the caller of r. The fleet's log has the
// commands that changed something; the line written here covers refused ones too.
func (s *Server) act(r *http.Request, do action) error {
	caller, err := callerOf(r)
	if err != nil {
		return err
	}
	caller.Check = func(state api.Rollout) error { return checkUnchanged(r.URL.Query(), state) }
	err = do(r.Context(), caller)
	s.opts.Log.Info("operator command", zap.String("request", r.Pattern), zap.String("from", r.RemoteAddr),
		zap.String("who", caller.Identity), zap.String("reason", caller.Reason), zap.Error(err))
	return err
}

// checkUnchanged refuses a command whose caller has decided on a state that has passed.
func checkUnchanged(query url.Values, state api.Rollout) error {
	for _, part := range []struct{ param, what, now string }{
		{"latest", "the latest revision", state.Latest},
		{"serving", "the revision in service", state.Serving},
		{"phase", "the phase", string(state.Phase)},
		{"wave", "the wave", strconv.Itoa(state.Wave)},
	} {
		if seen := query.Get(part.param); seen != "" && seen != part.now {
			return requestError{http.StatusConflict, fmt.Errorf("nothing was done: %s is now %s, not %s", part.what, part.now, rollout.Printable(seen))}
		}
	}
	return nil
}

func describeCaller(r *http.Request) (api.Caller, error) {
	return api.Caller{Identity: rollout.Printable(auth.Identity(r.Context())), MayChange: auth.MayChange(r.Context())}, nil
}

// command makes a route that acts on the rollout and answers with its state.
func (s *Server) command(do action) func(*http.Request) (api.Rollout, error) {
	return func(r *http.Request) (api.Rollout, error) {
		err := s.act(r, do)
		return s.opts.Fleet.State(), err
	}
}

// decodeOptional is decode for a request that may have no body.
func decodeOptional(r *http.Request, limit int64, into any) error {
	if err := decode(r, limit, into); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (s *Server) rollback(r *http.Request) (api.Rollout, error) {
	var request api.RollbackRequest
	if err := decodeOptional(r, 1<<10, &request); err != nil {
		return api.Rollout{}, err
	}
	return s.command(func(ctx context.Context, caller fleet.Caller) error {
		return s.opts.Fleet.Rollback(ctx, caller, request.Revision, request.Hold)
	})(r)
}

func (s *Server) clearRollback(r *http.Request) (api.Rollout, error) {
	return s.command(func(ctx context.Context, caller fleet.Caller) error {
		return s.opts.Fleet.ClearRollback(ctx, caller, r.URL.Query().Get("force") == "true")
	})(r)
}

// mark marks a revision as bad for a POST, and takes the mark off for a DELETE.
func (s *Server) mark(r *http.Request) (api.Rollout, error) {
	return s.command(func(ctx context.Context, caller fleet.Caller) error {
		name := r.URL.Query().Get("revision")
		if name == "" {
			return badRequest("name a revision; pilot history lists them")
		}
		return s.opts.Fleet.MarkBad(ctx, caller, name, r.Method == http.MethodPost)
	})(r)
}

func (s *Server) approve(r *http.Request) (api.Approved, error) {
	var request api.ApproveRequest
	if err := decodeOptional(r, 1<<20, &request); err != nil {
		return api.Approved{}, err
	}
	known := s.opts.Gate.Documents()
	for _, name := range request.Documents {
		if !slices.ContainsFunc(known, func(v source.Verdict) bool { return v.Name == name }) {
			return api.Approved{}, notFound("no document %q: pilot status names those that are held", rollout.Printable(name))
		}
	}
	approved := api.Approved{Documents: []string{}}
	err := s.act(r, func(ctx context.Context, caller fleet.Caller) error {
		names, err := s.opts.Fleet.Approve(ctx, caller, request.Edits, request.Documents...)
		approved.Documents = append(approved.Documents, names...)
		return err
	})
	return approved, err
}

// settle takes word that pilot wait has passed on a revision, which then need
// not stay in service any longer to earn its place in history. The caller has
// only the right to read, so the word counts only for the revision in service.
func (s *Server) settle(r *http.Request) (api.Rollout, error) {
	name, state := r.URL.Query().Get("revision"), s.opts.Fleet.State()
	if state.Phase != api.Complete || name == "" || name != state.Serving {
		return state, requestError{http.StatusConflict, errors.New("only the revision that everyone is served can be settled")}
	}
	return state, s.opts.Fleet.Settle(r.Context(), name)
}

func (s *Server) setLogLevel(w http.ResponseWriter, r *http.Request) {
	before := s.opts.LogLevel.Level()
	s.opts.LogLevel.ServeHTTP(w, r)
	if now := s.opts.LogLevel.Level(); now != before {
		// The level has changed whether or not this can be recorded, and act logs a failure.
		_ = s.act(r, func(ctx context.Context, caller fleet.Caller) error {
			return s.opts.Fleet.Record(ctx, caller, "set a replica's log level to "+now.String())
		})
	}
}
