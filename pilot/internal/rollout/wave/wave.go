// Package wave decides how a rollout goes on. [Step] is a pure function: state,
// observations and the time go in, and the new state and an effect come out. It
// has no lock, timer or I/O, and its state is JSON.
//
// A wave ends when every [Gate] passes it, and any gate can halt the rollout.
// The scenarios in testdata show the behaviour step by step.
package wave

import (
	"slices"
	"time"
)

// Phase is the stage that the latest revision is in.
type Phase string

// The phases. Complete also stands for no rollout at all.
const (
	Complete    Phase = "complete"
	Progressing Phase = "progressing"
	Paused      Phase = "paused"
	Halted      Phase = "halted"
	Aborted     Phase = "aborted"
	RolledBack  Phase = "rolled-back"
	Frozen      Phase = "frozen"
)

// A Policy is how rollouts are run.
type Policy struct {
	Waves Plan
	// Pause is the time from one wave's last acknowledgement to the next wave.
	Pause time.Duration
	// Grace is how long a canary may stay away.
	Grace time.Duration
	// Gates are asked after those that every rollout has.
	Gates []Gate
}

// State is how far the rollout of one revision has got.
type State struct {
	Revision string    `json:"revision"`
	Phase    Phase     `json:"phase"`
	Since    time.Time `json:"since"`
	Why      string    `json:"why,omitempty"` // what it waits for, or why it stopped
	Wave     int       `json:"wave"`          // how many have begun
	NextWave time.Time `json:"-"`             // zero until the wave is acknowledged
}

// A Tally counts proxies. The tallies of several replicas can be added up.
type Tally struct {
	Concerned    int `json:"concerned"`
	Reached      int `json:"reached"`
	Acknowledged int `json:"acknowledged"`
}

// An Observation is what the proxies have done.
type Observation struct {
	Tally
	Reconnecting bool      // proxies are still coming back after a restart
	NACK         string    // the node id of a canary that refused the revision
	Away         string    // the node id of the canary that has been away longest
	AwaySince    time.Time // when that one left
	Short        bool      // the wave lost a canary through no fault, and needs another
	Idle         bool      // the wave added no canary, so there is nothing new to watch
	Last         bool      // the waves have reached every concerned proxy
}

// An Effect is what the caller of Step must do to the proxies.
type Effect string

// The effects.
const (
	None   Effect = ""
	Grow   Effect = "grow"   // add the canaries of a new wave
	Refill Effect = "refill" // replace the canaries that the present wave lost
	Finish Effect = "finish" // make the revision the stable one
	Recall Effect = "recall" // return the canaries to the stable revision
)

// Step takes a running rollout one step on, if it can.
func Step(p Policy, s State, seen Observation, now time.Time) (State, Effect) {
	if seen.Reconnecting {
		s.Why = "waiting for proxies to reconnect after a restart"
		return s, None
	}
	answered := seen.Acknowledged == seen.Reached && seen.Away == ""
	switch {
	case !answered:
		s.NextWave = time.Time{}
	case s.Wave == 0 || seen.Idle || seen.Last:
		s.NextWave = now
	case s.NextWave.IsZero():
		s.NextWave = now.Add(p.Pause)
	}

	s.Why = ""
	situation := Situation{Now: now, Candidate: s.Revision, Wave: s.Wave, Last: seen.Last, Tally: seen.Tally, state: s, seen: seen}
	for _, gate := range slices.Concat([]Gate{connected{p.Grace}, acknowledged{}, person{}, pause{}}, p.Gates) {
		switch verdict := gate.Judge(situation); {
		case verdict.Answer == Halt:
			s.Phase, s.Why = Halted, verdict.Reason
			return s, Recall
		case verdict.Answer == Wait && s.Why == "":
			s.Why = verdict.Reason
		}
	}

	effect := Grow
	switch {
	case seen.Short && s.Wave > 0 && answered && s.Phase != Paused:
		effect = Refill
	case s.Why != "":
		return s, None
	case seen.Last:
		return s, Finish
	default:
		s.Wave++
	}
	// The plan may have become shorter in a restart.
	s.Wave, s.NextWave = min(s.Wave, len(p.Waves)), time.Time{}
	return s, effect
}
