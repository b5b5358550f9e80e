package config

import (
	"slices"
	"strings"
)

// Excludes reports whether no proxy fits both matches. It takes a field of the node's metadata to
// have one value, though a list of them could fit both.
func (m Match) Excludes(other Match) bool {
	for key, patterns := range m.Metadata {
		if apart(patterns, other.Metadata[key], globsOverlap) {
			return true
		}
	}
	return apart(m.ID, other.ID, globsOverlap) ||
		apart(m.Cluster, other.Cluster, globsOverlap) ||
		apart(m.Identity, other.Identity, globsOverlap) ||
		apart(m.Locality.Region, other.Locality.Region, globsOverlap) ||
		apart(m.Locality.Zone, other.Locality.Zone, globsOverlap) ||
		apart(m.Locality.SubZone, other.Locality.SubZone, globsOverlap) ||
		apart(m.UserAgent, other.UserAgent, globsOverlap) ||
		apart(m.Version, other.Version, func(a, b string) bool {
			x, _ := parseReleases(a)
			y, _ := parseReleases(b)
			return x.first < y.end && y.first < x.end
		})
}

// apart reports whether two lists have no value in common. An empty list stands for all values.
func apart(as, bs []string, overlap func(a, b string) bool) bool {
	return len(as) > 0 && len(bs) > 0 && !slices.ContainsFunc(as, func(a string) bool {
		return slices.ContainsFunc(bs, func(b string) bool { return overlap(a, b) })
	})
}

// globsOverlap reports whether some text fits both patterns. If each has a star, only their two ends
// can rule that out.
func globsOverlap(a, b string) bool {
	startA, _, starA := strings.Cut(a, "*")
	startB, _, starB := strings.Cut(b, "*")
	if !starA || !starB {
		return Glob(a, b) || Glob(b, a)
	}
	endA, endB := a[strings.LastIndexByte(a, '*')+1:], b[strings.LastIndexByte(b, '*')+1:]
	return (strings.HasPrefix(startA, startB) || strings.HasPrefix(startB, startA)) &&
		(strings.HasSuffix(endA, endB) || strings.HasSuffix(endB, endA))
}
