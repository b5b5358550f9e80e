package admin

import (
	"fmt"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// The debug routes take their names, and their field names, from Istio's.

func (s *Server) index(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, r := range s.routes() {
		if _, path, _ := strings.Cut(r.pattern, " "); r.help != "" {
			_, _ = fmt.Fprintf(table, "%s\t%s\n", strings.TrimSuffix(path, "{$}"), r.help)
		}
	}
	_ = table.Flush() // fails only if the caller has gone
}

// selected returns the streams of ?proxyID=, or else all of them.
func (s *Server) selected(r *http.Request) ([]stream, error) {
	if id := r.URL.Query().Get("proxyID"); id != "" {
		return s.find(id)
	}
	var streams []stream
	for _, listed := range problemsFirst(s.survey.list(s.newLackFinder(), "")) {
		whole := *listed
		whole.status = listed.Status() // the survey keeps no versions of a proxy that is in sync
		streams = append(streams, whole)
	}
	return streams, nil
}

func (s *Server) syncz(r *http.Request) ([]map[string]string, error) {
	streams, err := s.selected(r)
	rows := []map[string]string{}
	for _, s := range streams {
		row := map[string]string{"proxy": s.id(), "state": string(s.state), "revision": s.Revision}
		for _, t := range s.status.Types {
			prefix := synczPrefix(t.Type.String())
			row[prefix+"sent"], row[prefix+"acked"] = t.Sent, t.Acked
		}
		for _, nack := range s.nacks {
			row[synczPrefix(nack.Type)+"error"] = nack.Message
		}
		rows = append(rows, row)
	}
	return rows, err
}

func synczPrefix(typeName string) string {
	if typeName == discovery.Extension.String() {
		typeName = "extensionconfig"
	}
	return strings.ReplaceAll(typeName, "-", "_") + "_"
}

type adsClients struct {
	Total   int         `json:"totalClients"`
	Clients []adsClient `json:"clients"`
}

type adsClient struct {
	ConnectionID string              `json:"connectionId"`
	ConnectedAt  time.Time           `json:"connectedAt"`
	Address      string              `json:"address"`
	Identity     string              `json:"identity,omitempty"`
	Protocol     string              `json:"protocol"`
	Watches      map[string][]string `json:"watches,omitempty"`
}

func (s *Server) adsz(r *http.Request) (adsClients, error) {
	streams, err := s.selected(r)
	answer := adsClients{Total: len(streams), Clients: []adsClient{}}
	withNames := r.URL.Query().Get("proxyID") != "" // the names of all proxies could take gigabytes
	for _, s := range streams {
		client := adsClient{
			ConnectionID: fmt.Sprintf("%s-%d", s.id(), s.ID()), ConnectedAt: s.Connected(),
			Address: s.Address(), Identity: rollout.Printable(s.Identity()), Protocol: s.Protocol(),
		}
		if withNames {
			client.Watches = s.watches()
		}
		answer.Clients = append(answer.Clients, client)
	}
	return answer, err
}

func (s stream) watches() map[string][]string {
	watches := map[string][]string{}
	for _, t := range s.status.Types {
		subscription, names := s.Subscription(t.Type), []string{}
		if subscription.Wildcard() {
			names = append(names, "*")
		}
		for name := range subscription.Names() {
			names = append(names, rollout.Printable(name))
		}
		watches[t.Type.URL()] = names
	}
	return watches
}

func isEndpoints(k discovery.Key) bool {
	return k.Type == discovery.Endpoint || k.Type == discovery.LocalityEndpoint
}

func (s *Server) configz(*http.Request) ([]api.Resource, error) {
	list, err := s.allResources(func(k discovery.Key) bool { return !isEndpoints(k) })
	return list.Resources, err
}

func (s *Server) endpointz(*http.Request) ([]api.Resource, error) {
	list, err := s.allResources(isEndpoints)
	return list.Resources, err
}
