// Package match has the rules by which Envoy matches text and host names.
package match

import (
	"errors"
	"regexp"
	"strings"

	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
)

// String returns the test that m describes.
func String(m *matcherv3.StringMatcher) (func(string) bool, error) {
	by := func(test func(s, pattern string) bool, pattern string) (func(string) bool, error) {
		if m.GetIgnoreCase() {
			return func(s string) bool { return test(strings.ToLower(s), strings.ToLower(pattern)) }, nil
		}
		return func(s string) bool { return test(s, pattern) }, nil
	}
	switch pattern := m.GetMatchPattern().(type) {
	case *matcherv3.StringMatcher_Exact:
		return by(func(s, pattern string) bool { return s == pattern }, pattern.Exact)
	case *matcherv3.StringMatcher_Prefix:
		return by(strings.HasPrefix, pattern.Prefix)
	case *matcherv3.StringMatcher_Suffix:
		return by(strings.HasSuffix, pattern.Suffix)
	case *matcherv3.StringMatcher_Contains:
		return by(strings.Contains, pattern.Contains)
	case *matcherv3.StringMatcher_SafeRegex:
		re, err := regexp.Compile("^(?:" + pattern.SafeRegex.GetRegex() + ")$")
		return re.MatchString, err
	}
	return nil, errors.New("a string can be matched only by exact, prefix, suffix, contains or safe_regex")
}

// Domain says how well a virtual host's domain fits a host, or returns 0 if it does
// not. Envoy and gRPC take the best fit: an exact domain, then the longest
// "*suffix", then the longest "prefix*", then "*".
func Domain(domain, host string) int {
	const step = 1 << 24 // more than the length of any domain
	domain, host = strings.ToLower(domain), strings.ToLower(host)
	suffix, isSuffix := strings.CutPrefix(domain, "*")
	prefix, isPrefix := strings.CutSuffix(domain, "*")
	switch {
	case domain == host:
		return 3 * step
	case domain == "*":
		return 1
	case len(host) < len(domain): // the star stands for at least one character
		return 0
	case isSuffix && strings.HasSuffix(host, suffix):
		return 2*step + len(domain)
	case isPrefix && strings.HasPrefix(host, prefix):
		return step + len(domain)
	}
	return 0
}
