package envoycheck

import (
	"fmt"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A part is a written resource, made fit to load on this machine.
type part struct {
	discovery.Key
	origin   *config.Origin
	body     object
	clusters []string // those that it names
	secrets  []string // its sensitive values
}

func (p *part) String() string { return fmt.Sprintf("%s %q", p.Type, p.Name) }

func (p *part) withBody(body object) *part {
	edited := *p
	edited.body = body
	return &edited
}

// order lists the types so that Envoy can load any prefix of the list without the rest. For example, a
// listener whose routes are left out still asks for them by RDS.
var order = []discovery.Type{
	discovery.Runtime, discovery.Cluster, discovery.Listener, discovery.Endpoint, discovery.LocalityEndpoint,
	discovery.Extension, discovery.Secret, discovery.Route, discovery.ScopedRoute, discovery.VirtualHost,
}

// countUpTo returns how many parts have the given type or an earlier one.
func countUpTo(parts []*part, last discovery.Type) int {
	types := order[:slices.Index(order, last)+1]
	if i := slices.IndexFunc(parts, func(p *part) bool { return !slices.Contains(types, p.Type) }); i >= 0 {
		return i
	}
	return len(parts)
}

// partsOf returns the written resources that an Envoy takes from a view, and a warning for each
// piece of them that needs a file for which nothing can stand in.
func partsOf(view discovery.Snapshot, local *localFiles) (parts []*part, warnings config.Problems, err error) {
	skipped, forEnvoy := proxylessParts(view)
	if !forEnvoy {
		return nil, nil, nil
	}
	for _, t := range order {
		for r := range view.All(t) {
			p := &part{Key: r.Key(), origin: config.OriginOf(r)}
			if p.origin == nil || skipped[p.Key] || r.Proxyless() {
				continue
			}
			m, err := r.Message()
			if err == nil {
				p.body, p.secrets, err = readMessage(m)
			}
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %s: %w", p.origin, p, err)
			}
			for _, k := range r.References() {
				if k.Type == discovery.Cluster {
					p.clusters = append(p.clusters, k.Name)
				}
			}
			left, usable := local.adapt(p.body)
			for _, file := range left {
				warnings = append(warnings, p.origin.Warnf(file.path, "Envoy was not asked about the extension that needs %s, which is not on this machine", file.name))
			}
			if usable {
				parts = append(parts, p)
			}
		}
	}
	return parts, warnings, nil
}

// proxylessParts returns the listeners and routes that only gRPC asks for, and whether the view is
// for Envoy at all.
func proxylessParts(view discovery.Snapshot) (only map[discovery.Key]bool, forEnvoy bool) {
	only = map[discovery.Key]bool{}
	var shared []discovery.Key
	for listener := range view.All(discovery.Listener) {
		if !listener.Proxyless() {
			shared, forEnvoy = append(shared, listener.References()...), true
		} else if config.OriginOf(listener) != nil {
			only[listener.Key()] = true
			for _, k := range listener.References() {
				only[k] = k.Type == discovery.Route
			}
		}
	}
	for _, k := range shared {
		delete(only, k)
	}
	return only, forEnvoy || len(only) == 0
}
