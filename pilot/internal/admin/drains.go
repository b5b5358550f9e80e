package admin

import (
	"context"
	"net/http"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/fleet"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

func (s *Server) drain(r *http.Request) (api.Rollout, error) {
	var request api.DrainRequest
	if err := decode(r, 4<<10, &request); err != nil {
		return api.Rollout{}, err
	}
	which, err := drainOf(request.Endpoints)
	if err != nil {
		return api.Rollout{}, err
	}
	if which.Force = request.Force; which.Host == "" && which.Zone == "" {
		return api.Rollout{}, badRequest("give an address or a zone")
	}
	var lasting time.Duration
	if request.For != "" {
		if lasting, err = time.ParseDuration(request.For); err != nil || lasting <= 0 {
			return api.Rollout{}, badRequest("for must be a positive duration, such as 30m")
		}
	}
	return s.changeDrains(r, func(ctx context.Context, caller fleet.Caller) error {
		return s.opts.Fleet.DrainEndpoints(ctx, caller, which, lasting)
	})
}

func (s *Server) restore(r *http.Request) (api.Rollout, error) {
	query := r.URL.Query()
	given := api.Endpoints{Address: query.Get("address"), Zone: query.Get("zone"), Cluster: query.Get("cluster")}
	if given == (api.Endpoints{}) {
		return api.Rollout{}, badRequest("give an address, a zone or a cluster")
	}
	which, err := drainOf(given)
	if err != nil {
		return api.Rollout{}, err
	}
	return s.changeDrains(r, func(ctx context.Context, caller fleet.Caller) error {
		return s.opts.Fleet.RestoreEndpoints(ctx, caller, which)
	})
}

func (s *Server) changeDrains(r *http.Request, do action) (api.Rollout, error) {
	state, err := s.command(do)(r)
	state.Drains = s.opts.Fleet.Drains()
	return state, err
}

func drainOf(e api.Endpoints) (d revision.Drain, err error) {
	for _, text := range []string{e.Address, e.Zone, e.Cluster} {
		if rollout.Printable(text) != text {
			return d, badRequest("%q is too long, or has a control character", rollout.Printable(text))
		}
	}
	if d.Zone, d.Cluster = e.Zone, e.Cluster; e.Address != "" {
		if d.Host, d.Port, err = revision.ParseAddress(e.Address); err != nil {
			return d, badRequest("%w", err)
		}
	}
	return d, nil
}

func drainWarnings(drains []api.Drain) (warnings []api.Problem) {
	for _, d := range drains {
		if d.Reach != nil && d.Reach.Suspended != nil {
			warnings = append(warnings, warning("the drain of %s is suspended in %s, where it would leave no usable endpoint",
				d.Describe(), strings.Join(d.Reach.Suspended, ", ")))
		}
	}
	return warnings
}
