package traffic

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// maxIntervals is how many intervals a wave is divided into at most. They are a second long at
	// first, and are joined in pairs whenever there would be more.
	maxIntervals = 16
	// firstReport is the time from the start of a wave to the first report that lies wholly in it.
	firstReport = time.Second
	// maxScopes bounds the scopes of one group in a replica's report.
	maxScopes = 40
	// busyListeners is how many listeners are among those, however well they do. The others' counts of
	// a listener are what the canaries' are compared with.
	busyListeners = 8
	maxNames      = 3
)

// totals is what was counted during one wave. As JSON it is a replica's report, which other
// releases may read: add fields, and change none.
type totals struct {
	Revision string    `json:"revision"`
	Began    time.Time `json:"began"`
	// Doublings is how often the intervals have been joined.
	Doublings int   `json:"doublings"`
	Canaries  group `json:"canaries"`
	Others    group `json:"others"`
	// Earlier is the canaries of earlier waves. They are asked only where no others are left.
	Earlier group `json:"earlier,omitzero"`
	// Before the first wave, Observed says that a proxy which it may take is reporting, and Learning
	// that the past of one is not known yet.
	Observed bool `json:"observed,omitempty"`
	Learning bool `json:"learning,omitempty"`
	// UnknownFields names a canary that has met fields which it does not know.
	UnknownFields string `json:"unknownFields,omitempty"`
}

// A group is the canaries of the wave, or the proxies on the stable revision.
type group struct {
	Proxies int               `json:"proxies"`
	Names   []string          `json:"names,omitempty"` // the first few node ids
	Scopes  map[scope]*series `json:"scopes,omitempty"`
	// Omitted counts the scopes that were left out for being the least troubled. Overflow says
	// that even some of those were in trouble.
	Omitted  int  `json:"omitted,omitempty"`
	Overflow bool `json:"overflow,omitempty"`
}

// A series is the counts of one scope, summed over a group.
type series struct {
	// Usual and Latest are from before the wave.
	Usual     counts   `json:"usual"`
	Latest    counts   `json:"latest"`
	Intervals []counts `json:"intervals"`
}

// at returns the counts of an interval. It accepts a nil series.
func (s *series) at(i int) counts {
	if s == nil || i < 0 || i >= len(s.Intervals) {
		return counts{}
	}
	return s.Intervals[i]
}

func (s *series) addAt(i int, c counts) {
	for len(s.Intervals) <= i {
		s.Intervals = append(s.Intervals, counts{})
	}
	s.Intervals[i].add(c)
}

func (s *series) sum() (sum counts) {
	for i := range maxIntervals {
		sum.add(s.at(i))
	}
	return sum
}

// trouble is a rough measure of how much worse a scope is than it was. It only decides which scopes
// a report has room for.
func (s *series) trouble() (worst float64) {
	sum := s.sum()
	for _, signal := range signals {
		rise := signal.of(sum) - signal.of(s.Usual)
		switch {
		case signal == rate:
			rise = 0.5 - signal.of(sum)
		case signal == latency && s.Usual[timed] > 0:
			rise -= signal.outage
		case signal == latency:
			rise = 0
		}
		n := sum[signal.whole]
		worst = max(worst, rise*n/(n+10)) // one error in one request is little trouble
	}
	return worst
}

func (g *group) series(in scope) *series {
	if g.Scopes == nil {
		g.Scopes = map[scope]*series{}
	}
	if g.Scopes[in] == nil {
		g.Scopes[in] = new(series)
	}
	return g.Scopes[in]
}

func (g *group) addNames(names ...string) {
	g.Names = slices.Compact(slices.Sorted(slices.Values(append(g.Names, names...))))
	g.Names = g.Names[:min(len(g.Names), maxNames)]
}

// interval returns the index of the interval that is under way, or -1 before the first.
func (t *totals) interval(now time.Time) int {
	elapsed := now.Sub(t.Began) - firstReport
	if elapsed < 0 {
		return -1
	}
	for elapsed>>t.Doublings >= maxIntervals*time.Second {
		t.double()
	}
	return int(elapsed >> t.Doublings / time.Second)
}

// lag returns for how long a further interval of the canaries has been due. It is zero if none reports.
func (t *totals) lag(now time.Time) time.Duration {
	if t.Canaries.Proxies == 0 {
		return 0
	}
	intervals := 0
	for _, s := range t.Canaries.Scopes {
		intervals = max(intervals, len(s.Intervals))
	}
	return now.Sub(t.Began) - firstReport - time.Duration(intervals+1)*(time.Second<<t.Doublings)
}

func (t *totals) double() {
	t.Doublings++
	for _, g := range []*group{&t.Canaries, &t.Others, &t.Earlier} {
		for _, s := range g.Scopes {
			short := s.Intervals
			s.Intervals = nil
			for i, c := range short {
				s.addAt(i/2, c)
			}
		}
	}
}

// report returns the part of t that is shared: the intervals that are over, of a bounded number of
// scopes.
func (t *totals) report(now time.Time) totals {
	over := max(0, t.interval(now))
	report := *t
	report.Canaries, report.Others, report.Earlier = t.Canaries.cut(over), t.Others.cut(over), t.Earlier.cut(over)
	return report
}

func (g group) cut(intervals int) group {
	scopes := slices.Sorted(maps.Keys(g.Scopes))
	if len(scopes) > maxScopes {
		trouble := map[scope]float64{}
		for in, s := range g.Scopes {
			trouble[in] = s.trouble()
		}
		for _, in := range append(g.busiestListeners(scopes), wholeProxy, wholeClient) {
			trouble[in] = math.Inf(1)
		}
		slices.SortStableFunc(scopes, func(a, b scope) int { return cmp.Compare(trouble[b], trouble[a]) })
		g.Omitted, g.Overflow = len(scopes)-maxScopes, trouble[scopes[maxScopes]] > 0.05
		scopes = scopes[:maxScopes]
	}
	all := g.Scopes
	g.Scopes = make(map[scope]*series, len(scopes))
	for _, in := range scopes {
		s := *all[in]
		s.Intervals = s.Intervals[:min(len(s.Intervals), intervals)]
		g.Scopes[in] = &s
	}
	return g
}

func (g group) busiestListeners(scopes []scope) []scope {
	activity := map[scope]float64{}
	var listeners []scope
	for _, in := range scopes {
		if kind, _ := in.split(); kind == listenerKind {
			listeners = append(listeners, in)
			activity[in] = g.Scopes[in].Usual.activity() + g.Scopes[in].sum().activity()
		}
	}
	slices.SortStableFunc(listeners, func(a, b scope) int { return cmp.Compare(activity[b], activity[a]) })
	return listeners[:min(len(listeners), busyListeners)]
}

// merge adds the totals of another replica for the same wave. It may change them.
func (t *totals) merge(other *totals) {
	for t.Doublings < other.Doublings {
		t.double()
	}
	for other.Doublings < t.Doublings {
		other.double()
	}
	t.UnknownFields = cmp.Or(t.UnknownFields, other.UnknownFields)
	t.Observed, t.Learning = t.Observed || other.Observed, t.Learning || other.Learning
	t.Canaries.merge(other.Canaries)
	t.Others.merge(other.Others)
	t.Earlier.merge(other.Earlier)
}

func (g *group) merge(other group) {
	g.Proxies += other.Proxies
	g.Omitted, g.Overflow = max(g.Omitted, other.Omitted), g.Overflow || other.Overflow
	g.addNames(other.Names...)
	for in, more := range other.Scopes {
		if more == nil {
			continue
		}
		s := g.series(in)
		s.Usual.add(more.Usual)
		s.Latest.add(more.Latest)
		for i, c := range more.Intervals {
			s.addAt(i, c)
		}
	}
}
