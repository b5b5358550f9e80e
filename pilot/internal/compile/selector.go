package compile

import (
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Client is a proxy, as far as its view depends on it.
type Client struct {
	Node     *corev3.Node
	Identity string // verified; empty without authentication
}

// proxyless tells gRPC from Envoy. It is a claim, and unlocks nothing sensitive.
func (c Client) proxyless() bool {
	return strings.HasPrefix(strings.ToLower(c.Node.GetUserAgentName()), "grpc")
}

// A SecretPolicy says who gets secrets, and resources with a sensitive value inline.
//
// Such a resource always goes to the identities that its own EnvoyConfig matches. A Kubernetes
// Secret goes to the identities matched by an EnvoyConfig that refers to it.
type SecretPolicy struct {
	// Open serves everything to everyone.
	Open bool
	// To holds glob patterns of identities that get every written secret in their view.
	To []string
}

func (p SecretPolicy) trusts(identity string) bool {
	return p.Open || config.Match{Identity: p.To}.MatchesIdentity(identity)
}

// A selector is a match with its canonical form, which is empty for the one that selects everyone.
type selector struct {
	id    string
	match config.Match
}

func newSelector(match config.Match) *selector { return &selector{match.String(), match} }

func (s *selector) isBase() bool { return s.id == "" }

// verified reports whether a proxy can be selected only by proving who it is.
func (s *selector) verified() bool { return len(s.match.Identity) > 0 }

func (s *selector) selects(c Client) bool { return s.match.Matches(c.Node, c.Identity) }

// implies reports whether every proxy that s selects is sure to be selected by wider too.
func (s *selector) implies(wider *selector) bool {
	if wider.isBase() || s.id == wider.id {
		return true
	}
	a, b := &s.match, &wider.match
	if !covers(b.ID, a.ID) || !covers(b.Cluster, a.Cluster) || !covers(b.Identity, a.Identity) ||
		!covers(b.Locality.Region, a.Locality.Region) || !covers(b.Locality.Zone, a.Locality.Zone) ||
		!covers(b.Locality.SubZone, a.Locality.SubZone) {
		return false
	}
	for key, patterns := range b.Metadata {
		if !covers(patterns, a.Metadata[key]) {
			return false
		}
	}
	return true
}

// covers reports whether all that fits narrow also fits wide. A pattern of narrow can be tried as
// plain text, because its * only fits a * in wide.
func covers(wide, narrow []string) bool {
	if len(wide) == 0 {
		return true
	}
	for _, pattern := range narrow {
		if !slices.ContainsFunc(wide, func(w string) bool { return config.Glob(w, pattern) }) {
			return false
		}
	}
	return len(narrow) > 0
}

// audience names the proxies that s selects, for a message.
func (s *selector) audience() string {
	if s.isBase() {
		return "every proxy"
	}
	return "proxies that match " + s.id
}
