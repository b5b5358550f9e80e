package fleet

import (
	"errors"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

var (
	// ErrNotNow is returned for a command that makes no sense in the present phase.
	ErrNotNow = errors.New("not possible now")
	// ErrUnknownRevision is returned for a name that picks no one revision.
	ErrUnknownRevision = errors.New("unknown revision")
	// ErrStoreAway is returned for a command that needs the store while it is out of reach.
	ErrStoreAway = errors.New("the store is out of reach")
)

// A Caller is who gives a command, and why.
type Caller struct {
	Identity, Reason string
	// Check, if set, may refuse the command for the state that it meets. The two are one step, on
	// whichever replica. It must not call the Replica.
	Check func(api.Rollout) error
}

// An Act is when a command was given, by whom and why.
type Act struct {
	At     time.Time `json:"at"`
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// An Outcome is how a revision ended, or where it stands.
type Outcome string

// The outcomes.
const (
	Good       Outcome = "good"
	Settling   Outcome = "settling" // it is served, and too new to count
	RollingOut Outcome = "rolling-out"
	Waiting    Outcome = "waiting" // for a freeze or a held rollback to end
	Refused    Outcome = "refused"
	Halted     Outcome = "halted"
	Aborted    Outcome = "aborted"
	RolledBack Outcome = "rolled-back"
	Superseded Outcome = "superseded" // by the next, before everyone had it
	MarkedBad  Outcome = "marked-bad"
)

// An Entry is a line of the fleet's log.
type Entry struct {
	At       time.Time `json:"at"`
	Kind     string    `json:"kind"`
	Revision string    `json:"revision,omitempty"`
	Who      string    `json:"who,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Message  string    `json:"message"`
}

// Fleet is the replicas, as one of them knows them, and what is amiss among them.
type Fleet struct {
	api.Fleet
	Warnings []string
}
