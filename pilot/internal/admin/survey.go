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
	byID    []*row // as of the last read, so some may have gone
	views   rollout.Glance
	expired int      // certificates, at the last read
	summary *summary // nil after a row has changed
}

type row struct {
	stream *stream // nil once it has gone; replaced, never modified
	agent  string
}

func newSurvey(controller *rollout.Controller) *survey {
	return &survey{controller: controller, stale: map[*discovery.Proxy]bool{}, rows: map[*discovery.Proxy]*row{}}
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
		r.stream, v.summary = nil, nil
		delete(v.rows, p)
	}
	v.staleMu.Lock()
	defer v.staleMu.Unlock()
	delete(v.stale, p)
}

// read returns the streams as they are now. It reflects every order that the controller has been given.
func (v *survey) read(finder *lackFinder) *summary {
	v.mu.Lock()
	defer v.mu.Unlock()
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

	listed := len(v.byID)
	for p := range stale {
		v.update(p, finder)
	}
	if v.summary == nil {
		added := len(v.byID) > listed
		if v.byID = slices.DeleteFunc(v.byID, func(r *row) bool { return r.stream == nil }); added {
			slices.SortFunc(v.byID, func(a, b *row) int { return compareIDs(a.stream, b.stream) })
		}
		v.summary = summarize(v.byID)
	}
	return v.summary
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
		r = &row{agent: agentOf(p.Node())}
		v.rows[proxy], v.byID = r, append(v.byID, r)
	}
	r.stream, v.summary = &s, nil
}

func compareIDs(a, b *stream) int {
	return cmp.Or(strings.Compare(a.Node().GetId(), b.Node().GetId()), cmp.Compare(a.ID(), b.ID()))
}

func (s *Server) surveyed() *summary { return s.survey.read(s.newLackFinder()) }
