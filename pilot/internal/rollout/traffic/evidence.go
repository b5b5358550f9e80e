package traffic

import (
	"maps"
	"math"
	"slices"
	"time"
)

// The test is one by e-values. Each interval gives a factor whose mean is at most 1 as long as the
// canaries are no worse than allowed, whatever the level of errors is in that interval. By Ville's
// inequality, the chance that the product of such factors ever reaches 1/p is at most p. The
// evidence is the logarithm of that product.
const (
	// falseHalts is that chance for one wave, shared out among all of its comparisons.
	falseHalts = 0.01
	// harmfulIntervals is how many intervals it takes to reach a halt. Errors come in bursts, and
	// are then not independent, so each factor is capped: no short burst is enough.
	harmfulIntervals = 3.7
	// stake is the share of the product that is bet on each interval. The rest is kept, so that a
	// busy interval before the harm began does not outweigh all that follow.
	stake = 0.75
	// tolerance is the factor by which a share of errors may exceed its reference.
	tolerance = 1.1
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

var bets = []bet{{2.5, 0.2, 0.5}, {6, 0.5, 0.2}, {40, 1, 0.02}}

// A comparison is one signal in one scope.
type comparison struct {
	scope  scope
	signal signal
	// weight is the evidence as a share of what a halt needs.
	weight float64
	// rising is for how long the latest intervals have all added to the evidence.
	rising time.Duration
}

// A factor gives the logarithm of an interval's factor for each bet. It is nil for an interval that
// cannot be judged.
type factor func(bet) float64

// compare weighs each comparison that has anything to compare. Rates are compared only in the
// scopes whose traffic is meant to stay.
//
// The allowance for false halts goes in thirds to the whole proxy, to its clusters taken together,
// and to its parts one by one.
func (t *totals) compare(keepsTraffic func(scope) bool) []comparison {
	scopes := slices.Sorted(maps.Keys(t.Canaries.Scopes))
	wholes := 1
	if slices.Contains(scopes, wholeProxy) && slices.Contains(scopes, wholeClient) {
		wholes = 2
	}
	var all []comparison
	for _, in := range scopes {
		if t.Others.Overflow && t.Others.Scopes[in] == nil {
			continue // it may be one of many that fail for everyone
		}
		sharers := len(signals) * (len(scopes) + t.Canaries.Omitted)
		if in.isWhole() {
			sharers = len(signals) * wholes
		}
		sum := t.Canaries.Scopes[in].sum()
		for _, s := range signals {
			if sum[s.whole] == 0 || s == rate && !keepsTraffic(in) || s != rate && sum[s.part] == 0 {
				continue
			}
			c := t.weigh(in, s, 3*sharers, t.scopeFactor)
			if in.isWhole() && s.outage > 0 && s != latency { // 5xx and 4xx, or failed calls
				if together := t.weigh(in, s, 3*2*wholes, t.clustersFactor); together.weight > c.weight {
					c = together
				}
			}
			all = append(all, c)
		}
	}
	return all
}

// weigh runs the test for a comparison that has one of so many equal shares of the allowance.
func (t *totals) weigh(in scope, s signal, sharers int, factorOf func(scope, signal, int) factor) comparison {
	const fromStart = 0.8 // the rest of the bet is spread over harm that begins later
	// Each length of interval is a new test, and the shares of those add up to one as well.
	threshold := math.Log(float64(sharers*(t.Doublings+1)*(t.Doublings+2)) / falseHalts)
	most := math.Exp(threshold / harmfulIntervals)

	c := comparison{scope: in, signal: s}
	products := make([]float64, len(bets))
	var mean, peak float64
	for i := range t.Canaries.Scopes[in].Intervals {
		if others := t.Others.Scopes[in.whole()]; others != nil && len(others.Intervals) <= i {
			break // their report of that time is still on its way
		}
		entering := (1 - fromStart) / maxIntervals
		if i == 0 {
			entering = fromStart
		}
		logFactor, before := factorOf(in, s, i), mean+entering
		mean = 0
		for j, b := range bets {
			if products[j] += entering; logFactor != nil {
				products[j] *= min(most, 1-stake+stake*math.Exp(logFactor(b)))
			}
			mean += products[j] / float64(len(bets))
		}
		if logFactor != nil {
			if c.rising += time.Second << t.Doublings; mean <= before {
				c.rising = 0
			}
		}
		peak = max(peak, mean)
	}
	if math.Log(peak) >= threshold {
		mean = peak // a look at that time would have halted
	}
	c.weight = max(0, math.Log(mean)/threshold)
	return c
}

func (t *totals) scopeFactor(in scope, s signal, i int) factor {
	c := t.Canaries.Scopes[in].at(i)
	if c[s.whole] == 0 {
		return nil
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

// clustersFactor is the product of the factors of a proxy's clusters. It finds harm that is spread
// thinly over them, whatever the proxy's mix of traffic, and while one is failing for everyone.
func (t *totals) clustersFactor(whole scope, s signal, i int) factor {
	var factors []factor
	for in := range t.Canaries.Scopes {
		if in.isCluster() && in.whole() == whole && t.Others.Scopes[in] != nil && t.outage(in, s, i) == 0 {
			if f := t.scopeFactor(in, s, i); f != nil {
				factors = append(factors, f)
			}
		}
	}
	if factors == nil {
		return nil
	}
	return func(b bet) (sum float64) {
		for _, f := range factors {
			sum += f(b)
		}
		return sum
	}
}

// shareFactor bets that errors are more likely on the canaries. With k of n there and j of m on the
// others, the factor is aᵏ·bʲ·exp(−n·allowed·(a−1)), where a and b are such that its mean is at
// most 1 for any share of errors that both have.
func (t *totals) shareFactor(in scope, s signal, i int, c, others counts) factor {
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
	allowed := tolerance*max(reference, s.of(others), t.sparseShare(in, s, i)) + s.margin + t.sharedOutages(in, s, i)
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
func (t *totals) latencyFactor(in scope, i int, c, others counts) factor {
	own, n := t.Canaries.Scopes[in], c[timed]
	reference := max(latency.of(own.Usual), latency.of(own.Latest))
	if whole := t.Others.Scopes[in.whole()]; whole != nil { // a slowdown that the others share
		reference += max(0, latency.of(t.othersAround(in.whole(), latency, i))-latency.of(whole.usual(latency)))
	}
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
func rateFactor(c, others counts) factor {
	least := collapse * c[expected]
	if others[expected] > 0 {
		least *= min(1, rate.of(others))
	}
	return func(b bet) float64 { return least*(1-b.rate) + c[arrived]*math.Log(b.rate) }
}
