package api

// GatewayList is the first Gateways that pass a filter, and one page of the routes that do.
type GatewayList struct {
	Gateways     []GatewayObject `json:"gateways,omitempty"`
	GatewayCount int             `json:"gatewayCount"`
	Routes       []GatewayObject `json:"routes,omitempty"`
	RouteCount   int             `json:"routeCount"`
}

// GatewayObject is a Gateway or a route of the Kubernetes Gateway API.
type GatewayObject struct {
	Kind      string   `json:"kind"`
	Name      string   `json:"name"` // namespace/name
	Hostnames []string `json:"hostnames,omitempty"`
	// Addresses and Listeners are a Gateway's.
	Addresses []string          `json:"addresses,omitempty"`
	Listeners []GatewayListener `json:"listeners,omitempty"`
	// Parents and Backends are a route's.
	Parents  []string       `json:"parents,omitempty"`
	Backends []string       `json:"backends,omitempty"`
	Faults   []GatewayFault `json:"faults,omitempty"`
}

// GatewayListener is one listener of a Gateway.
type GatewayListener struct {
	Name     string `json:"name"`
	Protocol string `json:"protocol"`
	Port     int    `json:"port"`
	Routes   int    `json:"routes"` // that are attached
}

// GatewayFault is a condition in an object's status that is not as it should be.
type GatewayFault struct {
	Part      string `json:"part,omitempty"` // such as "listener https"; empty for the whole object
	Condition string `json:"condition"`
	Reason    string `json:"reason"`
	Message   string `json:"message,omitempty"`
}
