package api

import "time"

// Endpoints picks those that fit every field that is set. One of Address and Zone must be.
type Endpoints struct {
	Address string `json:"address,omitempty"` // HOST or HOST:PORT
	Zone    string `json:"zone,omitempty"`
	Cluster string `json:"cluster,omitempty"`
}

// Describe returns the likes of "10.0.0.7 in zone a of cluster web".
func (e Endpoints) Describe() string {
	text := e.Address
	switch {
	case e.Zone != "" && text != "":
		text += " in zone " + e.Zone
	case e.Zone != "":
		text = "zone " + e.Zone
	case text == "":
		text = "any endpoint"
	}
	if e.Cluster != "" {
		text += " of cluster " + e.Cluster
	}
	return text
}

// DrainRequest asks to take endpoints out of rotation.
type DrainRequest struct {
	Endpoints
	// For is a duration such as "30m". Without it, the drain lasts until it is restored.
	For string `json:"for,omitempty"`
	// Force allows a drain that leaves a cluster no usable endpoint, or that fits none yet.
	Force bool `json:"force,omitempty"`
}

// Drain is some endpoints that are out of rotation.
type Drain struct {
	Endpoints
	Act   Act       `json:"act"`
	Until time.Time `json:"until,omitzero"`
	Force bool      `json:"force,omitempty"`
	// Reach is set in a Status, and in the answer to a drain or a restore.
	Reach *DrainReach `json:"reach,omitempty"`
}

// DrainReach is what a drain does to the endpoints that a replica knows.
type DrainReach struct {
	Endpoints int `json:"endpoints"`
	// Clusters names a few of the assignments and clusters that have those.
	Clusters []string `json:"clusters,omitempty"`
	// Suspended names a few where the drain does nothing, since it would leave no usable endpoint.
	Suspended []string `json:"suspended,omitempty"`
}
