package wave

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

// A Gate judges the present wave. It is asked several times a second, under no lock.
type Gate interface {
	Name() string
	// Judge must not block. A gate that needs I/O does it elsewhere, and
	// answers Wait until it knows.
	Judge(Situation) Verdict
}

// A Reporter is a Gate that judges by what every replica has measured.
type Reporter interface {
	// Report returns this replica's totals, as JSON whose size does not follow the number of proxies.
	Report() json.RawMessage
}

// A Situation is what a gate judges.
type Situation struct {
	Now               time.Time
	Stable, Candidate string
	// Wave is 0 before the first, where a gate may wait in order to measure a baseline.
	Wave int
	// Began is when the wave last got canaries, or before that when the rollout began. It is the same on every replica.
	Began time.Time
	// PauseOver says that every canary has acknowledged, and that the pause has gone by since.
	PauseOver bool
	// Last says that every concerned proxy is a canary.
	Last bool
	// Canaries holds node ids. Of a large wave it has a sample.
	Canaries []string
	// Reports holds what this gate, if it is a [Reporter], gave on each replica.
	Reports []json.RawMessage
	Tally

	state  State
	sum    sum
	frozen bool
}

// ask returns the verdicts of those gates that have something to say.
func (s Situation) ask(gates ...Gate) (verdicts []Verdict) {
	for _, gate := range gates {
		s.Reports = nil
		for _, r := range s.sum.reports {
			if data := r.Gates[gate.Name()]; data != nil {
				s.Reports = append(s.Reports, data)
			}
		}
		if v := gate.Judge(s); v.Answer != Pass || v.Reason != "" {
			v.Gate = gate.Name()
			verdicts = append(verdicts, v)
		}
	}
	return verdicts
}

// An Answer is what a gate says of a wave.
type Answer string

// The answers.
const (
	Wait Answer = "wait"
	Pass Answer = "pass"
	Halt Answer = "halt"
)

// A Verdict is an answer, with a sentence for status to show.
type Verdict struct {
	Gate   string `json:"gate"` // filled in by [Step]
	Answer Answer `json:"answer"`
	// Reason is empty for a pass that is not worth showing.
	Reason string `json:"reason,omitempty"`
	// Inconclusive says that there was too little to judge by. It must never be shown as a pass.
	Inconclusive bool `json:"inconclusive,omitempty"`
	// Details holds the figures behind the answer.
	Details json.RawMessage `json:"details,omitempty"`
}

func waitIf(condition bool, format string, args ...any) Verdict {
	if condition {
		return Verdict{Answer: Wait, Reason: fmt.Sprintf(format, args...)}
	}
	return Verdict{Answer: Pass}
}

// replicas waits until the reports give the whole picture.
type replicas struct{}

func (replicas) Name() string { return "replicas" }

func (replicas) Judge(s Situation) Verdict {
	if s.sum.starting != "" {
		return waitIf(true, "waiting for proxies to reconnect after a restart")
	}
	return waitIf(s.sum.missing != "", "waiting for %s to report", s.sum.missing)
}

// connected halts when a canary leaves and stays away, as it would if the revision crashed it.
type connected struct{ grace time.Duration }

func (connected) Name() string { return "connected" }

func (g connected) Judge(s Situation) Verdict {
	verdict := waitIf(s.state.Short, "waiting for a proxy to take the place of a canary")
	for _, c := range s.state.Canaries {
		switch {
		case c.Away.IsZero():
		case s.Now.Sub(c.Away) >= g.grace && s.sum.missing == "":
			return Verdict{Answer: Halt, Reason: fmt.Sprintf("canary %s disconnected and stayed away for %s", c.ID, g.grace)}
		default:
			verdict = waitIf(true, "waiting for canary %s to reconnect", c.ID)
		}
	}
	return verdict
}

// acknowledged waits for every canary's ACK, and halts on a NACK.
type acknowledged struct{}

func (acknowledged) Name() string { return "acknowledged" }

func (acknowledged) Judge(s Situation) Verdict {
	if nack := s.sum.nack; nack != nil {
		return Verdict{Answer: Halt, Reason: fmt.Sprintf("canary %s refused it", nack.Proxy)}
	}
	return waitIf(s.Acknowledged < s.Reached, "waiting for %d to acknowledge", s.Reached-s.Acknowledged)
}

// person waits where an operator or the plan says that an operator has the next word.
type person struct{}

func (person) Name() string { return "person" }

func (person) Judge(s Situation) Verdict {
	// What the next step would pass: one wave, or all that are left if it ends the rollout.
	ahead := s.state.Plan[s.Wave:]
	if !s.Last {
		ahead = ahead[:1]
	}
	switch {
	case s.frozen:
		return waitIf(true, "waiting for pilot unfreeze")
	case s.state.Phase == Paused:
		return waitIf(true, "waiting for pilot rollout resume")
	}
	return waitIf(slices.ContainsFunc(ahead, func(w Wave) bool { return w.promote }), "waiting for pilot rollout promote")
}

// pause gives trouble the time to show.
type pause struct{}

func (pause) Name() string { return "pause" }

func (pause) Judge(s Situation) Verdict {
	if s.Last {
		return waitIf(!s.PauseOver, "watching the last wave")
	}
	return waitIf(s.Wave > 0 && !s.PauseOver, "watching the canaries before the next wave")
}
