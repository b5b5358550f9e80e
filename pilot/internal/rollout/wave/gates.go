package wave

import (
	"encoding/json"
	"fmt"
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
	// Began is when the wave last got canaries. It is the same on every replica.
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

	state State
	seen  Observation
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

func waitIf(condition bool, reason string) Verdict {
	if condition {
		return Verdict{Answer: Wait, Reason: reason}
	}
	return Verdict{Answer: Pass}
}

// acknowledged waits for every canary's ACK, and halts on a NACK.
type acknowledged struct{}

func (acknowledged) Name() string { return "acknowledged" }

func (acknowledged) Judge(s Situation) Verdict {
	if s.seen.NACK != "" {
		return Verdict{Answer: Halt, Reason: fmt.Sprintf("canary %s refused it", s.seen.NACK)}
	}
	return waitIf(s.Acknowledged < s.Reached, fmt.Sprintf("waiting for %d to acknowledge", s.Reached-s.Acknowledged))
}

// connected halts when a canary leaves and stays away, as it would if the revision crashed it.
type connected struct{ grace time.Duration }

func (connected) Name() string { return "connected" }

func (g connected) Judge(s Situation) Verdict {
	if s.seen.Away != "" && s.Now.Sub(s.seen.AwaySince) >= g.grace {
		return Verdict{Answer: Halt, Reason: fmt.Sprintf("canary %s disconnected and stayed away for %s", s.seen.Away, g.grace)}
	}
	return waitIf(s.seen.Away != "", fmt.Sprintf("waiting for canary %s to reconnect", s.seen.Away))
}

// person waits while an operator has paused the rollout.
type person struct{}

func (person) Name() string { return "person" }

func (person) Judge(s Situation) Verdict {
	return waitIf(s.state.Phase == Paused, "waiting for pilot rollout resume")
}

// pause gives trouble the time to show.
type pause struct{}

func (pause) Name() string { return "pause" }

func (pause) Judge(s Situation) Verdict {
	return waitIf(s.Now.Before(s.state.NextWave), "watching the canaries before the next wave")
}
