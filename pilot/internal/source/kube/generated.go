package kube

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// clusterMetadata is the field of a node's metadata that names its cluster, as in Istio.
const clusterMetadata = "CLUSTER_ID"

// caName fits the names of [secretCA] and [configMapCA].
var caName = regexp.MustCompile(`^[^/]+/(configmap/)?[^/]+/ca\.crt$`)

// discovers tells the names of Service ports and of Secrets.
func (s *Source) discovers(k discovery.Key) (source.Discoverable, bool) {
	switch {
	case k.Type == discovery.Cluster:
		return source.Discoverable{Missing: "no Kubernetes Service has that name and port"}, s.registry.IsPortName(k.Name)
	case k.Type != discovery.Secret:
		return source.Discoverable{}, false
	case caName.MatchString(k.Name):
		like := &tlsv3.Secret{Name: k.Name, Type: &tlsv3.Secret_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{}}}
		return source.Discoverable{Missing: "no such Kubernetes Secret or ConfigMap has the label " + sdsLabel + " and a good " + caKey, Like: like}, true
	}
	like := &tlsv3.Secret{Name: k.Name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: &tlsv3.TlsCertificate{}}}
	return source.Discoverable{Missing: "no Kubernetes Secret of that name is served", Like: like}, strings.Count(k.Name, "/") == 1
}

// Amend puts labels on endpoints in the same step as the cluster that balances by them.
func (s *Source) Amend(prev, next *source.Config) []source.Live {
	s.uses.follow(next)
	return generated(s.subsets.amend(prev, next))
}

// takeGenerated returns the resources that changed since the last call.
func (s *Source) takeGenerated() source.LiveBatch {
	set, removed := s.certificates.take()
	setOutputs, removedOutputs := s.registry.Take()
	set, removed = append(set, generated(setOutputs)...), append(removed, generated(removedOutputs)...)
	return source.LiveBatch{Set: set, Removed: removed, Reason: describe(slices.Concat(set, removed))}
}

func generated(outputs []registry.Output) []source.Live {
	all := make([]source.Live, len(outputs))
	for i, o := range outputs {
		all[i].Resource = o.Resource
		if !o.ForGRPC && o.Vantage == (registry.Vantage{}) {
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
		if o.ForGRPC {
			all[i].Match.UserAgent = []string{"gRPC*"}
			all[i].Priority += 4
		}
	}
	return all
}

// describe names the kind of a change and its first few objects.
func describe(changes []source.Live) string {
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
	case types[discovery.Cluster]:
		kind = "services"
	case types[discovery.Secret]:
		kind = "secrets"
	}
	return kind + ": " + strings.Join(origins, ", ")
}
