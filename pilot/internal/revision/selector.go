package revision

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"reflect"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Client is a proxy, as far as its view depends on it.
type Client struct {
	Node     *corev3.Node
	Identity string // Verified; empty without authentication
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

// A Selector picks the proxies that a resource is for. The zero value is the base selector, which
// picks every proxy.
type Selector struct {
	ID    string // the canonical form of Match
	Match config.Match

	short, description string
	pins               pins
	also               *Selector // must select them too; no scope has such a selector
}

// selectors has those in use by their IDs, since thousands of documents may have the same match.
var selectors weakMap[string, Selector]

// NewSelector returns the selector of a match.
func NewSelector(match config.Match) *Selector {
	id := match.String()
	build := func() *Selector { return newSelector(id, match, pinsOf(match)) }
	// An invalid match, which a held document may have, can have the ID of a valid one and select otherwise.
	if shared := selectors.obtain(id, build); reflect.DeepEqual(shared.Match, match) {
		return shared
	}
	return build()
}

// newSelector works out once what a long match would make costly for each of its resources.
func newSelector(id string, match config.Match, p pins) *Selector {
	const prefix, longest = "proxies that match ", 128
	description := prefix + id
	s := &Selector{ID: description[len(prefix):], Match: match, description: description, pins: p}
	if s.short = s.ID; len(id) > longest {
		s.short = fmt.Sprintf("%s... %x", id[:longest/4], sha256.Sum256([]byte(id)))
	}
	return s
}

// ShortID is as unique as the ID, and has a bounded length.
func (s *Selector) ShortID() string { return s.short }

// and returns the selector of the proxies that both select.
func (s *Selector) and(other *Selector) *Selector {
	switch {
	case s.Implies(other):
		return s
	case other.Implies(s):
		return other
	}
	both := newSelector(s.ID+" + "+other.ID, s.Match, pins{})
	both.also = other
	for i := range both.pins {
		both.pins[i] = cmp.Or(s.pins[i], other.pins[i])
	}
	return both
}

// each reports whether f holds for the match of s, and for those that [Selector.and] added.
func (s *Selector) each(f func(*Selector) bool) bool {
	return s == nil || f(s) && s.also.each(f)
}

// Excludes reports whether no proxy is selected by both.
func (s *Selector) Excludes(other *Selector) bool {
	return !s.IsBase() && !other.IsBase() && s.ID != other.ID && !s.each(func(a *Selector) bool {
		return other.each(func(b *Selector) bool { return !a.Match.Excludes(b.Match) })
	})
}

// IsBase reports whether s selects every proxy.
func (s *Selector) IsBase() bool { return s.ID == "" }

// Verified reports whether a proxy can be selected only by proving who it is.
func (s *Selector) Verified() bool {
	return len(s.Match.Identity) > 0 || s.also != nil && s.also.Verified()
}

// Selects reports whether the proxy matches.
func (s *Selector) Selects(c Client) bool {
	return s.Match.Matches(c.Node, c.Identity) && (s.also == nil || s.also.Selects(c))
}

// Implies reports whether every proxy that s selects is sure to be selected by wider too.
func (s *Selector) Implies(wider *Selector) bool {
	return wider.IsBase() || s.ID == wider.ID || wider.each(func(part *Selector) bool {
		return s.Match.Implies(part.Match) || s.also != nil && s.also.Match.Implies(part.Match)
	})
}

// Describe names the proxies that s selects, for a message.
func (s *Selector) Describe() string {
	if s.IsBase() {
		return "every proxy"
	}
	return s.description
}
