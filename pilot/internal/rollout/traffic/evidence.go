package traffic

import (
	"maps"
	"math"
	"slices"
)

// The test is one by e-values. Each interval gives a factor whose mean is at most 1 as long as the
// canaries are no worse than allowed, whatever the level of errors is in that interval. By Ville's
// inequality, the chance that the product of such factors ever reaches 1/p is at most p. The
// evidence is the logarithm of that product.
const (
	// falseHalts is that chance for one wave, shared out among all of its comparisons.
	falseHalts = 0.005
	// harmfulIntervals is how many intervals it takes to reach a halt. Errors come in bursts, and
	// are then not independent, so each factor is capped: no short burst is enough.
	harmfulIntervals = 3.7
	// stake is the share of the product that is bet on each interval. The rest is kept, so that a
	// busy interval before the harm began does not outweigh all that follow.
	stake = 0.9
	// tolerance is the factor by which a share of errors may exceed its reference.
	tolerance = 1.2
	// collapse is the share of its expected requests below which a scope has lost its traffic.
	collapse = 0.25
	// fewRequests is the number below which the others' share is too rough to be the reference.
	fewRequests = 30
)

// A bet is a guess at the size of the harm. The evidence is averaged over all of them.
type bet struct {
	errors  float64 // how many times as many there are
	latency float64 // the rise in its logarithm, beyond the margin
	rate    float64 // the share that is left of what is allowed
}

var bets = []bet{{2, 0.2, 0.5}, {5, 0.5, 0.2}, {40, 1, 0.02}}

// A comparison is one signal in one scope.
type comparison struct {
	scope  scope
	signal signal
	// weight is the evidence as a share of what a halt needs.
	weight float64
	// rising says that the last interval added to the evidence.
	rising bool
}

// compare weighs each comparison that has anything to compare. Rates are compared only in the
// scopes whose traffic is meant to stay.
func (t *totals) compare(keepsTraffic func(scope) bool) []comparison {
	var all []comparison
	for _, in := range slices.Sorted(maps.Keys(t.Canaries.Scopes)) {
		if t.Others.Overflow && t.Others.Scopes[in] == nil {
			continue // it may be one of many that fail for everyone
		}
		sum := t.Canaries.Scopes[in].sum()
		for _, s := range signals {
			if sum[s.whole] > 0 && (s == rate && keepsTraffic(in) || s != rate && sum[s.part] > 0) {
				c := comparison{scope: in, signal: s}
				c.weight, c.rising = t.weigh(in, s)
				all = append(all, c)
			}
		}
	}
	return all
}

// threshold returns the evidence at which one comparison halts. Half of the allowance goes to the
// whole proxy and half to its parts, in equal shares. Each length of interval is a new test, and
// the shares of those add up to one as well.
func (t *totals) threshold(in scope) float64 {
	sharers := 2 * len(signals)
	if !in.isWhole() {
		sharers *= len(t.Canaries.Scopes) + t.Canaries.Omitted
	} else if t.Canaries.Scopes[wholeProxy] != nil && t.Canaries.Scopes[wholeClient] != nil {
		sharers *= 2
	}
	return math.Log(float64(sharers*(t.Doublings+1)*(t.Doublings+2)) / falseHalts)
}

func (t *totals) weigh(in scope, s signal) (weight float64, rising bool) {
	const fromStart = 0.8 // the rest is spread over harm that begins later
	threshold := t.threshold(in)
	most := math.Exp(threshold / harmfulIntervals)
	products := make([]float64, len(bets))
	var mean, peak float64
	for i, c := range t.Canaries.Scopes[in].Intervals {
		entering := (1 - fromStart) / maxIntervals
		if i == 0 {
			entering = fromStart
		}
		logFactor := t.logFactor(in, s, i, c)
		before := mean + entering
		mean = 0
		for j, b := range bets {
			products[j] += entering
			if logFactor != nil {
				products[j] *= min(most, 1-stake+stake*math.Exp(logFactor(b)))
			}
			mean += products[j] / float64(len(bets))
		}
		if logFactor != nil {
			rising = mean > before
		}
		peak = max(peak, mean)
	}
	if math.Log(peak) >= threshold {
		mean = peak // a look at that time would have halted
	}
	return math.Log(mean) / threshold, rising
}

// logFactor returns the logarithm of an interval's factor for each bet, or nil if the interval
// cannot be judged.
func (t *totals) logFactor(in scope, s signal, i int, c counts) func(bet) float64 {
	if c[s.whole] == 0 {
		return nil
	}
	if all := t.Others.Scopes[in.whole()]; all != nil && len(all.Intervals) <= i {
		return nil // the others' report of that time is still on its way
	}
	others := t.othersAround(in, s, i)
	switch s {
	case rate:
		return rateFactor(c, others)
	case latency:
		return t.latencyFactor(in, i, c, others)
	}
	return t.shareFactor(in, s, i, c, others)
}

// othersAround returns the others' counts in the worst of an interval and its neighbours, since
// proxies do not report at the same instant.
func (t *totals) othersAround(in scope, s signal, i int) counts {
	others := t.Others.Scopes[in]
	worst := others.at(i)
	for _, c := range []counts{others.at(i - 1), others.at(i + 1)} {
		worse := s.of(c) > s.of(worst)
		if s == rate {
			worse = s.of(c) < s.of(worst)
		}
		if c[s.whole] > 0 && (worse || worst[s.whole] == 0) {
			worst = c
		}
	}
	return worst
}

// shareFactor bets that errors are more likely on the canaries. With k of n there and j of m on the
// others, the factor is aᵏ·bʲ·exp(−n·allowed·(a−1)), where a and b are such that its mean is at
// most 1 for any share of errors that both have.
func (t *totals) shareFactor(in scope, s signal, i int, c, others counts) func(bet) float64 {
	own := t.Canaries.Scopes[in]
	n, j, m := c[s.whole], others[s.part], others[s.whole]
	k := min(c[s.part], n)
	if m >= min(n, fewRequests) {
		allowed := s.margin + t.excuse(in, s, i)
		return func(b bet) float64 {
			onOthers := (tolerance*n + m) / (b.errors*tolerance*n + m)
			onCanaries := b.errors * onOthers
			return k*math.Log(onCanaries) + j*math.Log(onOthers) - n*allowed*(onCanaries-1)
		}
	}

	// With no others to speak of, the canaries' own past is the reference.
	reference := max(upperBound(s, own.Usual), s.of(own.Latest))
	if own.Usual[s.whole] < 1 {
		if !s.neverNormal {
			return nil
		}
		reference = 0.5 / tolerance
	}
	allowed := tolerance*max(reference, s.of(others)) + s.margin
	if allowed >= 1 {
		return nil
	}
	return func(b bet) float64 { return k*math.Log(b.errors) - n*math.Log1p(allowed*(b.errors-1)) }
}

// upperBound returns a share that the true one is unlikely to exceed.
func upperBound(s signal, c counts) float64 {
	return (c[s.part] + 2*math.Sqrt(c[s.part]+1) + 1) / (c[s.whole] + 6)
}

// latencyFactor bets that the logarithm of latency, taken to vary by at most 1, is higher.
func (t *totals) latencyFactor(in scope, i int, c, others counts) func(bet) float64 {
	own, n := t.Canaries.Scopes[in], c[timed]
	reference := max(latency.of(own.Usual), latency.of(own.Latest))
	if m := others[timed]; m > 0 {
		reference, n = latency.of(others)+t.excuse(in, latency, i), n*m/(n+m)
	} else if own.Usual[timed] < fewRequests {
		return nil
	}
	rise := latency.of(c) - reference - latency.margin
	return func(b bet) float64 { return n * b.latency * (rise - b.latency/2) }
}

// rateFactor bets that fewer requests arrive than the canaries' past allows, after any fall that the
// others have had too.
func rateFactor(c, others counts) func(bet) float64 {
	least := collapse * c[expected]
	if others[expected] > 0 {
		least *= min(1, rate.of(others))
	}
	return func(b bet) float64 { return least*(1-b.rate) + c[arrived]*math.Log(b.rate) }
}

// excuse returns by how much a signal may be higher on the canaries than on the others for reasons
// that are not the revision's: it was higher there before, or they send more of their traffic to a
// cluster that is now in trouble for everyone.
func (t *totals) excuse(in scope, s signal, i int) float64 {
	own, others := t.Canaries.Scopes[in], t.Others.Scopes[in]
	var excuse float64
	switch n := own.Usual[s.whole]; {
	case n >= 1 && s == latency:
		excuse = max(0, s.of(own.Usual)-s.of(others.usual(s)))
	case n >= 1:
		excuse = max(0, s.of(own.Usual)+math.Sqrt(own.Usual[s.part])/n-s.of(others.usual(s)))
	default:
		excuse = max(s.margin, s.outage) // nothing is known of how this canary differs
	}
	if in.isCluster() || s.outage == 0 {
		return excuse
	}
	// The mix is taken from before the wave, or an edit that sends all to a broken cluster would pass.
	share := func(cluster *series) float64 {
		if own.Usual[requests] >= 1 {
			return cluster.Usual[requests] / own.Usual[requests]
		}
		return cluster.at(i)[requests] / own.at(i)[requests]
	}
	for name, cluster := range t.Canaries.Scopes {
		if theirs := t.Others.Scopes[name]; theirs != nil && name.isCluster() && name.whole() == in.whole() {
			if rise := s.of(t.othersAround(name, s, i)) - s.of(theirs.Usual); rise > s.outage && share(cluster) > 0 {
				excuse += rise * min(1, share(cluster))
			}
		}
	}
	return excuse
}

// usual returns the past of a series or, if it has none, its present.
func (s *series) usual(of signal) counts {
	if s.Usual[of.whole] >= 1 {
		return s.Usual
	}
	return s.sum()
}
