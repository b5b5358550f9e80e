package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/diff"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

const defaultPage = 100

// A stream is a snapshot of one xDS stream, taken for one request.
type stream struct {
	rollout.Proxy
	status discovery.Status
	nacks  []*rollout.Refusal
	lacks  []api.Lack // what it needs comes first
	state  api.State
}

// streamOf works out the state of a proxy. Changes made after at do not keep it
// from counting as synced.
func streamOf(p rollout.Proxy, at time.Time, finder *lackFinder) stream {
	s := stream{Proxy: p, status: p.Status(), state: api.Pending}
	s.nacks, s.lacks = p.Refusals(s.status), finder.lacksOf(s)
	switch {
	case len(s.nacks) > 0:
		s.state = api.Refusing
	case len(s.lacks) > 0 && s.lacks[0].Needed:
		s.state = api.Lacking
	case s.status.Stuck:
		s.state = api.Stuck
	case !s.status.Refusing() && !s.starting() && p.CaughtUp(s.status, at):
		s.state = api.Synced
	}
	return s
}

func (s stream) id() string { return rollout.NodeID(s.Proxy.Proxy) }

// listenerDelay is how long a new Envoy is given to ask for listeners. It asks
// only once it has its clusters, and would look synced in between.
const listenerDelay = 2 * time.Second

// starting reports whether the proxy has yet to accept its first config.
func (s stream) starting() bool {
	unanswered := func(t discovery.TypeStatus) bool { return t.Pending && t.Acked == "" }
	if len(s.status.Types) == 0 || slices.ContainsFunc(s.status.Types, unanswered) {
		return true
	}
	return s.Node().GetUserAgentName() == "envoy" && s.Aggregated() &&
		!s.subscribes(discovery.Listener) && time.Since(s.Connected()) < listenerDelay
}

// endOfTime is the time to give streamOf so that every change counts.
var endOfTime = time.Unix(1<<40, 0)

func (s *Server) streams(at time.Time) []stream {
	proxies, finder := s.opts.Fleet.Proxies(), s.newLackFinder()
	streams := make([]stream, 0, len(proxies))
	for _, p := range proxies {
		if p.Protocol() != "rest" { // a REST poll has no lasting stream, and sends no ACK
			streams = append(streams, streamOf(p, at, finder))
		}
	}
	return streams
}

// find returns the streams of the node with an id, or the one numbered "#N",
// the newest first. It never returns none without an error.
func (s *Server) find(id string) ([]stream, error) {
	if id == "" {
		return nil, badRequest("name a proxy by its node id")
	}
	var byNumber, byID []stream
	finder := s.newLackFinder()
	number, err := strconv.ParseUint(strings.TrimPrefix(id, "#"), 10, 64)
	numbered := err == nil && id[0] == '#'
	for _, p := range s.opts.Fleet.Proxies() {
		switch {
		case numbered && p.ID() == number:
			byNumber = append(byNumber, streamOf(p, endOfTime, finder))
		case p.Node().GetId() == id || rollout.NodeID(p.Proxy) == id:
			byID = append(byID, streamOf(p, endOfTime, finder))
		}
	}
	switch {
	case len(byNumber) > 0: // first, or a node could choose "#7" as its id and hide stream 7
		return byNumber, nil
	case len(byID) == 0:
		return nil, notFound("no proxy %q is connected", rollout.Printable(id))
	}
	slices.SortFunc(byID, func(a, b stream) int { return cmp.Compare(b.ID(), a.ID()) })
	return byID, nil
}

func sortProblemsFirst(streams []stream) {
	states := api.States()
	slices.SortFunc(streams, func(a, b stream) int {
		if a.state != b.state {
			return slices.Index(states, a.state) - slices.Index(states, b.state)
		}
		return cmp.Or(strings.Compare(a.Node().GetId(), b.Node().GetId()), cmp.Compare(a.ID(), b.ID()))
	})
}

func (s *Server) proxies(r *http.Request) (list api.ProxyList, err error) {
	query := r.URL.Query()
	offset, err := count(query.Get("offset"), "offset", 0)
	if err != nil {
		return list, err
	}
	limit, err := count(query.Get("limit"), "limit", defaultPage)
	if err != nil {
		return list, err
	}
	state, cluster, text := api.State(query.Get("state")), query.Get("cluster"), strings.ToLower(query.Get("q"))
	if state != "" && !slices.Contains(api.States(), state) {
		return list, badRequest("state must be one of %v", api.States())
	}

	streams := slices.DeleteFunc(s.streams(endOfTime), func(s stream) bool {
		return state != "" && s.state != state || cluster != "" && s.Node().GetCluster() != cluster || !s.mentions(text)
	})
	sortProblemsFirst(streams)
	list = api.ProxyList{Matched: len(streams), Proxies: []api.Proxy{}}
	streams = streams[min(offset, len(streams)):]
	for _, s := range streams[:min(limit, len(streams))] {
		list.Proxies = append(list.Proxies, s.summary())
	}
	return list, nil
}

// count parses a query parameter that is a number of items.
func count(text, name string, fallback int) (int, error) {
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, badRequest("%s must be a whole number, 0 or more", name)
	}
	return n, nil
}

func (s stream) mentions(lower string) bool {
	return lower == "" || slices.ContainsFunc(
		[]string{s.Node().GetId(), s.Node().GetCluster(), s.Address(), s.Identity(), s.Revision},
		func(field string) bool { return strings.Contains(strings.ToLower(field), lower) })
}

func (s stream) summary() api.Proxy {
	node := s.Node()
	place := node.GetLocality()
	return api.Proxy{
		Stream: s.ID(), ID: s.id(), Cluster: rollout.Printable(node.GetCluster()),
		Locality: rollout.Printable(strings.TrimRight(place.GetRegion()+"/"+place.GetZone()+"/"+place.GetSubZone(), "/")),
		Identity: rollout.Printable(s.Identity()), Address: s.Address(), Agent: agentOf(node),
		Protocol: s.Protocol(), Connected: s.Connected(), State: s.state, Detail: s.detail(),
		Revision: s.Revision, Canary: s.Canary, Fallback: s.Fallback,
	}
}

func (s stream) detail() string {
	switch {
	case s.state == api.Synced:
		return ""
	case s.state == api.Refusing:
		return strings.TrimSpace(s.nacks[0].Type + " " + s.located(s.nacks[0]).Suspects.String())
	case s.state == api.Lacking:
		return fmt.Sprintf("%s %s is %s", s.lacks[0].Type, s.lacks[0].Name, s.lacks[0].Kind)
	case s.Content == nil:
		return "the server has no config yet"
	case s.Content.Problems().HasErrors():
		return "the EnvoyConfigs that match it conflict"
	}
	var waits []string
	for _, t := range s.status.Types {
		switch n := len(t.WaitingOn); {
		case n > 1:
			waits = append(waits, fmt.Sprintf("%s waits for %s and %d more", t.Type, t.WaitingOn[0], n-1))
		case n == 1:
			waits = append(waits, fmt.Sprintf("%s waits for %s", t.Type, t.WaitingOn[0]))
		case t.Pending:
			waits = append(waits, t.Type.String()+" not acknowledged")
		}
	}
	return rollout.Printable(cmp.Or(strings.Join(waits, "; "), "a push is on its way"))
}

func (s *Server) proxy(r *http.Request) (answer api.ProxyStreams, err error) {
	streams, err := s.find(r.URL.Query().Get("id"))
	for _, s := range firstOf(streams, defaultPage) {
		answer.Streams = append(answer.Streams, s.inDetail())
	}
	return answer, err
}

func (s stream) inDetail() api.ProxyDetail {
	detail := api.ProxyDetail{Proxy: s.summary(), Lacks: s.lacks}
	for _, t := range s.status.Types {
		detail.Types = append(detail.Types, s.typeStatus(t))
	}
	for _, nack := range s.nacks {
		detail.Refusals = append(detail.Refusals, s.located(nack).Shown())
	}
	if s.Content != nil {
		detail.Problems = Problems(s.Content.Problems())
		for _, w := range s.Content.Withheld() {
			detail.Withheld = append(detail.Withheld, api.Withheld{Ref: s.refTo(w.Key), Reason: w.Reason})
		}
	}
	for _, push := range s.Pushes() {
		detail.Pushes = append(detail.Pushes, api.Push{
			At: push.At, Type: push.Type.String(), Version: push.Version,
			Resources: int(push.Resources), Bytes: int(push.Bytes), Reasons: push.Reasons, Outcome: push.Outcome.String(),
			DebouncedMs: milliseconds(push.Debounced), QueuedMs: milliseconds(push.Queued), AnsweredMs: milliseconds(push.Answered),
		})
	}
	return detail
}

func (s stream) typeStatus(t discovery.TypeStatus) api.TypeStatus {
	status := api.TypeStatus{Type: t.Type.String(), State: api.Synced, Sent: t.Sent, Acked: t.Acked}
	switch pending := t.Pending || len(t.WaitingOn) > 0; {
	case t.Refusal != nil:
		status.State = api.Refusing
	case pending && s.status.Stuck:
		status.State = api.Stuck
	case pending:
		status.State = api.Pending
	}
	for _, key := range firstOf(t.WaitingOn, maxListed) {
		status.WaitingOn = append(status.WaitingOn, s.refTo(key))
	}
	return status
}

func (s stream) refTo(key discovery.Key) api.Ref {
	if s.Content != nil {
		if definitions := s.Content.Definitions(key); len(definitions) > 0 {
			return diff.RefOf(definitions[0])
		}
	}
	return api.Ref{Type: key.Type.String(), Name: rollout.Printable(key.Name)}
}

// located gives a NACK the file and line that its resources have now. An edit
// above them may have moved them since they were sent.
func (s stream) located(r *rollout.Refusal) *rollout.Refusal {
	if s.Fallback { // it is served an older revision, which does not have what it NACKed
		return r
	}
	return r.In(s.Content)
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
