package traffic

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

const (
	// maxPastWait bounds how long the first wave waits to learn the past of its canaries.
	maxPastWait = 10 * time.Second
	// minWatch is the least time for which a wave is watched. Clear harm has shown by then.
	minWatch = 8 * time.Second
	// A wave does not pass while the canaries' counts are more than lateReports behind, as after a
	// replica has stalled. Once they are lostReports behind, none are expected any more.
	lateReports, lostReports = 3 * time.Second, 30 * time.Second
	// enoughTraffic is the number of requests, or connections, on which a wave can pass.
	enoughTraffic = 200
	// suspicious is the share of a halt's evidence at which a wave waits while the evidence grows.
	suspicious = 0.25
	// lasting is for how long all proxies must be worse than before the last wave for that to halt it.
	lasting = time.Minute
)

// A judge keeps its last findings, since it is asked more often than reports change.
type judge struct {
	mu          sync.Mutex
	reports     []json.RawMessage
	totals      *totals
	edit        *edit
	comparisons []comparison
	// In the last wave, totals has the earlier canaries as its others. Then alone is the same without
	// them, and overTime has its comparisons.
	alone    *totals
	overTime []comparison
}

// Name implements [wave.Gate].
func (*Monitor) Name() string { return "traffic" }

// Judge implements [wave.Gate].
func (m *Monitor) Judge(s wave.Situation) wave.Verdict {
	own := m.reportAt(s.Now)
	if own == nil && !slices.ContainsFunc(s.Reports, func(report json.RawMessage) bool { return bytes.HasPrefix(report, []byte("{")) }) {
		return wave.Verdict{Answer: wave.Pass} // nobody reports
	}
	if s.Wave == 0 {
		s.Reports = append(slices.Clip(s.Reports), own) // which is newer than the one that was shared
		if t := merge(s); s.Now.Sub(s.Began) < maxPastWait && (!t.Observed || t.Learning) {
			return wave.Verdict{Answer: wave.Wait, Reason: "measuring traffic before the first wave"}
		}
		return wave.Verdict{Answer: wave.Pass}
	}

	j := &m.judge
	j.mu.Lock()
	defer j.mu.Unlock()
	if watch := m.rollout.Watching(); watch.Candidate == nil || watch.Candidate.Revision() != s.Candidate {
		return wave.Verdict{Answer: wave.Wait, Reason: "waiting for this replica to have the revision"}
	} else if !j.edit.isBetween(watch.Stable, watch.Candidate) {
		j.edit, j.totals = newEdit(watch.Stable, watch.Candidate), nil
	}
	if j.totals == nil || !j.totals.Began.Equal(s.Began) || !slices.EqualFunc(j.reports, s.Reports, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
		j.reports = slices.Clone(s.Reports)
		j.weigh(merge(s))
	}
	verdict := j.verdict(s, m.opts.WaitOnLowTraffic)
	verdict.Details = j.totals.details(j.comparisons)
	return verdict
}

func (j *judge) weigh(t *totals) {
	j.totals, j.alone, j.overTime = t, nil, nil
	if t.Others.Proxies == 0 && t.Earlier.Proxies > 0 {
		j.alone, j.overTime = new(*t), t.compare(j.edit.keepsTraffic)
		t.Others = t.Earlier
	}
	j.comparisons = t.compare(j.edit.keepsTraffic)
	if j.alone != nil {
		// Where the earlier canaries had no traffic, nothing shows that the new ones are alone in their trouble.
		j.comparisons = slices.DeleteFunc(j.comparisons, func(c comparison) bool { return t.Others.Scopes[c.scope].sum()[c.signal.whole] == 0 })
	}
}

// merge adds up the reports that are about the present wave.
func merge(s wave.Situation) *totals {
	sum := &totals{Revision: s.Candidate, Began: s.Began}
	for _, report := range s.Reports {
		var t totals
		if json.Unmarshal(report, &t) == nil && t.Revision == sum.Revision && t.Began.Equal(sum.Began) {
			sum.merge(&t)
		}
	}
	return sum
}

func (j *judge) verdict(s wave.Situation, waitOnLowTraffic bool) wave.Verdict {
	t := j.totals
	if harm, found := j.harm(); found {
		return wave.Verdict{Answer: wave.Halt, Reason: t.sentence(harm, j.edit.name(harm.scope)) + j.edit.blame(harm.scope)}
	}
	if t.UnknownFields != "" {
		return wave.Verdict{Answer: wave.Halt, Reason: t.UnknownFields + ": it dropped fields that its Envoy release does not know" + j.edit.blame(wholeProxy)}
	}
	// Trouble that the earlier canaries share may be an outage, or the effect of the whole fleet having
	// the revision. Only its length tells them apart.
	for _, c := range j.overTime {
		if c.weight >= 1 && c.rising >= lasting {
			return wave.Verdict{Answer: wave.Halt, Reason: j.alone.sentence(c, j.edit.name(c.scope)) + j.edit.blame(c.scope)}
		}
	}
	growing := func(c comparison) bool { return c.weight > suspicious && c.rising > 0 }
	if i := slices.IndexFunc(j.comparisons, growing); i >= 0 {
		return wave.Verdict{Answer: wave.Wait, Reason: "taking a longer look at " + t.sentence(j.comparisons[i], j.comparisons[i].scope.String())}
	}
	if i := slices.IndexFunc(j.overTime, growing); i >= 0 {
		return wave.Verdict{Answer: wave.Wait, Reason: "taking a longer look at " + j.alone.sentence(j.overTime[i], j.overTime[i].scope.String())}
	}

	seen := max(t.Canaries.Scopes[wholeProxy].sum().activity(), t.Canaries.Scopes[wholeClient].sum().activity())
	if !s.PauseOver || s.Now.Sub(s.Began) < minWatch {
		return wave.Verdict{Answer: wave.Wait, Reason: fmt.Sprintf("no harm so far, in %s requests on the canaries", number(seen))}
	}
	if lag := t.lag(s.Now); lag > lateReports && lag < lostReports {
		return wave.Verdict{Answer: wave.Wait, Reason: "waiting for reports from the canaries, which are late"}
	}
	if seen >= enoughTraffic {
		return wave.Verdict{Answer: wave.Pass, Reason: fmt.Sprintf("no harm in %s requests on the canaries", number(seen))}
	}
	reason := fmt.Sprintf("too little traffic to judge: %s requests on the canaries, and it takes %d", number(seen), enoughTraffic)
	if t.Canaries.Proxies == 0 {
		reason = "too little traffic to judge: no canary reports any"
	}
	if waitOnLowTraffic {
		return wave.Verdict{Answer: wave.Wait, Inconclusive: true, Reason: reason + "; waiting for more, or for pilot rollout promote"}
	}
	return wave.Verdict{Answer: wave.Pass, Inconclusive: true, Reason: reason}
}

// harm returns the comparison that best explains a halt, if any calls for one. The whole proxy has
// the lowest threshold and so tends to cross it first, but a part that is well on its way says more.
func (j *judge) harm() (worst comparison, found bool) {
	if !slices.ContainsFunc(j.comparisons, func(c comparison) bool { return c.weight >= 1 }) {
		return comparison{}, false
	}
	shown := slices.DeleteFunc(slices.Clone(j.comparisons), func(c comparison) bool { return c.weight < 0.6 })
	worst = slices.MinFunc(shown, func(a, b comparison) int {
		return cmp.Or(
			cmp.Compare(slices.Index(signals, a.signal), slices.Index(signals, b.signal)),
			cmp.Compare(a.scope.breadth(), b.scope.breadth()),
			cmp.Compare(b.weight, a.weight),
		)
	})
	worst.scope = j.totals.locate(worst)
	return worst, true
}

// locate returns the narrowest scope that has nearly all of a comparison's new errors. That scope may
// have no evidence of its own, as when the others keep their connections and so make no handshakes.
func (t *totals) locate(c comparison) scope {
	const nearlyAll = 0.8
	s, found := c.signal, c.scope
	newErrors := func(in scope) float64 {
		own := t.Canaries.Scopes[in]
		return own.sum()[s.whole] * (s.of(own.sum()) - max(s.of(own.Usual), s.of(t.Others.Scopes[in].sum())))
	}
	all := newErrors(c.scope)
	if s == latency || s == rate || all <= 0 {
		return found
	}
	for _, in := range slices.Sorted(maps.Keys(t.Canaries.Scopes)) {
		if in.whole() == c.scope.whole() && in.breadth() < found.breadth() && newErrors(in) >= nearlyAll*all {
			found = in
		}
	}
	return found
}
