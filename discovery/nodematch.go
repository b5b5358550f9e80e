package discovery

import (
	"errors"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/internal/match"
)

type nodeTest func(*corev3.Node) bool

// compileNodeMatchers returns a test for any of the matchers, or for all nodes
// if there are none.
func compileNodeMatchers(matchers []*matcherv3.NodeMatcher) (nodeTest, error) {
	alternatives := make([][]nodeTest, len(matchers))
	for i, m := range matchers {
		if m.GetNodeId() != nil {
			matches, err := match.String(m.GetNodeId())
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
		text, err := match.String(pattern.StringMatch)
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
