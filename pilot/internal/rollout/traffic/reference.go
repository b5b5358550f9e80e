package traffic

import "math"

// The code here works out what the canaries are compared with, and what they are excused.

// seldom is the number of requests, in an interval, below which even an outage does not stand out.
// With fewer in the whole minute before, no next one can be expected.
const seldom = 4

// othersAround returns the others' counts of an interval, or those of a neighbour if they are
// clearly worse, since proxies do not report at the same instant.
func (t *totals) othersAround(in scope, s signal, i int) counts {
	others := t.Others.Scopes[in]
	worst := others.at(i)
	for _, c := range []counts{others.at(i - 1), others.at(i + 1)} {
		if c[s.whole] > 0 && (worst[s.whole] == 0 || s.clearlyWorse(c, worst)) {
			worst = c
		}
	}
	return worst
}

// clearlyWorse reports whether c is worse than a reference by more than chance would make it.
func (s signal) clearlyWorse(c, reference counts) bool {
	switch s {
	case rate:
		return s.of(c) < s.of(reference)
	case latency:
		return s.of(c) > s.of(reference)
	}
	likely := s.of(reference) * c[s.whole]
	return c[s.part] > likely+3*math.Sqrt(likely+1)
}

// outage returns by how much a cluster has got worse on the others, if it is in trouble there.
func (t *totals) outage(in scope, s signal, i int) float64 {
	now, usual := t.othersAround(in, s, i), t.Others.Scopes[in].Usual
	if rise := s.of(now) - s.of(usual); rise > s.outage && s.clearlyWorse(now, usual) {
		return rise
	}
	return 0
}

// sparseShare returns the share of errors that the others may have had in an interval, though they
// had few requests in that scope or none. It is the worst of their share on the whole proxy, and in
// the nearest intervals in which they used the scope. Until their next use, it may be anything.
func (t *totals) sparseShare(in scope, s signal, i int) float64 {
	share, theirs := s.of(t.othersAround(in.whole(), s, i)), t.Others.Scopes[in]
	if theirs == nil {
		return share
	}
	for before := i; before >= 0; before-- {
		if c := theirs.at(before); c[s.whole] > 0 {
			share = max(share, s.of(c))
			break
		}
	}
	for after := i; after < len(theirs.Intervals); after++ {
		if c := theirs.at(after); c[s.whole] > 0 {
			return max(share, s.of(c))
		}
	}
	if theirs.Usual[s.whole] >= seldom {
		return 1
	}
	return share
}

// excuse returns by how much a signal may be higher on the canaries than on the others for reasons
// that are not the revision's: it was higher there before, or they send more of their traffic to a
// cluster that is now in trouble for everyone.
func (t *totals) excuse(in scope, s signal, i int) float64 {
	own, others := t.Canaries.Scopes[in], t.Others.Scopes[in]
	excuse := max(s.margin, s.outage) // for a canary of whose past nothing is known
	if own.Usual[s.whole] >= 1 {
		excuse = max(0, s.of(own.Usual)-s.of(others.usual(s)))
	}
	return excuse + t.sharedOutages(in, s, i)
}

// sharedOutages returns what clusters that are in trouble for everyone add to a signal on the canaries.
func (t *totals) sharedOutages(in scope, s signal, i int) (added float64) {
	if in.isCluster() || s.outage == 0 {
		return 0
	}
	own := t.Canaries.Scopes[in]
	// The mix is taken from before the wave, or an edit that sends all to a broken cluster would pass.
	share := func(cluster *series) float64 {
		if own.Usual[requests] >= 1 {
			return cluster.Usual[requests] / own.Usual[requests]
		}
		return cluster.at(i)[requests] / own.at(i)[requests]
	}
	for name, cluster := range t.Canaries.Scopes {
		if theirs := t.Others.Scopes[name]; theirs != nil && name.isCluster() && name.whole() == in.whole() {
			rise := t.outage(name, s, i)
			if s != latency && theirs.at(i)[s.whole] < seldom {
				rise = max(rise, min(s.of(cluster.at(i)), t.sparseShare(name, s, i)))
			}
			if rise > 0 && share(cluster) > 0 {
				added += rise * min(1, share(cluster))
			}
		}
	}
	return added
}

// usual returns the past of a series or, if it has none, its present.
func (s *series) usual(of signal) counts {
	if s.Usual[of.whole] >= 1 {
		return s.Usual
	}
	return s.sum()
}
