package api

// Trace is where one request goes.
type Trace struct {
	// Proxy is the node id, and is empty for a trace of files.
	Proxy    string `json:"proxy,omitempty"`
	Revision string `json:"revision,omitempty"`
	// View names the matches that select the proxy's config.
	View string `json:"view,omitempty"`
	// Ways has several entries if traffic is split, or if config alone does not decide.
	Ways []Way `json:"ways"`
	// Notes say what was assumed.
	Notes []string `json:"notes,omitempty"`
}

// Outcome is how a Way ends.
type Outcome string

// The outcomes.
const (
	Forwarded Outcome = "forwarded" // to a cluster
	Answered  Outcome = "answered"  // by Envoy itself, as with a redirect or a 404
	Closed    Outcome = "closed"    // the connection is refused or ended
	Unknown   Outcome = "unknown"   // config alone cannot tell
)

// Way is one way that a request can take, from a listener to its end.
type Way struct {
	// If lists what must hold for a request to take it, and cannot be told from config.
	If []string `json:"if,omitempty"`
	// Share is the part of such requests that take it, above 0 and at most 1.
	Share   float64 `json:"share"`
	Steps   []Step  `json:"steps,omitempty"`
	Outcome Outcome `json:"outcome"`
	// Reason explains any outcome but Forwarded.
	Reason string `json:"reason,omitempty"`
	// Status and Location are those of Envoy's own answer.
	Status   int    `json:"status,omitempty"`
	Location string `json:"location,omitempty"`
	// Host and Path are as the cluster gets them. Each is empty where it cannot be told.
	Cluster string   `json:"cluster,omitempty"`
	Host    string   `json:"host,omitempty"`
	Path    string   `json:"path,omitempty"`
	Mirrors []string `json:"mirrors,omitempty"` // clusters that may get a copy
	// Endpoints lists the first of the EndpointCount that the request may be balanced over.
	Endpoints     []Endpoint `json:"endpoints,omitempty"`
	EndpointCount int        `json:"endpointCount,omitempty"`
}

// Step is one choice on a Way. Its Type is "listener", "filter-chain", "filter",
// "scope", "virtual-host", "route" or "cluster". It has no Name if nothing matched.
type Step struct {
	Ref
	Detail string `json:"detail,omitempty"`
	// Doubt marks something that may send the request elsewhere, such as a Lua filter.
	Doubt bool `json:"doubt,omitempty"`
	// Misses lists the nearest of the MissCount candidates that were passed over.
	Misses    []Miss `json:"misses,omitempty"`
	MissCount int    `json:"missCount,omitempty"`
}

// Miss is a candidate for a Step, and why it was not taken.
type Miss struct {
	Ref
	Why string `json:"why"`
}

// Endpoint is one upstream host.
type Endpoint struct {
	Address  string `json:"address"`
	Origin   string `json:"origin,omitempty"`
	Health   string `json:"health,omitempty"` // as the control plane gives it, such as "DRAINING"
	Locality string `json:"locality,omitempty"`
	Priority int    `json:"priority,omitempty"`
	Weight   int    `json:"weight,omitempty"`
}
