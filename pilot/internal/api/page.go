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

// Caller is who asks.
type Caller struct {
	Identity  string `json:"identity,omitempty"` // verified
	MayChange bool   `json:"mayChange"`
}

// Plot is one figure of a wave's traffic over time. It is part of the traffic gate's Details.
type Plot struct {
	Unit string `json:"unit"` // "%" or "ms"
	// A point is the seconds since the wave began, and the value.
	Canaries [][2]float64 `json:"canaries,omitempty"`
	Others   [][2]float64 `json:"others,omitempty"`
	// Before says that Others is what was usual for the canaries, since no other proxy has that traffic.
	Before bool `json:"before,omitempty"`
}
