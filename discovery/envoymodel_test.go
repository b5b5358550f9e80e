package discovery

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
)

const (
	drainTime    = 10 * time.Minute
	fetchTimeout = 15 * time.Second
)

// An envoyModel treats responses as Envoy does: clusters and listeners warm,
// replaced listeners drain, cluster replies wait for warming, and a refused
// response may be partly applied.
type envoyModel struct {
	testPeer
	rng    *rand.Rand
	now    func() time.Time
	outbox []proto.Message

	active, warming [numTypes]map[string]*Resource
	draining        map[*Resource]time.Time
	askedAt         map[string]time.Time // for each route that has not come yet
	interrupted     map[string]bool      // those that it was waiting for when a stream broke
	lateRoutes      map[digest]bool      // sent only because Envoy was about to give up

	pausedReplies []func()
	clustersDue   bool // the first request for clusters is held too
}

func newEnvoyModel(f framing, rng *rand.Rand, now func() time.Time) *envoyModel {
	e := &envoyModel{rng: rng, now: now, draining: map[*Resource]time.Time{}, askedAt: map[string]time.Time{}, lateRoutes: map[digest]bool{}}
	e.testPeer = testPeer{framing: f, emit: func(m proto.Message) { e.outbox = append(e.outbox, m) }}
	for t := range numTypes {
		e.active[t], e.warming[t] = map[string]*Resource{}, map[string]*Resource{}
	}
	e.watch(Cluster)
	return e
}

func (e *envoyModel) reconnect() {
	e.outbox, e.pausedReplies = nil, nil
	for name := range e.askedAt {
		e.interrupted = put(e.interrupted, name, true)
	}
	e.clustersDue = len(e.warming[Cluster]) > 0
	for _, t := range []Type{Cluster, Endpoint, Listener, Route} {
		if state := e.types[t]; state != nil && (t != Cluster || !e.clustersDue) {
			e.open(t)
		}
	}
}

func isBad(wrapper *discoveryv3.Resource) bool {
	return strings.Contains(string(wrapper.GetResource().GetValue()), "bad")
}

func (e *envoyModel) receive(u update) {
	removed := u.removed
	if e.framing == sotw && u.typ.fullState() {
		for _, name := range e.names(u.typ) {
			if !slices.ContainsFunc(u.resources, func(r *discoveryv3.Resource) bool { return r.GetName() == name }) {
				removed = append(removed, name)
			}
		}
	}
	problem, partly := "", e.rng.IntN(2) == 0
	if i := slices.IndexFunc(u.resources, isBad); i >= 0 {
		if problem = "invalid"; e.rng.IntN(2) == 0 {
			problem = fmt.Sprintf("Error adding %s: invalid", u.resources[i].GetName())
		}
	} else {
		e.take(u)
	}
	if problem == "" || partly {
		for _, name := range removed {
			e.remove(u.typ, name)
		}
		for _, wrapper := range u.resources {
			if !isBad(wrapper) {
				e.apply(must(NewResource(wrapper, nil)))
			}
		}
	}
	if problem != "" && partly && e.framing == delta {
		// Envoy does not report these when it reconnects, so if its NACK is
		// lost no server can know of them. The model leaves out that gap.
		e.take(update{typ: u.typ, resources: slices.DeleteFunc(slices.Clone(u.resources), isBad), removed: removed})
	}
	e.settle()

	if u.typ != Cluster {
		e.reply(u, problem)
	} else if e.pausedReplies = append(e.pausedReplies, func() { e.reply(u, problem) }); e.framing == sotw {
		e.pausedReplies = e.pausedReplies[len(e.pausedReplies)-1:]
	}
	e.releaseReplies()
}

func (e *envoyModel) names(t Type) []string {
	all := slices.AppendSeq(slices.Collect(maps.Keys(e.active[t])), maps.Keys(e.warming[t]))
	slices.Sort(all)
	return slices.Compact(all)
}

func (e *envoyModel) remove(t Type, name string) {
	if !t.fullState() {
		return // Envoy keeps routes and endpoints until nothing names them
	}
	if old := e.active[t][name]; old != nil && t == Listener {
		e.draining[old] = e.now().Add(drainTime)
	}
	delete(e.active[t], name)
	delete(e.warming[t], name)
}

func (e *envoyModel) apply(r *Resource) {
	t, name := r.key.Type, r.key.Name
	switch {
	case t.fullState():
		if delete(e.warming[t], name); !r.Equal(e.active[t][name]) {
			e.warming[t][name] = r
		}
	case slices.Contains(e.types[t].names, name):
		e.active[t][name] = r
		if asked, first := e.askedAt[name]; first && t == Route {
			e.lateRoutes[r.digest] = e.lateRoutes[r.digest] || e.now().Sub(asked) >= fetchTimeout/2
			delete(e.askedAt, name)
			delete(e.interrupted, name)
		}
		if c := e.warming[Cluster][name]; c != nil && t == Endpoint {
			e.active[Cluster][name] = c
			delete(e.warming[Cluster], name)
		}
	}
}

// settle ends what has warmed or drained, and subscribes to what is named.
func (e *envoyModel) settle() {
	maps.DeleteFunc(e.draining, func(_ *Resource, until time.Time) bool { return !e.now().Before(until) })
	for name, l := range e.warming[Listener] {
		if l.refs[0].Type == Cluster || e.active[Route][l.refs[0].Name] != nil {
			e.remove(Listener, name)
			e.active[Listener][name] = l
		}
	}
	e.follow(Endpoint, e.names(Cluster))
	var routes []string
	for _, l := range slices.AppendSeq(e.listeners(), maps.Values(e.warming[Listener])) {
		if ref := l.refs[0]; ref.Type == Route && !slices.Contains(routes, ref.Name) {
			routes = append(routes, ref.Name)
			if _, asked := e.askedAt[ref.Name]; !asked && e.active[Route][ref.Name] == nil {
				e.askedAt[ref.Name] = e.now()
			}
		}
	}
	slices.Sort(routes)
	e.follow(Route, routes)
}

// giveUpOnEndpoints ends the warming of clusters that have been withdrawn. For
// any other, the model waits without end, to expose a server that does too.
func (e *envoyModel) giveUpOnEndpoints(served Snapshot) {
	for name, c := range e.warming[Cluster] {
		if served.Get(c.key) == nil {
			e.active[Cluster][name] = c
			delete(e.warming[Cluster], name)
		}
	}
}

// giveUpOnRoutes lets a listener go live without routes that were withdrawn
// while it had no stream to fetch them on. No server can supply those.
func (e *envoyModel) giveUpOnRoutes(served Snapshot) {
	for name, l := range e.warming[Listener] {
		if route := l.refs[0]; served.Get(route) == nil && e.interrupted[route.Name] {
			e.remove(Listener, name)
			e.active[Listener][name] = l
		}
	}
}

func (e *envoyModel) follow(t Type, names []string) {
	maps.DeleteFunc(e.active[t], func(name string, _ *Resource) bool { return !slices.Contains(names, name) })
	if state := e.types[t]; state != nil || names != nil {
		e.watch(t, names...)
	}
}

func (e *envoyModel) releaseReplies() {
	if len(e.warming[Cluster]) > 0 {
		return
	}
	if e.clustersDue {
		e.clustersDue = false
		e.open(Cluster)
	}
	for _, reply := range e.pausedReplies {
		reply()
	}
	e.pausedReplies = nil
	if e.types[Listener] == nil && e.types[Cluster].nonce != "" {
		e.watch(Listener)
	}
}

func (e *envoyModel) listeners() []*Resource {
	return slices.AppendSeq(slices.Collect(maps.Values(e.active[Listener])), maps.Keys(e.draining))
}

// brokenRoute describes a request that would fail now, if there is one.
func (e *envoyModel) brokenRoute() string {
	for _, l := range e.listeners() {
		routes := l
		if l.refs[0].Type == Route {
			routes = e.active[Route][l.refs[0].Name]
		}
		if routes == nil {
			continue
		}
		for _, ref := range routes.refs {
			if e.active[Cluster][ref.Name] == nil && !e.lateRoutes[routes.digest] {
				return fmt.Sprintf("%s routes through %s to %s, which is not there", l.key, routes.key, ref)
			}
		}
	}
	return ""
}

func (e *envoyModel) config() Snapshot {
	var all []*Resource
	for t := range numTypes {
		all = slices.AppendSeq(all, maps.Values(e.active[t]))
	}
	return NewSnapshot(all...)
}
