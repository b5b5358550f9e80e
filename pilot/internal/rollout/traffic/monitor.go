package traffic

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

const (
	// idleSample is how many proxies a replica asks outside a rollout: those that the first wave
	// would take, so that their past is known and the wave need not wait for it.
	idleSample = 4
	// smallFleet is the number of proxies up to which a replica asks them all, all the time.
	smallFleet = 8
	// rolloutSample is how many canaries it asks during a rollout, and how many other proxies.
	// The others are those that the next wave will take.
	rolloutSample = 32

	pollInterval = 250 * time.Millisecond
	// placeInterval is how often the proxies are sorted anew while some come and go.
	placeInterval = 2 * time.Second
)

// Rollout tells a Monitor which wave is under watch, and who is in it.
type Rollout interface {
	Watching() rollout.Watch
	Place(node *corev3.Node, identity string) rollout.Place
}

// Options configures a [Monitor].
type Options struct {
	// NoWaves says that revisions go to everyone at once, so no proxy is asked to report.
	NoWaves bool
	// WaitOnLowTraffic makes a wave with too little traffic wait for more, or for a person.
	WaitOnLowTraffic bool

	// Limits applies to the streams of reports as it does to those of xDS. They are counted apart.
	Limits discovery.Limits
	// Identify returns the verified identity in the context of a stream.
	Identify func(context.Context) string
	// OnLimit is told of each stream that passes a limit.
	OnLimit func(limit string, err error)
}

// A Monitor takes reports from proxies, and is the wave gate that judges them.
type Monitor struct {
	opts    Options
	rollout Rollout
	streams streams
	judge   judge

	// placing is held while the rollout is asked where proxies stand. It is taken before mu.
	placing  sync.Mutex
	placedAt time.Time

	mu         sync.Mutex
	reporters  map[*reporter]bool
	expected   map[*corev3.Node]string // the identities of connected proxies that say they will report
	unplaced   bool                    // reporters or expected proxies have come or gone
	othersLeft bool                    // some reporter here is concerned, and still on the stable revision
	watch      rollout.Watch
	totals     *totals // nil unless one of either is concerned by a running rollout
}

// A reporter is a proxy that can report.
type reporter struct {
	node     *corev3.Node
	identity string
	// onAsk is told, under Monitor.mu, whether the proxy should report.
	onAsk func(bool)

	// Guarded by Monitor.mu.
	place      rollout.Place
	asked      bool
	past       past
	counted    *totals           // the wave in which its past has been counted
	rates      map[scope]float64 // what its past predicts for that wave
	recalledAt time.Time         // when it was last taken off a candidate
}

// NewMonitor returns a Monitor that does nothing until it is given a rollout by [Monitor.Follow].
func NewMonitor(opts Options) *Monitor {
	return &Monitor{opts: opts, reporters: map[*reporter]bool{}, expected: map[*corev3.Node]string{}, streams: newStreams()}
}

// Follow sets the rollout. It must be called before any other use, and is apart from [NewMonitor]
// because a rollout is made from its gates.
func (m *Monitor) Follow(r Rollout) { m.rollout = r }

// Close ends every stream of reports, so that proxies take them to another replica. Call it once.
func (m *Monitor) Close() { close(m.streams.closed) }

// Run keeps the right proxies reporting until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			m.refresh(time.Now())
		case <-ctx.Done():
			return
		}
	}
}

// Observe takes the events of xDS streams.
func (m *Monitor) Observe(e discovery.Event) {
	if e.Kind == discovery.Connected || e.Kind == discovery.Disconnected {
		m.expect(e.Proxy.Node(), e.Proxy.Identity(), e.Kind == discovery.Connected)
	}
}

func (m *Monitor) expect(node *corev3.Node, identity string, connected bool) {
	if !slices.Contains(node.GetClientFeatures(), bootstrap.ReportsFeature) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.unplaced = true; connected {
		m.expected[node] = identity
	} else {
		delete(m.expected, node)
	}
}

// concernsAny reports whether the running rollout changes anything for one of the proxies.
func (m *Monitor) concernsAny(proxies map[*corev3.Node]string) bool {
	for node, identity := range proxies {
		if m.rollout.Place(node, identity).Concerned {
			return true
		}
	}
	return false
}

func (m *Monitor) join(r *reporter) {
	place := m.rollout.Place(r.node, r.identity)
	m.mu.Lock()
	defer m.mu.Unlock()
	r.place, m.reporters[r], m.unplaced = place, true, true
	r.asked = m.asksAll() || m.isCanary(r)
	r.onAsk(r.asked)
}

func (m *Monitor) leave(r *reporter) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.reporters, r)
	m.unplaced = m.unplaced || r.asked
}

// asksAll reports whether the fleet is so small that the past of every proxy can be known.
func (m *Monitor) asksAll() bool { return !m.opts.NoWaves && len(m.reporters) <= smallFleet }

func (m *Monitor) isCanary(r *reporter) bool {
	return m.watch.Candidate != nil && m.watch.Wave > 0 && r.place.Joined == m.watch.Wave
}

func sameWave(a, b rollout.Watch) bool {
	if a.Candidate == nil || b.Candidate == nil {
		return a.Candidate == b.Candidate
	}
	return a.Wave == b.Wave && a.Began.Equal(b.Began) && a.Candidate.Revision() == b.Candidate.Revision()
}

// refresh catches up with the rollout. It costs next to nothing if nothing has changed.
func (m *Monitor) refresh(now time.Time) {
	m.placing.Lock()
	defer m.placing.Unlock()
	watch := m.rollout.Watching()

	m.mu.Lock()
	changed := !sameWave(m.watch, watch)
	if !changed && (now.Sub(m.placedAt) < placeInterval || !m.unplaced && watch.Candidate == nil) {
		m.mu.Unlock()
		return
	}
	reporters := slices.Collect(maps.Keys(m.reporters))
	var expected map[*corev3.Node]string
	if watch.Candidate != nil && (changed || m.totals == nil) {
		expected = maps.Clone(m.expected)
	}
	m.placedAt, m.unplaced = now, false
	m.mu.Unlock()

	places := make([]rollout.Place, len(reporters))
	for i, r := range reporters {
		places[i] = m.rollout.Place(r.node, r.identity)
	}
	concerned := slices.ContainsFunc(places, func(p rollout.Place) bool { return p.Concerned }) || m.concernsAny(expected)

	m.mu.Lock()
	defer m.mu.Unlock()
	for i, r := range reporters {
		if m.watch.Candidate != nil && r.place.Joined > 0 && places[i].Joined == 0 && watch.Stable.Revision() != m.watch.Candidate.Revision() {
			r.recalledAt = now
		}
		r.place = places[i]
	}
	if m.watch = watch; changed {
		m.totals = nil
	}
	if m.totals == nil && watch.Candidate != nil && concerned {
		m.totals = &totals{Revision: watch.Candidate.Revision(), Began: watch.Began}
	}
	m.choose()
}

// choose decides who reports.
func (m *Monitor) choose() {
	var canaries, others, earlier []*reporter
	for r := range m.reporters {
		switch {
		case m.isCanary(r):
			canaries = append(canaries, r)
		case m.totals == nil || r.place.Concerned && r.place.Joined == 0:
			others = append(others, r)
		case r.place.Concerned:
			earlier = append(earlier, r)
		}
	}
	if m.othersLeft = len(others) > 0; !m.othersLeft {
		others = earlier
	}
	size := rolloutSample
	if m.totals == nil {
		size = idleSample
		if m.opts.NoWaves {
			size = 0
		}
	}
	chosen := map[*reporter]bool{}
	for _, r := range slices.Concat(firstOfEachView(canaries, size), firstOfEachView(others, size)) {
		chosen[r] = true
	}
	for r := range m.reporters {
		if ask := chosen[r] || m.asksAll(); ask != r.asked {
			r.asked, r.past = ask, past{}
			r.onAsk(ask)
		}
	}
}

// firstOfEachView returns up to n reporters, taking from each view in turn those that waves take first.
func firstOfEachView(reporters []*reporter, n int) []*reporter {
	slices.SortFunc(reporters, func(a, b *reporter) int {
		if a.place.Rank != b.place.Rank {
			return cmp.Compare(a.place.Rank, b.place.Rank)
		}
		return b.past.at.Compare(a.past.at) // of two with one node id, keep the one that reports
	})
	turns, taken := map[*reporter]int{}, map[string]int{}
	reporters = slices.DeleteFunc(reporters, func(r *reporter) bool {
		if taken[r.place.View] == n {
			return true
		}
		turns[r] = taken[r.place.View]
		taken[r.place.View]++
		return false
	})
	slices.SortStableFunc(reporters, func(a, b *reporter) int { return cmp.Compare(turns[a], turns[b]) })
	return reporters[:min(n, len(reporters))]
}

// record takes a sample that has just ended.
func (m *Monitor) record(r *reporter, now time.Time, s sample) {
	m.refresh(now) // or a canary's first troubles could be taken for its past
	m.mu.Lock()
	defer m.mu.Unlock()
	t, canary := m.totals, m.isCanary(r)
	start := now.Add(-time.Duration(s.seconds * float64(time.Second)))
	switch {
	case !r.asked:
	case canary && t == nil:
	case canary && s.backlog:
		// A backlog stands for the past only if the wave is a small part of it.
		if s.seconds > 10*now.Sub(t.Began).Seconds() {
			r.past.add(now, s)
		}
	case canary:
		if s.unknownFields > 0 {
			t.UnknownFields = r.node.GetId()
		}
		if !start.Before(t.Began) {
			t.add(&t.Canaries, r, now, s)
		}
	case s.backlog || start.After(r.recalledAt.Add(time.Second)): // it takes a moment to get the stable revision back
		switch {
		case t == nil || m.watch.Wave == 0 || !r.place.Concerned || s.backlog:
		case r.place.Joined == 0:
			t.add(&t.Others, r, now, s)
		case !m.othersLeft:
			t.add(&t.Earlier, r, now, s)
		}
		r.past.add(now, s)
	}
}

// add counts a sample for a group, and with a proxy's first sample its past.
func (t *totals) add(g *group, r *reporter, now time.Time, s sample) {
	if r.counted != t {
		r.counted = t
		g.Proxies++
		g.addNames(r.node.GetId())
		r.rates = map[scope]float64{}
		for in, before := range r.past.scopes {
			g.series(in).Usual.add(before.usual)
			g.series(in).Latest.add(before.latest)
			r.rates[in] = r.past.rate(before)
		}
	}
	i := t.interval(now)
	if i < 0 {
		return
	}
	for in, c := range s.scopes {
		if in.isWhole() || c != (counts{}) {
			g.series(in).addAt(i, c)
		}
	}
	for in, perSecond := range r.rates {
		if perSecond > 0 {
			g.series(in).addAt(i, counts{expected: perSecond * s.seconds, arrived: s.scopes[in].activity()})
		}
	}
}

// Report returns this replica's totals for the wave under watch, or nil if no proxy that the wave
// concerns reports here or is expected to.
func (m *Monitor) Report() json.RawMessage { return m.reportAt(time.Now()) }

func (m *Monitor) reportAt(now time.Time) json.RawMessage {
	m.refresh(now)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.totals == nil {
		return nil
	}
	report := m.totals.report(now)
	if m.watch.Wave == 0 {
		report.Observed, report.Learning = m.firstCanaries()
	}
	text, _ := json.Marshal(report) // every number in it is finite
	return text
}

// firstCanaries reports whether any proxy that the first wave may take reports here, and whether
// one of them has not been observed for long enough to be compared with itself.
func (m *Monitor) firstCanaries() (observed, learning bool) {
	first := map[string]*reporter{}
	for r := range m.reporters {
		if best := first[r.place.View]; r.asked && r.place.Concerned && (best == nil || r.place.Rank < best.place.Rank) {
			first[r.place.View] = r
		}
	}
	return len(first) > 0, slices.ContainsFunc(slices.Collect(maps.Values(first)), func(r *reporter) bool { return r.past.observed < enoughPast })
}
