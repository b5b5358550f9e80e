package config

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

// Match selects proxies. Every list that is set must hold a [Glob] pattern
// that fits, so the zero Match selects them all. Only Identity is verified;
// the rest is what a proxy claims.
type Match struct {
	ID       []string `json:"id,omitempty"`
	Cluster  []string `json:"cluster,omitempty"`
	Identity []string `json:"identity,omitempty"`
	Locality Locality `json:"locality,omitzero"`
	// Metadata is keyed by a field of the node's metadata. Dots in a key lead
	// into nested mappings.
	Metadata map[string][]string `json:"metadata,omitempty"`
	// Version lists releases of Envoy, such as "1.36" or ">=1.37", and no patterns.
	Version []string `json:"version,omitempty"`
	// UserAgent is the kind of client, such as "envoy" or "gRPC Go".
	UserAgent []string `json:"user_agent,omitempty"`
}

// Locality is the part of a Match that looks at where a proxy runs.
type Locality struct {
	Region  []string `json:"region,omitempty"`
	Zone    []string `json:"zone,omitempty"`
	SubZone []string `json:"sub_zone,omitempty"`
}

// Matches reports whether m selects a proxy. The identity is empty if none
// was verified.
func (m Match) Matches(node *corev3.Node, identity string) bool {
	for key, patterns := range m.Metadata {
		if !valueFits(patterns, NestedValue(node.GetMetadata(), key)) {
			return false
		}
	}
	return fits(m.ID, node.GetId()) &&
		fits(m.Cluster, node.GetCluster()) &&
		fits(m.Locality.Region, node.GetLocality().GetRegion()) &&
		fits(m.Locality.Zone, node.GetLocality().GetZone()) &&
		fits(m.Locality.SubZone, node.GetLocality().GetSubZone()) &&
		releaseFits(m.Version, node) &&
		fits(m.UserAgent, node.GetUserAgentName()) &&
		(len(m.Identity) == 0 || m.MatchesIdentity(identity))
}

// MatchesIdentity reports whether m names this verified identity. A Match that
// says nothing of identities names none.
func (m Match) MatchesIdentity(identity string) bool {
	return identity != "" && len(m.Identity) > 0 && fits(m.Identity, identity)
}

// Implies reports whether every proxy that m selects is sure to be selected by
// wider too.
func (m Match) Implies(wider Match) bool {
	for key, patterns := range wider.Metadata {
		if !covers(patterns, m.Metadata[key], fits) {
			return false
		}
	}
	// A pattern of m can be tried as plain text, because its * only fits a * of wider.
	return covers(wider.ID, m.ID, fits) &&
		covers(wider.Cluster, m.Cluster, fits) &&
		covers(wider.Identity, m.Identity, fits) &&
		covers(wider.Locality.Region, m.Locality.Region, fits) &&
		covers(wider.Locality.Zone, m.Locality.Zone, fits) &&
		covers(wider.Locality.SubZone, m.Locality.SubZone, fits) &&
		covers(wider.UserAgent, m.UserAgent, fits) &&
		covers(wider.Version, m.Version, func(wide []string, value string) bool {
			narrow, ok := parseReleases(value)
			return ok && narrow.within(wide)
		})
}

// covers reports whether wide includes every value of narrow. An empty list
// stands for all values.
func covers(wide, narrow []string, includes func(wide []string, value string) bool) bool {
	return len(wide) == 0 || len(narrow) > 0 && !slices.ContainsFunc(narrow, func(value string) bool { return !includes(wide, value) })
}

// String returns a form such as `cluster=edge,mesh locality.region=eu-*`. Two
// matches have the same form exactly if they list the same patterns.
func (m Match) String() string {
	var terms []string
	add := func(key string, patterns []string) {
		if len(patterns) == 0 {
			return
		}
		patterns = slices.Compact(slices.Sorted(slices.Values(patterns)))
		for i, p := range patterns {
			patterns[i] = quoteTerm(p)
		}
		terms = append(terms, key+"="+strings.Join(patterns, ","))
	}
	add("id", m.ID)
	add("cluster", m.Cluster)
	add("identity", m.Identity)
	add("locality.region", m.Locality.Region)
	add("locality.zone", m.Locality.Zone)
	add("locality.sub_zone", m.Locality.SubZone)
	for _, key := range slices.Sorted(maps.Keys(m.Metadata)) {
		add("metadata."+quoteTerm(key), m.Metadata[key])
	}
	add("version", m.Version)
	add("user_agent", m.UserAgent)
	return strings.Join(terms, " ")
}

func quoteTerm(s string) string {
	if quoted := strconv.Quote(s); s == "" || len(quoted) != len(s)+2 || strings.ContainsAny(s, " ,=") {
		return quoted
	}
	return s
}

// Glob reports whether s fits a pattern in which * stands for any run of
// characters, slashes included.
func Glob(pattern, s string) bool {
	part, pattern, more := strings.Cut(pattern, "*")
	if !more {
		return part == s
	}
	s, ok := strings.CutPrefix(s, part)
	for ok {
		if part, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(s, part)
		}
		_, s, ok = strings.Cut(s, part)
	}
	return false
}

func fits(patterns []string, s string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(p string) bool { return Glob(p, s) })
}

func valueFits(patterns []string, v *structpb.Value) bool {
	switch kind := v.GetKind().(type) {
	case *structpb.Value_StringValue:
		return fits(patterns, kind.StringValue)
	case *structpb.Value_BoolValue:
		return fits(patterns, strconv.FormatBool(kind.BoolValue))
	case *structpb.Value_NumberValue:
		return fits(patterns, strconv.FormatFloat(kind.NumberValue, 'f', -1, 64))
	case *structpb.Value_ListValue:
		return slices.ContainsFunc(kind.ListValue.GetValues(), func(v *structpb.Value) bool { return valueFits(patterns, v) })
	}
	return false
}

// NestedValue looks up a key whose dots may be part of a field's name, as in
// "labels.app.kubernetes.io/name", or may lead into a nested mapping.
func NestedValue(s *structpb.Struct, key string) *structpb.Value {
	if v, ok := s.GetFields()[key]; ok || s == nil {
		return v
	}
	for i, c := range key {
		if c != '.' {
			continue
		}
		if v := NestedValue(s.GetFields()[key[:i]].GetStructValue(), key[i+1:]); v != nil {
			return v
		}
	}
	return nil
}
