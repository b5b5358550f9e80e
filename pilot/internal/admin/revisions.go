package admin

import (
	"net/http"

	"github.com/xdspilot/xdspilot/pilot/internal/admin/diff"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

func (s *Server) diff(r *http.Request) (api.Diff, error) {
	return s.compareRevisions(r.URL.Query().Get("from"), r.URL.Query().Get("to"), false)
}

// rollbackPreview shows what a rollback would change, and fails where the rollback would.
func (s *Server) rollbackPreview(r *http.Request) (api.Diff, error) {
	target, err := s.opts.Fleet.RollbackTarget(r.URL.Query().Get("revision"))
	if err != nil {
		return api.Diff{}, err
	}
	// The live layer is compared too, since an assignment can go back with its cluster.
	state := s.opts.Fleet.State()
	if target != state.Serving || state.Phase != api.Progressing && state.Phase != api.Paused {
		return s.compareRevisions(state.Serving, target, true)
	}
	// Everyone but the canaries has the target already.
	from, to, err := s.configs(state.Latest, target)
	if err != nil {
		return api.Diff{}, err
	}
	result, err := diff.Configs(from, to, true)
	result.Reach = s.reach(func(p rollout.Proxy) bool { return p.Canary })
	return result, err
}

func (s *Server) configs(fromName, toName string) (from, to *revision.Config, err error) {
	if from, err = s.opts.Fleet.Config(fromName); err == nil {
		to, err = s.opts.Fleet.Config(toName)
	}
	return from, to, err
}

func (s *Server) compareRevisions(fromName, toName string, live bool) (api.Diff, error) {
	from, to, err := s.configs(fromName, toName)
	if err != nil {
		return api.Diff{}, err
	}
	return s.compare(from, to, live)
}

func (s *Server) compare(from, to *revision.Config, live bool) (api.Diff, error) {
	result, err := diff.Configs(from, to, live)
	// Between revisions that were accepted already, these can only be warnings.
	for _, problem := range Problems(diff.InPlace(from, to)) {
		problem.Severity = string(config.Warning)
		result.Problems = append(result.Problems, problem)
	}
	impact := rollout.NewImpact(from, to, live)
	result.Reach = s.reach(func(p rollout.Proxy) bool {
		_, reached := impact.On(p.Proxy)
		return reached
	})
	return result, err
}

func (s *Server) reach(reached func(rollout.Proxy) bool) *api.Reach {
	var reach api.Reach
	for _, p := range s.opts.Fleet.Proxies() {
		if reach.Connected++; reached(p) {
			reach.Proxies++
			reach.Examples = withExample(reach.Examples, rollout.NodeID(p.Proxy))
		}
	}
	return &reach
}
