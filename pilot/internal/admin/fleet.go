package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/relay"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/fleet"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// How long another replica gets to answer through the store. A reload may have a large edit to check.
const relayTimeout, relayReloadTimeout = 5 * time.Second, 20 * time.Second

func (s *Server) fleet() api.Fleet { return s.describeFleet(s.opts.Fleet.Fleet().Fleet) }

// describeFleet adds the digests, and lists no replicas for one that shares no store.
func (s *Server) describeFleet(shown api.Fleet) api.Fleet {
	if shown.Store == nil {
		shown.Replicas = nil
	}
	if served, err := s.opts.Fleet.Config(""); err == nil {
		known := s.digests.Load()
		if known == nil || known.config != served {
			known = &digests{served, map[string]string{}}
			for _, t := range []discovery.Type{discovery.Endpoint, discovery.Secret} {
				known.byType[t.String()] = fleet.LiveDigest(served, t)
			}
			s.digests.Store(known)
		}
		shown.Digests = known.byType
	}
	return shown
}

// digests are those of one config. Working them out visits every resource.
type digests struct {
	config *revision.Config
	byType map[string]string
}

func (s *Server) log() api.Log {
	log := api.Log{Entries: []api.LogEntry{}}
	for _, entry := range s.opts.Fleet.Log() {
		log.Entries = append(log.Entries, api.LogEntry(entry))
	}
	return log
}

func (s *Server) newRelay() *relay.Relay {
	return relay.New(relay.Options{
		Self: s.opts.Fleet.Fleet().Self, Store: s.opts.Fleet.Store, Answer: s.answerPeer,
		Member: func(name string) bool {
			_, known := memberOf(s.opts.Fleet.Fleet(), name)
			return known
		},
	})
}

func memberOf(f fleet.Fleet, name string) (api.Member, bool) {
	if i := slices.IndexFunc(f.Replicas, func(m api.Member) bool { return m.Name == name }); i >= 0 {
		return f.Replicas[i], true
	}
	return api.Member{}, false
}

// answerLocally answers a request for a route that may be relayed. The replica
// that was called has checked only the right to read, so no route here may need more.
func (s *Server) answerLocally(r *http.Request, route string) (any, error) {
	switch r.Method + " /" + route {
	case "GET /status":
		return s.Status(), nil
	case "GET /proxies":
		return s.proxies(r)
	case "GET /proxy":
		return s.proxy(r)
	case "GET /graph":
		return s.graph(r)
	case "GET /convergence":
		return s.opts.Metrics.Convergence(), nil
	case "GET /roster":
		return s.listRoster(r)
	case "GET /resources":
		return s.resources(r)
	case "GET /route":
		return s.trace(r)
	case "GET /history":
		return s.opts.Fleet.History(), nil
	case "GET /diff":
		return s.diff(r)
	case "GET /rollback":
		return s.rollbackPreview(r)
	case "GET /progress":
		return s.progress(r)
	case "POST /reload":
		return s.reload(r)
	}
	return nil, badRequest("%s /%s is not passed on to other replicas", r.Method, rollout.Printable(route))
}

// A peerAnswer is one replica's answer to a request that another has passed on.
type peerAnswer struct {
	Body  json.RawMessage `json:"body,omitempty"`
	Code  int             `json:"code,omitempty"` // of the Error
	Error string          `json:"error,omitempty"`
}

// forward answers a request as the replica that its path names would.
func (s *Server) forward(r *http.Request) (any, error) {
	return s.askMember(r, r.PathValue("name"), r.PathValue("route"))
}

// askMember has one replica of the fleet answer the query of r at a route.
func (s *Server) askMember(r *http.Request, name, route string) (any, error) {
	f := s.opts.Fleet.Fleet()
	unreachable := func(format string, args ...any) error {
		return requestError{http.StatusBadGateway, fmt.Errorf("unreachable: "+format, args...)}
	}
	switch member, known := memberOf(f, name); {
	case name == f.Self:
		return s.answerLocally(r, route)
	case len(r.URL.RawQuery)+len(route) > maxRelayedRequest:
		return nil, badRequest("the request is over %d bytes", maxRelayedRequest)
	case f.Store != nil && f.Store.Error != "":
		return nil, unreachable("replicas ask each other through the store, which is out of reach; give --server for each")
	case !known:
		return nil, requestError{http.StatusGone, fmt.Errorf("replica %q is not in the fleet", rollout.Printable(name))}
	case member.Gone:
		return nil, unreachable("it has not reported since %s", member.Seen.UTC().Format(time.RFC3339))
	}

	timeout := relayTimeout
	if r.Method == http.MethodPost {
		timeout = relayReloadTimeout
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	data, err := s.relay.Ask(ctx, name, r.Method+" /"+url.PathEscape(route)+"?"+r.URL.Query().Encode())
	var answer peerAnswer
	if err == nil {
		err = json.Unmarshal(data, &answer)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, unreachable("it did not answer through the store within %s", timeout)
	case err != nil:
		return nil, unreachable("%w", err)
	case answer.Error != "":
		return nil, requestError{answer.Code, errors.New(answer.Error)}
	}
	return answer.Body, nil
}

const maxRelayedRequest = 1 << 10

// answerPeer answers a question that forward has asked on another replica.
func (s *Server) answerPeer(ctx context.Context, question string) []byte {
	var answer peerAnswer
	var body any
	method, target, _ := strings.Cut(question, " ")
	r, err := http.NewRequestWithContext(ctx, method, target, nil)
	if err == nil {
		body, err = s.answerLocally(r, strings.TrimPrefix(r.URL.Path, "/"))
	}
	if err == nil {
		answer.Body, err = json.Marshal(body)
	}
	if err != nil {
		answer.Code, answer.Error = codeOf(err), err.Error()
	}
	data, _ := json.Marshal(answer) // its body is valid JSON
	return data
}
