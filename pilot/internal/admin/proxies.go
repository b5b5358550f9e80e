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

// A stream is a snapshot of one xDS stream, at one moment.
type stream struct {
	rollout.Proxy
	status discovery.Status
	nacks  []*rollout.Refusal
	lacks  []api.Lack // what it needs comes first
	state  api.State
	// onItsWay says that nothing keeps it from being synced but changes that it has yet to acknowledge.
	onItsWay bool
}

// streamOf works out the state of a proxy.
func streamOf(p rollout.Proxy, finder *lackFinder) stream {
	s := stream{Proxy: p, status: p.Status(), state: api.Pending}
	s.nacks, s.lacks = p.Refusals(s.status), finder.lacksOf(s)
	s.onItsWay = !s.status.Refusing() && !s.starting() && p.CaughtUp(s.status, time.Time{})
	switch {
	case len(s.nacks) > 0:
		s.state = api.Refusing
	case len(s.lacks) > 0 && s.lacks[0].Needed:
		s.state = api.Lacking
	case s.status.Stuck:
		s.state = api.Stuck
	case s.onItsWay && s.status.PendingSince.IsZero():
		s.state = api.Synced
	}
	return s
}

// stateAt is the state if changes made after a time do not keep a proxy from counting as synced.
func (s *stream) stateAt(at time.Time) api.State {
	if s.state == api.Pending && s.onItsWay && s.status.PendingSince.After(at) {
		return api.Synced
	}
	return s.state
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

// find returns the streams of the node with an id, or the one numbered "#N",
// the newest first. It never returns none without an error.
func (s *Server) find(id string) ([]stream, error) {
	if id == "" {
		return nil, badRequest("name a proxy by its node id")
	}
	var found []rollout.Proxy
	// By number first, or a node could choose "#7" as its id and hide stream 7.
	if number, err := strconv.ParseUint(id[1:], 10, 64); err == nil && id[0] == '#' {
		found = s.opts.Fleet.Find(func(p *discovery.Proxy, _ string) bool { return p.ID() == number })
	}
	if found == nil {
		found = s.opts.Fleet.Find(func(p *discovery.Proxy, printable string) bool { return printable == id || p.Node().GetId() == id })
	}
	if found == nil {
		return nil, notFound("no proxy %q is connected", rollout.Printable(id))
	}
	slices.SortFunc(found, func(a, b rollout.Proxy) int { return cmp.Compare(b.ID(), a.ID()) })
	streams, finder := make([]stream, len(found)), s.newLackFinder()
	for i, p := range found {
		streams[i] = streamOf(p, finder)
	}
	return streams, nil
}

func (s *Server) proxies(r *http.Request) (list api.ProxyList, err error) {
	page, err := pageOf(r)
	if err != nil {
		return list, err
	}
	state, cluster := api.State(r.URL.Query().Get("state")), r.URL.Query().Get("cluster")
	if state != "" && !slices.Contains(api.States(), state) {
		return list, badRequest("state must be one of %v", api.States())
	}

	found := s.survey.list(s.newLackFinder(), page.text)
	for _, each := range api.States() {
		if cluster != "" {
			found[each] = slices.DeleteFunc(found[each], func(s *stream) bool { return s.Node().GetCluster() != cluster })
		}
	}
	list.Counts = countsOf(func(state api.State) int { return len(found[state]) })
	matched := found[state]
	if state == "" {
		matched = problemsFirst(found)
	}
	list.Matched, list.Proxies = len(matched), []api.Proxy{}
	for _, s := range cut(matched, page) {
		list.Proxies = append(list.Proxies, s.summary())
	}
	return list, nil
}

func problemsFirst(byState map[api.State][]*stream) (streams []*stream) {
	for _, state := range api.States() {
		streams = append(streams, byState[state]...)
	}
	return streams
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
