package source

import (
	"crypto/sha256"
	"encoding/hex"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// Match selects proxies. The zero value selects them all.
type Match = config.Match

// A Document is config that is accepted or held whole. It is either text, or messages that the
// source has built. The sink keeps it, so it must not be modified afterwards.
type Document struct {
	// Name is unique within the source, and is shown as the origin of its resources.
	Name string

	// Data is YAML or JSON, in any shape that a config file may have.
	Data []byte
	// Object says that Data was rendered from an API object, so its lines mean nothing to the
	// author and problems are placed by field path alone.
	Object bool

	// Messages are Envoy resources, for the proxies that Match selects. They are read if Data is nil.
	Messages []Message
	Match    Match
	Priority int

	// Err says why the document could not be read. It is then held.
	Err error
	// Problems are those that the source found itself. An error among them holds the document.
	Problems config.Problems
	// Namespace, if set, limits the discovered secrets that the document may use to those whose
	// names start with it.
	Namespace string
	// LastGood is the Data that other replicas last accepted, and is served while Data is held. Empty
	// but not nil, it says that they accepted nothing, so a Service missing at start is no excuse.
	LastGood []byte
}

// A Message is a resource that a source has built.
type Message struct {
	Resource proto.Message
	// Field is the place in the outside object that it was made from, as in "spec.rules[0]".
	Field string
}

// Digest names the Data of a document in a [Verdict]. It is the SHA-256, in hex.
func Digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

// A Batch is news from one part of a source.
type Batch struct {
	// Part may be empty for a source with one part.
	Part    string
	Changed []Document
	Removed []string
	// Complete says that the part has now submitted every document that it has. Any other that was
	// restored from the state directory is then removed.
	Complete bool
	// Err says that the part is out of reach. If that is so at the start, the server is ready only
	// if it has saved content to serve.
	Err error
	// Doubt, if set, says why the removals may not be meant. They then need approval, however few.
	Doubt string
	// Author and Commit say who or what made the change, where that is known.
	Author, Commit string
	// Ahead says that the batch is overtaking an earlier one that is slow to read. The change is
	// taken only if it does nothing but edit assignments. Otherwise the source submits it in its turn.
	Ahead bool
}

// Live is a resource that follows the outside system and makes no revision: endpoints, a secret, or
// a cluster that stands for a discovered service. A resource in a document overrides it.
type Live struct {
	Resource *discovery.Resource
	Match    *Match // nil for every proxy
	Priority int
	// Override turns that round, in every revision, and keeps patches off the resource. It takes away
	// what proxies may no longer have, even during a halt or a rollback.
	Override bool
}

// A LiveBatch is a change of live resources. The removals come first.
type LiveBatch struct {
	Set, Removed []Live
	// Reason is the kind of change and where it was made, as in "endpoints: Service default/web".
	Reason string
}
