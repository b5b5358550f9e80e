// Package wave decides how a rollout goes on. [Step] is a pure function: state,
// the replicas' reports and the time go in, and the new state and an effect come
// out. It has no lock, timer or I/O, and both state and reports are JSON.
//
// A wave ends when every [Gate] passes it, and any gate can halt the rollout.
// The scenarios in testdata show the behaviour step by step.
package wave

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

// Phase is the stage that a rollout is in.
type Phase string

// The phases. A rollout that is complete has no state.
const (
	Progressing Phase = "progressing"
	Paused      Phase = "paused"
	Halted      Phase = "halted"
	Aborted     Phase = "aborted"
)

// A Policy is how rollouts are run.
type Policy struct {
	// Waves is empty if each revision goes to everyone at once.
	Waves Plan
	// Pause is how long a wave is watched after its last acknowledgement.
	Pause time.Duration
	// Grace is how long a canary may stay away, and how long proxies get to
	// reconnect after a restart.
	Grace time.Duration
	// Gates are asked after those that every rollout has.
	Gates []Gate
}

// State is how far the rollout of one revision has got. It is part of a stored
// format. Its slices are shared, and are replaced rather than modified.
type State struct {
	ID       uint64    `json:"id"`
	Revision string    `json:"revision"`
	Plan     Plan      `json:"plan"`
	Phase    Phase     `json:"phase"`
	Since    time.Time `json:"since"`

	Wave int `json:"wave"` // how many have begun
	// Round counts the changes to who is a canary. A report is about one round.
	Round    int       `json:"round"`
	Began    time.Time `json:"began,omitzero"`    // when canaries were last added
	NextWave time.Time `json:"nextWave,omitzero"` // zero until the wave is acknowledged
	Canaries []Canary  `json:"canaries,omitempty"`
	Shares   []Share   `json:"shares,omitempty"`
	Idle     bool      `json:"idle,omitempty"`  // the wave added nobody, so it has nothing to watch
	Short    bool      `json:"short,omitempty"` // it lost a canary through no fault, and needs another
	Last     bool      `json:"last,omitempty"`  // every concerned proxy is a canary

	Promoted   bool     `json:"promoted,omitempty"`   // an operator has ended the wave
	Overridden []string `json:"overridden,omitempty"` // gates that have no say in this rollout

	// Stop is set once the phase is Halted or Aborted.
	Stop *Stop `json:"stop,omitempty"`
}

// A Stop is why a rollout stopped, and how things stood then.
type Stop struct {
	Why      string          `json:"why"`
	Gate     string          `json:"gate,omitempty"` // the one that halted it, if Promote can override it
	Refusal  json.RawMessage `json:"refusal,omitempty"`
	Tally    Tally           `json:"tally"`
	Verdicts []Verdict       `json:"verdicts,omitempty"`
}

// Running reports whether s, which may be nil, has or will get canaries.
func (s *State) Running() bool { return s != nil && s.Stop == nil }

// Watched returns when the present wave began, or before the first, the rollout.
func (s State) Watched() time.Time { return cmp.Or(s.Began, s.Since) }

// Stopped returns s with its canaries sent back.
func (s State) Stopped(phase Phase, stop Stop) State {
	s.Phase, s.Stop, s.Shares, s.NextWave = phase, &stop, nil, time.Time{}
	return s
}

// An Observation is what is known of the fleet.
type Observation struct {
	Stable  string
	Frozen  bool
	Reports []Report // one for each replica that serves
}

// An Effect is what a step means for the proxies.
type Effect string

// The effects.
const (
	None   Effect = ""
	Grow   Effect = "grow"   // there may be new canaries
	Finish Effect = "finish" // the revision is to be the stable one
	Recall Effect = "recall" // the canaries return to the stable revision
)

// A Result is the outcome of a [Step].
type Result struct {
	State    State
	Effect   Effect
	Verdicts []Verdict // those that have something to say
}

// Step takes a running rollout one step on, if it can.
func Step(p Policy, s State, seen Observation, now time.Time) Result {
	sum := sumUp(s, seen.Reports)
	if sum.missing == "" {
		s = s.withAbsences(sum, p.Grace, now)
	}
	away := slices.ContainsFunc(s.Canaries, func(c Canary) bool { return !c.Away.IsZero() })
	switch {
	case away || s.Short:
		s.NextWave = time.Time{}
	case s.Wave > 0 && s.NextWave.IsZero() && sum.complete() && sum.Acknowledged == sum.Reached:
		s.NextWave = now.Add(p.Pause)
	}

	situation := Situation{
		Now: now, Stable: seen.Stable, Candidate: s.Revision, Wave: s.Wave, Began: s.Watched(), Last: s.Last,
		PauseOver: !s.NextWave.IsZero() && !now.Before(s.NextWave), Canaries: s.CanaryIDs(), Tally: sum.Tally,
		state: s, sum: sum, frozen: seen.Frozen,
	}
	verdicts := situation.ask(replicas{}, connected{p.Grace}, acknowledged{}, person{}, pause{})
	builtIn := len(verdicts)
	if sum.Reached > 0 || s.Wave == 0 && sum.Concerned > 0 {
		verdicts = append(verdicts, s.overrule(situation.ask(p.Gates...))...)
	}

	if i := slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Answer == Halt }); i >= 0 {
		stop := Stop{Why: verdicts[i].Reason, Tally: sum.Tally, Verdicts: verdicts}
		if i >= builtIn {
			stop.Gate = verdicts[i].Gate
		} else if sum.nack != nil {
			stop.Refusal = sum.nack.Refusal
		}
		return Result{s.Stopped(Halted, stop), Recall, verdicts}
	}

	passed := s.Promoted || !slices.ContainsFunc(verdicts, func(v Verdict) bool { return v.Answer == Wait })
	switch {
	case !sum.complete() || seen.Frozen || s.Round != sum.round:
	case s.Short && s.Promoted:
		s.Short, s.Round = false, s.Round+1
	case s.Short && s.Phase != Paused && sum.Concerned > 0:
		return Result{s.grown(sum, now), Grow, nil}
	case !passed:
	case s.Last:
		return Result{s, Finish, verdicts}
	default:
		return Result{s.grown(sum, now), Grow, nil}
	}
	return Result{s, None, verdicts}
}

// overrule takes the say from gates that an operator has overridden. Nor does a
// gate hold up a wave that added nobody: it has had its say on the one before.
func (s State) overrule(verdicts []Verdict) []Verdict {
	for i, v := range verdicts {
		if v.Answer != Pass && (s.Promoted || slices.Contains(s.Overridden, v.Gate) || s.Idle && v.Answer == Wait) {
			verdicts[i].Answer, verdicts[i].Inconclusive, verdicts[i].Reason = Pass, true, "overridden: "+v.Reason
		}
	}
	return verdicts
}
