package api

import "time"

// Graph is the way of traffic through the config meant for one proxy, from its
// listeners to its endpoints. Its size is bounded.
type Graph struct {
	Nodes []GraphNode `json:"nodes"`
	// Omitted counts the resources for which there was no room.
	Omitted int `json:"omitted"`
}

// GraphNode is a resource, or the endpoints that a cluster holds inline.
type GraphNode struct {
	Ref
	// Stage is "listeners", "routes", "clusters" or "endpoints".
	Stage   string `json:"stage"`
	State   State  `json:"state"`
	Summary string `json:"summary,omitempty"`
	// Next lists the nodes that this one refers to, by their index.
	Next []int `json:"next,omitempty"`
}

// Convergence is how long recent changes took to be acknowledged.
type Convergence struct {
	Samples []ConvergenceSample `json:"samples"` // oldest first
}

// ConvergenceSample sums up the proxies that finished taking a change within
// one second. Its percentiles are at most 10% above the true value.
type ConvergenceSample struct {
	At      time.Time `json:"at"`
	Proxies int       `json:"proxies"`
	P50Ms   float64   `json:"p50Ms"`
	P99Ms   float64   `json:"p99Ms"`
	MaxMs   float64   `json:"maxMs"`
}
