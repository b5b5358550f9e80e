package kube

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// clusterMetadata is the field of a node's metadata that names its cluster, as in Istio.
const clusterMetadata = "CLUSTER_ID"

// Configure adds the source to the options of a gate.
func (s *Source) Configure(options *gate.Options) {
	options.Sources = append(options.Sources, gate.Source{Name: SourceName, Independent: true})
	options.IsService = s.registry.IsPortName
	// Labels go on endpoints in the same step as the cluster that balances by them.
	options.Amend = func(prev, next *revision.Config) []gate.Generated {
		s.latest.Store(next)
		return generated(s.subsets.amend(prev, next))
	}
}

// takeGenerated returns the resources that changed since the last call.
func (s *Source) takeGenerated() (set, removed []gate.Generated, reason string) {
	set, removed = s.certificates.take()
	setOutputs, removedOutputs := s.registry.Take()
	set, removed = append(set, generated(setOutputs)...), append(removed, generated(removedOutputs)...)
	return set, removed, describe(slices.Concat(set, removed))
}

func generated(outputs []registry.Output) []gate.Generated {
	all := make([]gate.Generated, len(outputs))
	for i, o := range outputs {
		all[i].Resource = o.Resource
		if o.Vantage == (registry.Vantage{}) {
			continue
		}
		all[i].Match = &config.Match{}
		if zone := o.Vantage.Zone; zone != "" {
			all[i].Match.Locality.Zone = []string{zone}
			all[i].Priority++
		}
		if cluster := o.Vantage.Cluster; cluster != "" {
			all[i].Match.Metadata = map[string][]string{clusterMetadata: {cluster}}
			all[i].Priority += 2
		}
	}
	return all
}

// describe names the kind of a change and its first few objects.
func describe(changes []gate.Generated) string {
	const shown = 3
	types := map[discovery.Type]bool{}
	var origins []string
	for _, g := range changes {
		types[g.Resource.Key().Type] = true
		if origin := fmt.Sprint(g.Resource.Origin()); len(origins) <= shown && !slices.Contains(origins, origin) {
			origins = append(origins, origin)
		}
	}
	if len(origins) > shown {
		origins[shown] = "and more"
	}
	kind := "endpoints"
	switch {
	case types[discovery.Cluster] || types[discovery.Listener]:
		kind = "services"
	case types[discovery.Secret]:
		kind = "secrets"
	}
	return kind + ": " + strings.Join(origins, ", ")
}
