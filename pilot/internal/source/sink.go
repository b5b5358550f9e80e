package source

import (
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// An Inlet is the way into the config gate for one source. It is safe for concurrent use.
type Inlet interface {
	// Submit takes the batches as one change. Once the server is ready, it returns when what it
	// accepts has been published.
	Submit(batches ...Batch)
	// SubmitLive takes the change that pull returns. It never calls pull while an [Amender] runs, so
	// neither result can overtake the other. The pull function must not call the sink.
	SubmitLive(pull func() LiveBatch)
	// Verdicts returns what became of the source's documents, by name. Before the first Submit, it
	// has those that were restored from the state directory.
	Verdicts() map[string]Verdict
	// Verdict returns one of those.
	Verdict(name string) (Verdict, bool)
}

// A Sink is the server, as a running source sees it.
type Sink interface {
	Inlet
	// Progress returns, by name, how far each of the source's documents has rolled out on this replica, or
	// nil while nothing is served. It visits every proxy.
	Progress() map[string]Progress
	// InService returns the configs that proxies are on, other than the newest.
	InService() []*Config
	// Saved is the source's part of the state directory. The gate saves documents, so it is only
	// needed for what live resources are made from.
	Saved() *state.Bucket
}

// A Verdict is what the config gate made of a document.
type Verdict struct {
	// Kind and Part say which source has the document.
	Kind, Part, Name string
	// Digest names the newest content, and AcceptedDigest the content in service; see [Digest].
	// Either is empty where there is none.
	Digest, AcceptedDigest string
	Resources              int // in service

	Held          bool
	Since         time.Time // when it was first held
	NeedsApproval bool
	// Deleted says that the source no longer has it. Unless it is held, it is forgotten.
	Deleted  bool
	Problems config.Problems // of the newest content, warnings included
	// Lacks names something that the content in service needs and has to do without, if anything.
	Lacks string
	// Lacking has those of the Problems that are sure to leave proxies without something: a patch that
	// does not apply, a virtual host that joins nothing, or a name that has vanished.
	Lacking config.Problems
}

// Accepted reports whether the newest content is in service. Until the server is ready, a document
// may be neither accepted nor held.
func (v Verdict) Accepted() bool { return !v.Held && v.Digest != "" && v.AcceptedDigest == v.Digest }

// Progress counts the proxies that get some resource of a document.
type Progress struct {
	Applied, Pending, Refusing int
	// Refusal is the error in one of the NACKs.
	Refusal string
	// Withheld describes a resource of the document that the secret policy keeps from some proxy, if there
	// is one.
	Withheld string
	// Stopped is the phase, such as "halted" or "rolled-back", in which the rollout of the document's
	// newest content has stopped. StoppedWhy is the reason.
	Stopped, StoppedWhy string
}
