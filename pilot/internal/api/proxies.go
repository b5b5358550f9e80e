package api

import "time"

// State is where a stream stands with the config meant for it.
type State string

// The states, worst first.
const (
	Refusing State = "refusing"
	Lacking  State = "lacking" // something that it needs is withheld, missing or expired
	Stuck    State = "stuck"   // pending past the deadline for an acknowledgement
	Pending  State = "pending"
	Synced   State = "synced"
)

// States lists the states, worst first.
func States() []State { return []State{Refusing, Lacking, Stuck, Pending, Synced} }

// Proxy is one xDS stream. A proxy on ADS has exactly one.
type Proxy struct {
	Stream    uint64    `json:"stream"`
	ID        string    `json:"id"`
	Cluster   string    `json:"cluster,omitempty"`
	Locality  string    `json:"locality,omitempty"` // region/zone/sub-zone
	Identity  string    `json:"identity,omitempty"` // verified; the proxy only claims the fields above
	Address   string    `json:"address,omitempty"`
	Agent     string    `json:"agent,omitempty"` // "envoy 1.40.0"
	Protocol  string    `json:"protocol"`        // "sotw", "delta" or "rest"
	Connected time.Time `json:"connected"`
	State     State     `json:"state"`
	// Detail is one line on what it waits for or refuses.
	Detail   string `json:"detail,omitempty"`
	Revision string `json:"revision,omitempty"` // the one that it is served, whether or not it has ACKed it
	Canary   bool   `json:"canary,omitempty"`   // in a wave of the rollout
	Fallback bool   `json:"fallback,omitempty"` // on an older revision, having refused a newer one
	// Replica is set by commands that merge several.
	Replica string `json:"replica,omitempty"`
}

// ProxyList is one page of the streams that pass a filter.
type ProxyList struct {
	Matched int     `json:"matched"`
	Proxies []Proxy `json:"proxies"`
	// Counts has those that pass the filter but for their state.
	Counts Counts `json:"counts"`
}

// ProxyStreams is everything known of the streams of one node.
type ProxyStreams struct {
	Streams []ProxyDetail `json:"streams"`
}

// ProxyDetail is everything known of one stream.
type ProxyDetail struct {
	Proxy
	Types    []TypeStatus `json:"types,omitempty"`
	Refusals []Refusal    `json:"refusals,omitempty"`
	Withheld []Withheld   `json:"withheld,omitempty"`
	Lacks    []Lack       `json:"lacks,omitempty"`
	Problems []Problem    `json:"problems,omitempty"` // why its view cannot be served
	Pushes   []Push       `json:"pushes,omitempty"`   // newest first
}

// TypeStatus is where a stream stands with one type of resource.
type TypeStatus struct {
	Type      string `json:"type"`
	State     State  `json:"state"`
	Sent      string `json:"sent,omitempty"`  // version
	Acked     string `json:"acked,omitempty"` // version
	WaitingOn []Ref  `json:"waitingOn,omitempty"`
}

// Ref names a resource.
type Ref struct {
	Type   string `json:"type"`
	Name   string `json:"name"`
	Origin string `json:"origin,omitempty"` // file:line, or what generated it
}

// Describe returns the likes of "cluster web (clusters.yaml:12)".
func (r Ref) Describe() string {
	if r.Origin == "" {
		return r.Type + " " + r.Name
	}
	return r.Type + " " + r.Name + " (" + r.Origin + ")"
}

// Withheld is a resource that a proxy may not have.
type Withheld struct {
	Ref
	Reason string `json:"reason"`
}

// LackKind says why a proxy goes without a resource.
type LackKind string

// The kinds of lack.
const (
	LackWithheld LackKind = "withheld" // by the secret policy
	LackMissing  LackKind = "missing"  // no source has it
	LackExpired  LackKind = "expired"  // it is sent, but its certificate has expired
)

// Lack is a resource that a proxy asks for, and does not get in working order.
type Lack struct {
	Ref
	Kind   LackKind `json:"kind"`
	Reason string   `json:"reason"`
	// Needed is false for a missing name that nothing in the config refers to,
	// such as a mistake in the target that a gRPC client dials.
	Needed bool `json:"needed"`
}

// LackGroup is one lack, of any number of proxies.
type LackGroup struct {
	Lack
	Count   int      `json:"count"`
	Proxies []string `json:"proxies"` // a few of their ids
}

// Roster says which nodes a replica has lately had.
type Roster struct {
	// Absent lists those that have left within the last hour, newest first.
	// They may be connected to another replica.
	Absent []AbsentProxy `json:"absent,omitempty"`
	// Connected has the ids of the others, if the request asks for them.
	Connected []string `json:"connected,omitempty"`
}

// AbsentProxy is a node that was connected, and is not now.
type AbsentProxy struct {
	ID      string    `json:"id"`
	Cluster string    `json:"cluster,omitempty"`
	Address string    `json:"address,omitempty"`
	Since   time.Time `json:"since,omitzero"`
}

// Refusal is a NACK.
type Refusal struct {
	Type    string    `json:"type"`
	Message string    `json:"message"`
	At      time.Time `json:"at"`
	// Resources are the likely causes, ten at most.
	Resources []Ref `json:"resources,omitempty"`
}

// RefusalGroup is one refusal, made by any number of proxies.
type RefusalGroup struct {
	Refusal
	Count   int      `json:"count"`
	Proxies []string `json:"proxies"` // a few of their ids
}

// Push is one response to a proxy.
type Push struct {
	At        time.Time `json:"at"`
	Type      string    `json:"type"`
	Version   string    `json:"version"`
	Resources int       `json:"resources"`
	Bytes     int       `json:"bytes"`
	Reasons   []string  `json:"reasons,omitempty"`
	// Outcome is "acked", "refused", "sent" while there is no answer, or
	// "superseded" if the answer came for a later response.
	Outcome     string  `json:"outcome"`
	DebouncedMs float64 `json:"debouncedMs"`
	QueuedMs    float64 `json:"queuedMs"`
	AnsweredMs  float64 `json:"answeredMs"`
}
