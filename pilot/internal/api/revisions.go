package api

import (
	"encoding/json"
	"time"
)

// Phase is the stage that a rollout is in.
type Phase string

// The phases of a rollout.
const (
	Complete    Phase = "complete" // or there is none
	Progressing Phase = "progressing"
	Paused      Phase = "paused"
	Halted      Phase = "halted"
	Aborted     Phase = "aborted"
	RolledBack  Phase = "rolled-back"
	Frozen      Phase = "frozen" // a newer revision waits for the freeze to end
)

// Rollout says which revision goes to whom.
type Rollout struct {
	Phase Phase `json:"phase"`
	// Latest is the revision that the sources have, and Serving the one that
	// proxies outside the waves get. They differ unless Phase is Complete.
	Latest  string `json:"latest,omitempty"`
	Serving string `json:"serving,omitempty"`
	// Read is what this replica's own sources have, which may lag behind Latest.
	Read string `json:"read,omitempty"`
	// Since is when the rollout or rollback began.
	Since time.Time `json:"since,omitzero"`
	// Message says what it waits for, or why it stopped.
	Message string `json:"message,omitempty"`
	// Waves is the plan, such as ["1", "10%", "100%"]; empty without waves.
	Waves []string `json:"waves,omitempty"`
	// Wave counts the waves begun.
	Wave     int       `json:"wave"`
	NextWave time.Time `json:"nextWave,omitzero"`
	// Concerned counts the proxies that the change affects. Reached counts those
	// that the waves have sent it to, and Acknowledged those that have ACKed it.
	Concerned    int `json:"concerned"`
	Reached      int `json:"reached"`
	Acknowledged int `json:"acknowledged"`
	// Refusal is the NACK that halted it, if one did.
	Refusal *RefusalGroup `json:"refusal,omitempty"`
	// MayResume says that a stopped rollout can start again, and MayOverride that it can do so
	// without the gate that halted it.
	MayResume   bool `json:"mayResume,omitempty"`
	MayOverride bool `json:"mayOverride,omitempty"`
	// Verdicts are those of the present wave, or of the wave that halted.
	Verdicts []Verdict `json:"verdicts,omitempty"`
	// Canaries are node ids; of a large wave, a sample.
	Canaries []string `json:"canaries,omitempty"`

	// Rollback is set while one is active, and Hold says that it outlasts edits.
	Rollback *Act `json:"rollback,omitempty"`
	Hold     bool `json:"hold,omitempty"`
	// Freeze is set while new revisions are not served.
	Freeze *Act `json:"freeze,omitempty"`
	// Drains are the endpoints that operators have taken out of rotation, oldest first.
	Drains []Drain `json:"drains,omitempty"`
	// Unshared counts the commands and halts that hold only on this replica,
	// because it could not write them to the store.
	Unshared int `json:"unshared,omitempty"`
}

// Verdict is what one wave gate says of a wave.
type Verdict struct {
	Gate   string `json:"gate"`
	Answer string `json:"answer"` // "wait", "pass" or "halt"
	Reason string `json:"reason,omitempty"`
	// Inconclusive says that there was too little to judge by, even if the wave may go on.
	Inconclusive bool `json:"inconclusive,omitempty"`
	// Details holds the figures behind the answer.
	Details json.RawMessage `json:"details,omitempty"`
}

// Word is the Answer, or "inconclusive" in place of a pass or a wait that had too little to go by.
func (v Verdict) Word() string {
	if v.Inconclusive && v.Answer != "halt" {
		return "inconclusive"
	}
	return v.Answer
}

// RollbackRequest asks to serve an earlier revision.
type RollbackRequest struct {
	// Revision defaults to History.Previous.
	Revision string `json:"revision,omitempty"`
	// Hold keeps the rollback through later edits, until it is cleared.
	Hold bool `json:"hold,omitempty"`
}

// History lists the revisions that a replica remembers, newest first. A
// revision that came back later has an entry for each time.
type History struct {
	Revisions []Revision `json:"revisions"`
	// Previous is where a rollback goes by default.
	Previous string `json:"previous,omitempty"`
}

// Revision is one version of the written config, endpoints and secrets aside.
type Revision struct {
	Name    string    `json:"name"`
	At      time.Time `json:"at"`
	Cause   string    `json:"cause,omitempty"`
	Latest  bool      `json:"latest,omitempty"`
	Serving bool      `json:"serving,omitempty"`
	// Accepted and Refused say whether any proxy has ACKed it, and whether any has NACKed it.
	Accepted bool `json:"accepted,omitempty"`
	Refused  bool `json:"refused,omitempty"`
	Proxies  int  `json:"proxies"` // on it now

	// Author and Commit say who made it, as far as its source knows.
	Author string `json:"author,omitempty"`
	Commit string `json:"commit,omitempty"`
	// Changes sums up how it differs from the entry before it.
	Changes string `json:"changes,omitempty"`
	// Outcome is how it ended or where it stands: "good", "settling",
	// "rolling-out", "waiting", "refused", "halted", "aborted", "rolled-back",
	// "superseded" or "marked-bad". Why explains a bad outcome.
	Outcome string `json:"outcome,omitempty"`
	Why     string `json:"why,omitempty"`
}

// PreviewRequest carries config that is not applied yet.
type PreviewRequest struct {
	// Path is the absolute path of a file or directory on the caller's machine.
	// It stands for the served one with the same path, or else the most alike.
	Path string `json:"path"`
	// Files have names relative to Path. If Path is a file, there is one, named ".".
	Files []File `json:"files"`
}

// File is the content of a config file.
type File struct {
	Name string `json:"name"`
	Data []byte `json:"data"`
}

// Diff is what changes from one config to another.
type Diff struct {
	From    string   `json:"from"`
	To      string   `json:"to,omitempty"`
	Changes []Change `json:"changes"`
	// ClosedPorts are served before and after, but must close for a moment in between.
	ClosedPorts []ClosedPort `json:"closedPorts,omitempty"`
	// Replaces is the served path that previewed files were taken to stand for.
	Replaces string `json:"replaces,omitempty"`
	// Live is what Progress.Live will be once previewed files have been accepted.
	Live string `json:"live,omitempty"`
	// Reach is absent from a comparison made offline.
	Reach *Reach `json:"reach,omitempty"`
	// Problems are those of previewed files. With an error among them, the
	// files would be held.
	Problems []Problem `json:"problems,omitempty"`
}

// ClosedPort is an address, and the listener that has it after a change.
type ClosedPort struct {
	Listener string `json:"listener"`
	Address  string `json:"address"`
}

// Reach says how many of the connected proxies a change would be sent to.
type Reach struct {
	Proxies   int `json:"proxies"`
	Connected int `json:"connected"`
	// Examples are the node ids of a few that it reaches.
	Examples []string `json:"examples,omitempty"`
	// Partial says that the proxies of some replicas could not be counted.
	Partial bool `json:"partial,omitempty"`
}

// Change is the change of one resource.
type Change struct {
	Ref
	Op string `json:"op"` // "added", "removed" or "changed"
	// Scope names the EnvoyConfig match that limits it; empty for everyone.
	Scope string `json:"scope,omitempty"`
	// Drains is set for a listener whose open connections would be drained:
	// "listener" for all, "filter chains" for those of the chains that change.
	Drains string        `json:"drains,omitempty"`
	Fields []FieldChange `json:"fields,omitempty"`
}

// FieldChange is the change of one field. An added or removed resource has
// one, with an empty path.
type FieldChange struct {
	Path string          `json:"path"`
	Old  json.RawMessage `json:"old,omitempty"`
	New  json.RawMessage `json:"new,omitempty"`
	// MovedFrom is the old path of a list item that is now at Path. A move has
	// no Old or New; Item has enough of the item to recognise it, such as its name.
	MovedFrom string          `json:"movedFrom,omitempty"`
	Item      json.RawMessage `json:"item,omitempty"`
}

// ResourceList is a selection of what is served.
type ResourceList struct {
	Revision  string     `json:"revision"`
	Resources []Resource `json:"resources"`
}

// Resource is a served resource.
type Resource struct {
	Ref
	Version string `json:"version"`
	Scope   string `json:"scope,omitempty"`
	// Match and Priority are the EnvoyConfig's, which Scope puts in words.
	Match     json.RawMessage `json:"match,omitempty"`
	Priority  int             `json:"priority,omitempty"`
	Overrides []Ref           `json:"overrides,omitempty"`
	Redacted  bool            `json:"redacted,omitempty"`
	// Patches says where each patch that was applied to it is written.
	Patches []string `json:"patches,omitempty"`
	// Hosts are the virtual hosts that join it. They are in its Body only in the view of one proxy.
	Hosts []Ref `json:"hosts,omitempty"`
	// Body is the resource as it would be written in a config file, with its "@type".
	Body json.RawMessage `json:"body"`
}
