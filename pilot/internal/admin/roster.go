package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const (
	// absenceKept is short because a replaced Pod never comes back under its old node id.
	absenceKept = time.Hour
	// maxAbsent bounds the memory that clients with ever new node ids can take.
	maxAbsent = 10_000

	rosterBlob         = "roster"
	rosterSaveInterval = 10 * time.Second
)

// A roster remembers which nodes have been connected. It is kept in the state
// directory, since a restart is when proxies most often fail to come back.
type roster struct {
	mu      sync.Mutex
	present map[string]presence // by node id
	absent  map[string]api.AbsentProxy
	unsaved bool
}

type presence struct {
	node    api.AbsentProxy // without a time
	streams int
}

// loadRoster counts every saved node as absent until it connects. dir may be nil.
func loadRoster(dir *state.Dir) *roster {
	r := &roster{present: map[string]presence{}, absent: map[string]api.AbsentProxy{}}
	if dir == nil {
		return r
	}
	var saved []api.AbsentProxy
	if json.Unmarshal(dir.Bucket(state.Blobs).Get(rosterBlob), &saved) != nil {
		return r // there is none yet, and no decision depends on it
	}
	for _, node := range saved {
		if node.Since.IsZero() {
			node.Since, r.unsaved = time.Now(), true
		}
		r.absent[node.ID] = node
	}
	return r
}

func (r *roster) observe(e discovery.Event) {
	if e.Kind != discovery.Connected && e.Kind != discovery.Disconnected || e.Proxy.Protocol() == "rest" {
		return
	}
	id := rollout.NodeID(e.Proxy)
	node := api.AbsentProxy{ID: id, Cluster: rollout.Printable(e.Proxy.Node().GetCluster()), Address: e.Proxy.Address()}
	if id != "" {
		r.note(node, e.Kind == discovery.Connected)
	}
}

// note counts a stream that has opened or ended. A node may have several.
func (r *roster) note(node api.AbsentProxy, opened bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsaved = true
	switch was := r.present[node.ID]; {
	case opened:
		r.present[node.ID] = presence{node, was.streams + 1}
		delete(r.absent, node.ID)
	case was.streams > 1:
		r.present[node.ID] = presence{was.node, was.streams - 1}
	default:
		delete(r.present, node.ID)
		node.Since = time.Now()
		if r.absent[node.ID] = node; len(r.absent) >= 2*maxAbsent {
			r.prune()
		}
	}
}

// prune forgets the oldest absences, and returns the others, newest first. The caller holds mu.
func (r *roster) prune() []api.AbsentProxy {
	kept := slices.SortedFunc(maps.Values(r.absent), func(a, b api.AbsentProxy) int {
		return cmp.Or(b.Since.Compare(a.Since), strings.Compare(a.ID, b.ID))
	})
	for len(kept) > maxAbsent || len(kept) > 0 && time.Since(kept[len(kept)-1].Since) > absenceKept {
		delete(r.absent, kept[len(kept)-1].ID)
		kept = kept[:len(kept)-1]
	}
	return kept
}

func (r *roster) list(withConnected bool) api.Roster {
	r.mu.Lock()
	defer r.mu.Unlock()
	list := api.Roster{Absent: r.prune()}
	if withConnected {
		list.Connected = slices.Sorted(maps.Keys(r.present))
	}
	return list
}

// keepSaved saves the roster now and then, and once more when ctx ends.
func (r *roster) keepSaved(ctx context.Context, dir *state.Dir) {
	for ctx.Err() == nil {
		wake.Sleep(ctx, rosterSaveInterval)
		if data := r.takeUnsaved(); data != nil {
			dir.Bucket(state.Blobs).Put(rosterBlob, data)
		}
	}
}

func (r *roster) takeUnsaved() []byte {
	var nodes []api.AbsentProxy
	r.mu.Lock()
	unsaved := r.unsaved
	if r.unsaved = false; unsaved {
		nodes = r.prune()
		for _, p := range r.present {
			nodes = append(nodes, p.node)
		}
	}
	r.mu.Unlock()
	if !unsaved {
		return nil
	}
	data, _ := json.Marshal(nodes) // strings and recent times always encode
	return data
}

func (s *Server) listRoster(r *http.Request) (api.Roster, error) {
	return s.roster.list(r.URL.Query().Has("connected")), nil
}
