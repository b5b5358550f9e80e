package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/routing"
)

// traceAnywhere is trace for a proxy of any replica in the fleet.
func (s *Server) traceAnywhere(r *http.Request) (any, error) {
	trace, err := s.trace(r)
	if codeOf(err) != http.StatusNotFound {
		return trace, err
	}
	f := s.opts.Fleet.Fleet()
	others := slices.DeleteFunc(f.Replicas, func(m api.Member) bool { return m.Name == f.Self || m.Gone })
	answers, errs := make([]any, len(others)), make([]error, len(others))
	var group sync.WaitGroup
	for i, member := range others {
		group.Go(func() { answers[i], errs[i] = s.askMember(r, member.Name, "route") })
	}
	group.Wait()
	for i, member := range others {
		if errs[i] == nil {
			return answers[i], nil
		} else if code := codeOf(errs[i]); code != http.StatusNotFound && code != http.StatusGone {
			err = requestError{code, fmt.Errorf("the proxy is not on this replica; %s: %w", member.Name, errs[i])}
		}
	}
	return nil, err
}

// trace says where a proxy of this replica sends a request.
func (s *Server) trace(r *http.Request) (api.Trace, error) {
	request, err := routing.ParseRequest(r.URL.Query())
	if err != nil {
		return api.Trace{}, badRequest("%w", err)
	}
	streams, err := s.find(r.URL.Query().Get("proxy"))
	if err != nil {
		return api.Trace{}, err
	}
	newest := streams[0]
	switch {
	case strings.HasPrefix(strings.ToLower(newest.Node().GetUserAgentName()), "grpc"):
		return api.Trace{}, badRequest("%s is a gRPC client, and only the routing of Envoy can be traced", newest.id())
	case newest.Content == nil:
		return api.Trace{}, requestError{http.StatusConflict, fmt.Errorf("%s has not been sent any config yet", newest.id())}
	}
	// Another ADS stream with this node id is another proxy.
	snapshot, behind := inUse(slices.DeleteFunc(streams, func(s stream) bool {
		return s.Aggregated() && newest.Aggregated() && s.ID() != newest.ID()
	}))
	trace := routing.Trace(snapshot, request)
	trace.Proxy, trace.Revision, trace.View = newest.id(), newest.Revision, newest.Content.Key().String()
	if len(behind) > 0 {
		trace.Notes = append(trace.Notes, fmt.Sprintf("The proxy's %s is not as revision %s has it, so this follows what the proxy has.", behind[0], newest.Revision))
	}
	return trace, nil
}

// inUse returns the config that a proxy routes by, given its streams with the newest first. That is its
// view, but for the resources of which it has accepted something else, which are listed in behind.
func inUse(streams []stream) (snapshot discovery.Snapshot, behind []discovery.Key) {
	view := streams[0].Content.Snapshot()
	snapshot = view
	// Endpoints are taken from the view, and so is what a proxy fetches only when a request needs it.
	for _, t := range []discovery.Type{discovery.Listener, discovery.Route, discovery.ScopedRoute, discovery.Extension, discovery.Cluster, discovery.Runtime} {
		i := slices.IndexFunc(streams, func(s stream) bool { return s.subscribes(t) })
		if i < 0 {
			continue
		}
		subscription := streams[i].Subscription(t)
		for meant, held := range view.Changes(view.WithType(t, streams[i].Held())) {
			switch {
			case held == nil && rollout.Covers(subscription, meant):
				snapshot, behind = snapshot.Without(meant.Key()), append(behind, meant.Key())
			case held != nil && hasContent(held):
				snapshot, behind = snapshot.With(held), append(behind, held.Key())
			}
		}
	}
	return snapshot, behind
}

// hasContent is false for a resource that a proxy had before it connected, and that this server never saw.
func hasContent(r *discovery.Resource) bool {
	m, err := r.Message()
	return m != nil && err == nil
}
