package fleet

import (
	"errors"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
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
type Caller struct{ Identity, Reason string }

// An Act is when a command was given, by whom and why.
type Act struct {
	At     time.Time `json:"at"`
	By     string    `json:"by,omitempty"`
	Reason string    `json:"reason,omitempty"`
}

// State says which revision goes to whom.
type State struct {
	// Phase is never Complete while Read differs from Latest.
	Phase wave.Phase
	// Latest is the fleet's newest revision, Serving its stable one, and Read what this
	// replica's sources hold. They are empty until the replica is ready.
	Latest, Serving, Read string
	Since                 time.Time
	Message               string // what it waits for, or why it stopped

	Waves      wave.Plan
	Wave       int // how many have begun
	NextWave   time.Time
	Refusal    *rollout.ProxyRefusal // the one that halted it
	wave.Tally                       // of the whole fleet; that of a stopped rollout is as it was then
	Verdicts   []wave.Verdict
	Canaries   []string // node ids; of a large wave, a sample

	Rollback *Act // nil unless one is active
	Hold     bool // it outlasts edits
	Freeze   *Act // nil unless the fleet is frozen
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

// A Revision is an entry of the history. The same name can stand in several.
type Revision struct {
	Serial            uint64
	Name, Cause       string
	At                time.Time
	Author, Commit    string
	Changes           string // against the entry before
	Outcome           Outcome
	Why               string
	Latest, Serving   bool
	Previous          bool // where a rollback goes by default
	Accepted, Refused bool // by any proxy
	Proxies           int  // of this replica that are on it now
}

// An Entry is a line of the fleet's log.
type Entry struct {
	At       time.Time `json:"at"`
	Kind     string    `json:"kind"`
	Revision string    `json:"revision,omitempty"`
	Who      string    `json:"who,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Message  string    `json:"message"`
}

// Fleet is the replicas, as one of them knows them.
type Fleet struct {
	ID           string // empty without a shared store
	Self, Leader string
	Store        StoreStatus
	Replicas     []Member // by name
	Warnings     []string
}

// StoreStatus is the health of the shared store.
type StoreStatus struct {
	Name, Error string
	Since       time.Time // when it began to fail
	Unshared    int       // commands and halts that only this replica has
}

// A Member is one replica.
type Member struct {
	Name                    string
	Leader, Ready, Draining bool
	Gone                    bool // its lease ran out, and none has come in its place
	Seen                    time.Time
	Read, Serving           string
	Proxies                 int
	// Differs lists which of "sources", "endpoints" and "secrets" have differed for long.
	Differs []string
}
