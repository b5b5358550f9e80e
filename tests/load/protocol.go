package load

import (
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc"
)

var errRefusing = errors.New("this simulated proxy refuses every update")

// begin sets the first subscription: all clusters for Envoy, the dialled listeners for gRPC.
func (p *proxy) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.envoy {
		p.watches[cluster].wildcard = true
		return
	}
	for k := range kinds {
		p.watches[k].places = map[*name]int{}
	}
	var names []*name
	for _, text := range p.fleet.opts.Listeners(p.index) {
		names = append(names, p.fleet.catalog.name(listener, text))
	}
	p.subscribe(listener, names)
}

// attach asks a new stream for all that the proxy watches, and tells it what is held.
func (p *proxy) attach(stream grpc.ClientStream) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stream, p.sentNode, p.heldAcks = stream, false, nil
	for k := range kinds {
		w := &p.watches[k]
		w.nonce, w.requested = "", false
		if w.wildcard || len(w.names) > 0 {
			p.send(k, request{subscribe: w.names})
		}
	}
	p.advance()
}

func (p *proxy) detach() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stream = nil
	p.stopTimeout()
}

// handle applies and answers one response, and reports whether the proxy is synced.
func (p *proxy) handle(r *response) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	k, known := kindOf(r.typeURL)
	if !known || !p.watches[k].requested {
		return p.synced // real clients drop it too
	}
	w := &p.watches[k]
	w.nonce = r.nonce
	if k == cluster {
		p.fleet.clusterResponses.Add(1)
	}

	versions, err := p.fleet.catalog.read(k, r)
	if err != nil {
		p.fleet.noteError(err)
	} else if p.synced && p.fleet.opts.Refuse {
		err = errRefusing
	}
	if err != nil {
		p.fleet.refusals.Add(1)
		p.send(k, request{nonce: r.nonce, refusal: err})
		return p.synced
	}

	w.version, w.answered = r.version, true
	rewarm := p.apply(k, versions, r)
	asked := p.follow()
	if rewarm && !asked && !p.fleet.opts.Delta {
		p.send(endpoint, request{}) // Envoy asks again, with what looks like an ACK
	}
	if p.envoy && k == cluster {
		p.heldAcks = append(p.heldAcks, r.nonce)
	} else {
		p.send(k, request{nonce: r.nonce})
	}
	p.advance()
	return p.synced
}

// apply stores a response, and reports whether a changed cluster now awaits its assignment again.
func (p *proxy) apply(k kind, versions []*version, r *response) (rewarm bool) {
	w, now := &p.watches[k], time.Now()
	rewarms := p.envoy && k == cluster && !p.fleet.opts.NoRewarming
	present := 0
	for _, v := range versions {
		if !w.wants(v.name) {
			continue
		}
		present++
		w.settle(v.name)
		old := p.hold(v.name, v, now)
		if rewarms && old != nil && old != v {
			for _, assignment := range v.references {
				rewarm = p.watches[endpoint].await(assignment) || rewarm
			}
		}
	}

	switch {
	case p.fleet.opts.Delta:
		for text := range r.field(removedField) {
			if n := p.fleet.catalog.name(k, string(text)); w.wants(n) {
				w.settle(n)
				p.hold(n, nil, now)
			}
		}
	case (k == cluster || k == listener) && present != w.count:
		// These responses are complete, so what they leave out is deleted.
		kept := make([]bool, len(w.held))
		for _, v := range versions {
			if i := w.place(v.name); i < len(kept) {
				kept[i] = true
			}
		}
		for v := range w.all() {
			if !kept[w.place(v.name)] {
				p.hold(v.name, nil, now)
			}
		}
	}
	return rewarm
}

// hold makes v the proxy's version of n, or drops n if v is nil, and returns the version before.
func (p *proxy) hold(n *name, v *version, now time.Time) *version {
	old := p.watches[n.kind].swap(n, v)
	if old == v {
		return old
	}
	p.fleet.account(n, old, v, now)
	if before, after := old.referenced(), v.referenced(); !slices.Equal(before, after) {
		for _, names := range [...][]*name{before, after} {
			for _, child := range names {
				p.watches[child.kind].outdated = true
			}
		}
	}
	return old
}

// follow subscribes to just what the held resources refer to, and reports whether it asked for assignments.
func (p *proxy) follow() (askedForEndpoints bool) {
	for _, k := range [...]kind{route, cluster, endpoint} { // parents first
		w := &p.watches[k]
		if !w.outdated || w.wildcard {
			continue
		}
		w.outdated = false
		var names []*name
		for _, parent := range parents[k] {
			for v := range p.watches[parent].all() {
				for _, n := range v.references {
					if n.kind == k {
						names = append(names, n)
					}
				}
			}
		}
		askedForEndpoints = p.subscribe(k, names) && k == endpoint
	}
	return askedForEndpoints
}

// subscribe replaces the names watched, and reports whether that changed them.
func (p *proxy) subscribe(k kind, names []*name) bool {
	added, dropped := p.watches[k].setNames(names, uint64(p.index))
	for _, n := range dropped {
		p.hold(n, nil, time.Time{})
	}
	if len(added)+len(dropped) == 0 {
		return false
	}
	p.send(k, request{subscribe: added, unsubscribe: dropped})
	return true
}

// advance takes the steps that were waiting for resources to arrive.
func (p *proxy) advance() {
	// Envoy holds its cluster ACKs while any cluster warms, and asks for listeners only after that.
	if p.envoy && p.watches[cluster].answered && p.watches[endpoint].awaited == 0 {
		for i, nonce := range p.heldAcks {
			if p.fleet.opts.Delta || i == len(p.heldAcks)-1 {
				p.send(cluster, request{nonce: nonce})
			}
		}
		p.heldAcks = p.heldAcks[:0]
		if !p.watches[listener].wildcard {
			p.watches[listener].wildcard = true
			p.send(listener, request{})
		}
	}

	for k := range kinds {
		if p.watches[k].awaited > 0 {
			p.startTimeout()
			return
		}
	}
	p.stopTimeout()
	if !p.synced && p.watches[listener].answered {
		p.synced = true
		p.fleet.noteSynced(time.Since(p.started))
	}
}

func (p *proxy) startTimeout() {
	if p.timeout != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(p.fleet.opts.FetchTimeout, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.timeout != timer {
			return // it was stopped while this waited for the lock
		}
		p.fleet.timeouts.Add(1)
		for k := range kinds {
			for _, n := range p.watches[k].names {
				p.watches[k].settle(n)
			}
		}
		p.advance()
	})
	p.timeout = timer
}

func (p *proxy) stopTimeout() {
	if p.timeout != nil {
		p.timeout.Stop()
		p.timeout = nil
	}
}
