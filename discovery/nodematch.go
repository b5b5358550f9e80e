package discovery

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

type nodeTest func(*corev3.Node) bool

// compileNodeMatchers returns a test for any of the matchers, or for all nodes
// if there are none.
func compileNodeMatchers(matchers []*matcherv3.NodeMatcher) (nodeTest, error) {
	alternatives := make([][]nodeTest, len(matchers))
	for i, m := range matchers {
		if m.GetNodeId() != nil {
			matches, err := compileString(m.GetNodeId())
			if err != nil {
				return nil, err
			}
			alternatives[i] = append(alternatives[i], func(n *corev3.Node) bool { return matches(n.GetId()) })
		}
		for _, metadata := range m.GetNodeMetadatas() {
			test, err := compileMetadata(metadata)
			if err != nil {
				return nil, err
			}
			alternatives[i] = append(alternatives[i], test)
		}
	}
	return func(n *corev3.Node) bool {
		return len(alternatives) == 0 || slices.ContainsFunc(alternatives, func(all []nodeTest) bool {
			return !slices.ContainsFunc(all, func(test nodeTest) bool { return !test(n) })
		})
	}, nil
}

func compileMetadata(m *matcherv3.StructMatcher) (nodeTest, error) {
	var matches func(*structpb.Value) bool
	switch pattern := m.GetValue().GetMatchPattern().(type) {
	case *matcherv3.ValueMatcher_StringMatch:
		text, err := compileString(pattern.StringMatch)
		if err != nil {
			return nil, err
		}
		matches = func(v *structpb.Value) bool { s, ok := v.AsInterface().(string); return ok && text(s) }
	case *matcherv3.ValueMatcher_BoolMatch:
		matches = func(v *structpb.Value) bool { b, ok := v.AsInterface().(bool); return ok && b == pattern.BoolMatch }
	case *matcherv3.ValueMatcher_PresentMatch:
		matches = func(v *structpb.Value) bool { return (v != nil) == pattern.PresentMatch }
	default:
		return nil, errors.New("metadata can be matched only by string_match, bool_match or present_match")
	}
	return func(n *corev3.Node) bool {
		v := structpb.NewStructValue(n.GetMetadata())
		for _, segment := range m.GetPath() {
			v = v.GetStructValue().GetFields()[segment.GetKey()]
		}
		return matches(v)
	}, nil
}

func compileString(m *matcherv3.StringMatcher) (func(string) bool, error) {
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
