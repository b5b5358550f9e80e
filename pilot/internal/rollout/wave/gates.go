package wave

import (
	"fmt"
	"time"
)

// A Gate judges the present wave.
type Gate interface {
	// Judge must not block. A gate that needs I/O does it elsewhere, and
	// answers Wait until it knows.
	Judge(Situation) Verdict
}

// A Situation is what a gate judges.
type Situation struct {
	State
	Observation
	Now time.Time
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
	Answer Answer
	Reason string
}

func waitIf(condition bool, reason string) Verdict {
	if condition {
		return Verdict{Wait, reason}
	}
	return Verdict{Answer: Pass}
}

// acknowledged waits for every canary's ACK, and halts on a NACK.
type acknowledged struct{}

func (acknowledged) Judge(s Situation) Verdict {
	if s.NACK != "" {
		return Verdict{Halt, fmt.Sprintf("canary %s refused it", s.NACK)}
	}
	return waitIf(s.Acknowledged < s.Reached, fmt.Sprintf("waiting for %d to acknowledge", s.Reached-s.Acknowledged))
}

// connected halts when a canary leaves and stays away, as it would if the revision crashed it.
type connected struct{ grace time.Duration }

func (g connected) Judge(s Situation) Verdict {
	if s.Away != "" && s.Now.Sub(s.AwaySince) >= g.grace {
		return Verdict{Halt, fmt.Sprintf("canary %s disconnected and stayed away for %s", s.Away, g.grace)}
	}
	return waitIf(s.Away != "", fmt.Sprintf("waiting for canary %s to reconnect", s.Away))
}

// person waits while an operator has paused the rollout.
type person struct{}

func (person) Judge(s Situation) Verdict {
	return waitIf(s.Phase == Paused, "waiting for pilot rollout resume")
}

// pause gives trouble the time to show.
type pause struct{}

func (pause) Judge(s Situation) Verdict {
	return waitIf(s.Now.Before(s.NextWave), "watching the canaries before the next wave")
}
