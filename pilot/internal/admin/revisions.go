package admin

import (
	"errors"
	"io"
	"net/http"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/diff"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

func (s *Server) rollout(*http.Request) (api.Rollout, error) { return s.rolloutState(), nil }

func (s *Server) rolloutState() api.Rollout {
	state := s.opts.Rollout.State()
	answer := api.Rollout{
		Phase: api.Phase(state.Phase), Latest: state.Latest, Serving: state.Serving,
		Since: state.Since, Message: state.Message,
		Waves: state.Waves.Strings(), Wave: state.Wave, NextWave: state.NextWave,
		Concerned: state.Concerned, Reached: state.Reached, Acknowledged: state.Acknowledged,
	}
	if r := state.Refusal; r != nil {
		answer.Refusal = &api.RefusalGroup{Refusal: refusalOf(r.Refusal), Count: 1, Proxies: []string{r.Proxy}}
	}
	return answer
}

func (s *Server) history(*http.Request) (api.History, error) {
	history := api.History{Revisions: []api.Revision{}}
	for _, r := range s.opts.Rollout.History() {
		history.Revisions = append(history.Revisions, api.Revision{
			Name: r.Name, At: r.At, Cause: r.Cause, Latest: r.Latest, Serving: r.Serving,
			Accepted: r.Accepted, Refused: r.Refused, Proxies: r.Proxies,
		})
		if r.Previous {
			history.Previous = r.Name
		}
	}
	return history, nil
}

func (s *Server) diff(r *http.Request) (api.Diff, error) {
	from, err := s.opts.Rollout.Config(r.URL.Query().Get("from"))
	if err != nil {
		return api.Diff{}, err
	}
	to, err := s.opts.Rollout.Config(r.URL.Query().Get("to"))
	if err != nil {
		return api.Diff{}, err
	}
	return s.compare(from, to, false)
}

func (s *Server) compare(from, to *revision.Config, live bool) (api.Diff, error) {
	result, err := diff.Configs(from, to, live)
	// Between revisions that were accepted already, these can only be warnings.
	for _, problem := range Problems(diff.InPlace(from, to)) {
		problem.Severity = string(config.Warning)
		result.Problems = append(result.Problems, problem)
	}
	result.Reach = &api.Reach{}
	impact := rollout.NewImpact(from, to, live)
	for _, p := range s.opts.Rollout.Proxies() {
		result.Reach.Connected++
		if _, reached := impact.On(p.Proxy); reached {
			result.Reach.Proxies++
		}
	}
	return result, err
}

func (s *Server) rollback(r *http.Request) (api.Rollout, error) {
	var request api.RollbackRequest
	if err := decode(r, 1<<10, &request); err != nil && !errors.Is(err, io.EOF) {
		return api.Rollout{}, err
	}
	return s.command(func() error { return s.opts.Rollout.Rollback(r.Context(), request.Revision) })(r)
}

func (s *Server) clearRollback(r *http.Request) (api.Rollout, error) {
	return s.command(func() error { return s.opts.Rollout.ClearRollback(r.Context()) })(r)
}

// command makes a route that acts on the rollout and answers with its state.
func (s *Server) command(act func() error) func(*http.Request) (api.Rollout, error) {
	return func(r *http.Request) (api.Rollout, error) {
		err := act()
		s.audit(r, zap.Error(err))
		return s.rolloutState(), err
	}
}

func (s *Server) audit(r *http.Request, outcome zap.Field) {
	s.opts.Log.Info("operator command", zap.String("request", r.Pattern), zap.String("from", r.RemoteAddr), outcome)
}
