package traffic

import (
	"math"
	"time"
)

const (
	// longMemory and shortMemory are the ages, in seconds, at which a sample has lost most of its
	// weight in what is usual for a proxy, and in what is the latest.
	longMemory  = 60
	shortMemory = 3
	// enoughPast is for how many seconds a proxy must have been observed before its rate is known.
	enoughPast = 4.5
)

// A past is what a proxy's traffic was like before it became a canary. Proxies differ, so a canary
// is held to its own past as well as to the others.
type past struct {
	at       time.Time
	observed float64 // seconds in all
	// long and short are the seconds observed, as weighted in the two memories.
	long, short float64
	scopes      map[scope]*scopePast
}

type scopePast struct {
	usual, latest counts
	// activity and squares give the mean and the variance of the rate. A backlog is not in them,
	// since the rate of last night says nothing about the present.
	activity, squares float64
}

func (p *past) add(now time.Time, s sample) {
	if p.scopes == nil {
		p.scopes = map[scope]*scopePast{}
	}
	age := now.Sub(p.at).Seconds()
	long, short := math.Exp(-age/longMemory), math.Exp(-age/shortMemory)
	for in, old := range p.scopes {
		*old = scopePast{old.usual.scaled(long), old.latest.scaled(short), old.activity * long, old.squares * long}
		if old.usual.activity() < 0.01 {
			delete(p.scopes, in)
		}
	}
	p.at, p.long, p.short = now, p.long*long, p.short*short
	if !s.backlog {
		p.observed, p.long, p.short = p.observed+s.seconds, p.long+s.seconds, p.short+s.seconds
	}
	for in, c := range s.scopes {
		if c == (counts{}) {
			continue
		}
		sum := p.scopes[in]
		if sum == nil {
			sum = new(scopePast)
			p.scopes[in] = sum
		}
		if s.backlog {
			sum.usual.add(c.scaled(min(1, longMemory/s.seconds)))
			continue
		}
		sum.usual.add(c)
		sum.latest.add(c)
		sum.activity += c.activity()
		sum.squares += c.activity() * c.activity() / s.seconds
	}
}

// rate returns the activity per second that a scope can be counted on to have. That is none for one
// whose traffic comes and goes.
func (p *past) rate(of *scopePast) float64 {
	if p.observed < enoughPast {
		return 0
	}
	mean := of.activity / p.long
	// Arrivals that are merely random have a variance equal to their mean.
	swing := math.Sqrt(max(0, of.squares/p.long-mean*mean-mean))
	return max(0, min(mean-swing, of.latest.activity()/p.short))
}
