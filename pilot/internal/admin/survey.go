package admin

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// A survey is the table of all streams and their states. A row is worked out again only after its
// stream or its view has changed, so reading the table costs nothing per proxy while the fleet is quiet.
type survey struct {
	controller *rollout.Controller

	// staleMu is apart from mu, so that a stream's turn never waits for a reader.
	staleMu sync.Mutex
	stale   map[*discovery.Proxy]bool

	mu      sync.Mutex
	rows    map[*discovery.Proxy]*row
	byID    []*row // those that have gone stay until they are half of all
	added   []*row // since the last list
	tally   tally
	views   rollout.Glance
	expired int // certificates, at the last refresh
}

// A row has copies of what a list is filtered by, so that it need not visit the streams.
type row struct {
	stream          *stream // nil once it has gone; replaced, never modified
	state           api.State
	revision, agent string
	id              string
	number          uint64
	text            string // what a search looks in, in lower case
}

func newSurvey(controller *rollout.Controller) *survey {
	return &survey{controller: controller, stale: map[*discovery.Proxy]bool{}, rows: map[*discovery.Proxy]*row{}, tally: newTally()}
}

// observe must get each event after the controller.
func (v *survey) observe(e discovery.Event) {
	switch {
	case e.Kind == discovery.Connected && e.Proxy.Protocol() != "rest": // a REST poll has no lasting stream, and sends no ACK
		v.touch(e.Proxy)
	case e.Kind == discovery.Disconnected:
		v.remove(e.Proxy)
	}
}

func (v *survey) touch(p *discovery.Proxy) {
	v.staleMu.Lock()
	defer v.staleMu.Unlock()
	v.stale[p] = true
}

// remove lets go of a stream at once, since nobody may ever read the table.
func (v *survey) remove(p *discovery.Proxy) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if r := v.rows[p]; r != nil {
		v.tally.count(r, -1)
		r.stream = nil
		delete(v.rows, p)
		if len(v.byID)+len(v.added) > 2*len(v.rows) {
			v.byID, v.added = slices.DeleteFunc(v.byID, (*row).gone), slices.DeleteFunc(v.added, (*row).gone)
		}
	}
	v.staleMu.Lock()
	defer v.staleMu.Unlock()
	delete(v.stale, p)
}

// read sums up the streams as they are now.
func (v *survey) read(finder *lackFinder) *summary {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.refresh(finder)
	return v.tally.summary()
}

// list returns the streams that have a text, which is in lower case, by state and in order of their ids.
func (v *survey) list(finder *lackFinder, text string) map[api.State][]*stream {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.refresh(finder)
	v.sortInAdded()
	found := map[api.State][]*stream{}
	for _, r := range v.byID {
		if !r.gone() && (strings.Contains(r.text, text) || strings.Contains(r.revision, text)) {
			found[r.state] = append(found[r.state], r.stream)
		}
	}
	return found
}

func (v *survey) sortInAdded() {
	if len(v.added) == 0 {
		return
	}
	slices.SortFunc(v.added, (*row).compare)
	merged := make([]*row, 0, len(v.byID)+len(v.added))
	for _, r := range v.added {
		i, _ := slices.BinarySearchFunc(v.byID, r, (*row).compare)
		merged, v.byID = append(append(merged, v.byID[:i]...), r), v.byID[i:]
	}
	v.byID, v.added = append(merged, v.byID...), nil
}

// refresh works out the stale rows. They then reflect every order that the controller has been given.
func (v *survey) refresh(finder *lackFinder) {
	v.staleMu.Lock()
	stale := v.stale
	v.stale = map[*discovery.Proxy]bool{}
	v.staleMu.Unlock()
	for _, p := range v.controller.ChangedSince(&v.views) {
		stale[p] = true
	}
	if v.expired != len(finder.expired) {
		v.expired = len(finder.expired)
		for p := range v.rows {
			stale[p] = true
		}
	}
	for p := range stale {
		v.update(p, finder)
	}
}

func (v *survey) update(proxy *discovery.Proxy, finder *lackFinder) {
	proxy.OnStatusChange(func() { v.touch(proxy) }) // first, so that no change falls in between
	p, connected := v.controller.Proxy(proxy)
	if !connected || p.Protocol() == "rest" {
		return
	}
	young, recalled := time.Since(p.Connected()) < listenerDelay, p.Recalled()
	s := streamOf(p, finder)
	if young && s.state == api.Pending || recalled && s.status.Refusing() {
		v.touch(proxy) // time alone may change its state
	}
	if s.state == api.Synced {
		s.status.Types = nil // they are most of a row's size, and explain nothing
	}
	r := v.rows[proxy]
	if r == nil {
		fields := []string{p.Node().GetId(), p.Node().GetCluster(), p.Address(), p.Identity()}
		r = &row{id: p.Node().GetId(), number: p.ID(), agent: agentOf(p.Node()), text: strings.ToLower(strings.Join(fields, "\n"))}
		v.rows[proxy], v.added = r, append(v.added, r)
	} else {
		v.tally.count(r, -1)
	}
	r.stream, r.state, r.revision = &s, s.state, s.Revision
	v.tally.count(r, 1)
}

func (r *row) gone() bool { return r.stream == nil }

func (r *row) compare(other *row) int {
	return cmp.Or(strings.Compare(r.id, other.id), cmp.Compare(r.number, other.number))
}

func (s *Server) surveyed() *summary { return s.survey.read(s.newLackFinder()) }
