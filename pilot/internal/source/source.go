// Package source is the contract between the server and the places that config comes from.
//
// A [Source] follows one outside system, such as some files or a Kubernetes cluster, and gives what
// it finds to a [Sink]. Documents are checked, held if they are wrong, and become revisions that
// roll out in waves and can be rolled back. [Live] resources make no revision and go to everyone.
//
// # What a source must do
//
//   - Submit everything that it has, and only then let its Syncer sync. Nothing is served until the
//     Syncers of all sources have synced, because a partial config would delete resources.
//   - Remove nothing because of an outage. It reports the outage in its [Health].
//   - Return from Run when its context ends, with no goroutine left behind.
//
// Package sourcetest checks these rules against any source.
package source

import (
	"context"
	"iter"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A Source follows one outside system. All methods but Run may be called at any time, from any
// goroutine.
type Source interface {
	// Describe returns the same value at every call.
	Describe() Description
	// Run feeds the sink until ctx ends. It is called once, and an error stops the server.
	Run(ctx context.Context, sink Sink) error
	// Synced syncs once the source has submitted all that it has, or a [Batch] that says why it cannot.
	Synced() krt.Syncer
	// Health does not block.
	Health() Health
	// CatchUp returns once the documents that the outside system has now have been submitted.
	CatchUp(ctx context.Context) error
}

// A Description is the settings of a source.
type Description struct {
	// Kind distinguishes the source from the server's others, as in "files". It is stored with its
	// documents.
	Kind string
	// Parts names the places that are read separately, such as paths. If there are none, the source has
	// one part, named after the Kind.
	Parts []string
	// IDs stay the same from one run to the next. They name the default state directory.
	IDs []string
	// AllowEmpty lets the server start though a part has no config in it.
	AllowEmpty bool
	// Independent says that the documents have separate authors, as Kubernetes objects do. A held
	// document then delays neither the start nor the removal of others, and a part may be empty.
	Independent bool
	// Unguarded says that the documents are derived from objects whose deletion must take effect. Their
	// removals need no approval, and do not count towards the limit on other removals.
	Unguarded bool
	// Discovers reports whether a name has the form that the source gives its live resources, whether or
	// not that resource exists now. It may be nil.
	Discovers func(discovery.Key) (Discoverable, bool)
	// NoClusters says that the source discovers no clusters, so gRPC clients need no views of their own.
	NoClusters bool
}

// Discoverable describes a name that stands for something in the outside system.
type Discoverable struct {
	// Missing explains that the thing does not exist, as in "no Kubernetes Service has that name and
	// port".
	Missing string
	// Like is an empty secret with the name and kind that the real one will have, so that references to it
	// can be checked before it exists. It is nil for a cluster.
	Like proto.Message
}

// Health says whether a source is up to date.
type Health struct {
	// Parts has the parts of the [Description], and any further places that give only live
	// resources, such as remote clusters.
	Parts []PartHealth
	// Warnings lists what the source ignores or lacks.
	Warnings []string
}

// PartHealth says whether one part of a source is up to date.
type PartHealth struct {
	Name string
	// Synced says that the part has been read, or that the server no longer waits for it.
	Synced bool
	// Error says why the part is not up to date. If it is Synced, it is stale: what it last had
	// stays in service.
	Error string
	// Unused says that no config depends on the part, so being stale does no harm.
	Unused bool
}

// Config is all that is served at one moment.
type Config = revision.Config

// An Amender is a Source whose live resources depend on written ones, as the labels on endpoints
// depend on the subsets of their cluster.
type Amender interface {
	// Amend returns the live resources to replace in next before it is served. The first time,
	// prev is nil. Amend must not call the sink.
	Amend(prev, next *Config) []Live
}

// A Resolver is a Source that follows only the names that are in use, because it cannot list everything in
// its system.
type Resolver interface {
	// Resolve starts to follow the keys that belong to this source. It returns once their resources have
	// been submitted, or after a few seconds. Before the gate judges documents, it calls Resolve with
	// every key that they refer to, and holds no lock meanwhile.
	Resolve(keys iter.Seq[discovery.Key])
}

// A Dumper is a Source that shows its krt collections in /debug/krtz.
type Dumper interface {
	Dump(limit int) []krt.CollectionDump
}

// A Latch is a [krt.Syncer] for a source that has no krt collection to take one from.
type Latch struct {
	once   sync.Once
	opened chan struct{}
}

// NewLatch returns a latch that has not synced.
func NewLatch() *Latch { return &Latch{opened: make(chan struct{})} }

// Open makes the latch synced, for good.
func (l *Latch) Open() { l.once.Do(func() { close(l.opened) }) }

// HasSynced reports whether the latch is open.
func (l *Latch) HasSynced() bool {
	select {
	case <-l.opened:
		return true
	default:
		return false
	}
}

// WaitUntilSynced returns nil once the latch is open, or else ctx.Err().
func (l *Latch) WaitUntilSynced(ctx context.Context) error {
	select {
	case <-l.opened:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
