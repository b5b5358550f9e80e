package routing

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/internal/match"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// An evaluator runs a matcher of Envoy's generic API, as in a listener's
// filter_chain_matcher or a virtual host's matcher.
type evaluator struct {
	connection connection
	http       *tracer // nil in a listener
}

// A finding is the result of a matcher. The zero value is no match.
type finding struct {
	action  *anypb.Any
	at      place
	unknown string // what the result depends on, if that cannot be told
}

// A branch is what follows if one case of a matcher matches.
type branch struct {
	*xdsv3.Matcher_OnMatch
	at  place
	fit int
}

func (e evaluator) evaluate(m *xdsv3.Matcher, at place) finding {
	for i, field := range m.GetMatcherList().GetMatchers() {
		holds, unknown := e.test(field.GetPredicate())
		if unknown != "" {
			return finding{unknown: unknown}
		}
		if !holds {
			continue
		}
		if found := e.follow(field.GetOnMatch(), at.field("matcher_list.matchers[%d].on_match", i)); found != (finding{}) {
			return found
		}
	}
	branches, unknown := e.branches(m.GetMatcherTree(), at.field("matcher_tree"))
	if unknown != "" {
		return finding{unknown: unknown}
	}
	// If the best fit leads to a matcher that finds nothing, the next best is tried.
	slices.SortStableFunc(branches, func(a, b branch) int { return cmp.Compare(b.fit, a.fit) })
	for _, b := range branches {
		if found := e.follow(b.Matcher_OnMatch, b.at); found != (finding{}) {
			return found
		}
	}
	return e.follow(m.GetOnNoMatch(), at.field("on_no_match"))
}

func (e evaluator) follow(on *xdsv3.Matcher_OnMatch, at place) finding {
	switch {
	case on == nil || on.GetKeepMatching():
		return finding{}
	case on.GetMatcher() != nil:
		return e.evaluate(on.GetMatcher(), at.field("matcher"))
	}
	return finding{action: on.GetAction().GetTypedConfig(), at: at.field("action")}
}

// branches returns the cases of a tree, which may be nil, that fit its input.
func (e evaluator) branches(tree *xdsv3.Matcher_MatcherTree, at place) (branches []branch, unknown string) {
	if tree == nil {
		return nil, ""
	}
	value, present, unknown := e.input(tree.GetInput())
	if !present {
		return nil, unknown
	}
	if on := tree.GetExactMatchMap().GetMap()[value]; on != nil {
		branches = append(branches, branch{on, at.field("exact_match_map.map[%q]", value), 0})
	}
	prefixes := tree.GetPrefixMatchMap().GetMap()
	for prefix := range maps.Keys(prefixes) {
		if strings.HasPrefix(value, prefix) {
			branches = append(branches, branch{prefixes[prefix], at.field("prefix_match_map.map[%q]", prefix), len(prefix)})
		}
	}
	at = at.field("custom_match.typed_config")
	switch custom := config.Unpack(tree.GetCustomMatch().GetTypedConfig()).(type) {
	case *xdsv3.IPMatcher:
		ip, _ := netip.ParseAddr(value) // no range holds anything else
		longest := noFit
		for _, r := range custom.GetRangeMatchers() {
			longest = max(longest, longestPrefix(r.GetRanges(), ip))
		}
		for i, r := range custom.GetRangeMatchers() {
			if fit := longestPrefix(r.GetRanges(), ip); fit != noFit && (fit == longest || !r.GetExclusive()) {
				branches = append(branches, branch{r.GetOnMatch(), at.field("range_matchers[%d].on_match", i), fit})
			}
		}
	case *xdsv3.ServerNameMatcher:
		for i, d := range custom.GetDomainMatchers() {
			if fit := bestServerName(d.GetDomains(), value); fit != noFit {
				branches = append(branches, branch{d.GetOnMatch(), at.field("domain_matchers[%d].on_match", i), fit})
			}
		}
	default:
		if tree.GetCustomMatch() != nil {
			return nil, "the custom matcher " + tree.GetCustomMatch().GetName()
		}
	}
	return branches, ""
}

// test evaluates a predicate. If it depends on something unknown, it names that.
func (e evaluator) test(p *xdsv3.Matcher_MatcherList_Predicate) (holds bool, unknown string) {
	if single := p.GetSinglePredicate(); single != nil {
		value, present, unknown := e.input(single.GetInput())
		// The two APIs have the same fields for a string matcher.
		text := new(matcherv3.StringMatcher)
		encoded, _ := proto.Marshal(single.GetValueMatch())
		_ = proto.Unmarshal(encoded, text) // what it cannot read is a custom matcher below
		test, err := match.String(text)
		if err != nil {
			return false, "a custom matcher"
		}
		return present && test(value), unknown
	}
	if p.GetNotMatcher() != nil {
		holds, unknown = e.test(p.GetNotMatcher())
		return !holds, unknown
	}
	// One predicate that holds settles an "or", and one that does not settles an "and".
	settles := p.GetOrMatcher() != nil
	for _, inner := range cmp.Or(p.GetOrMatcher(), p.GetAndMatcher()).GetPredicate() {
		if holds, open := e.test(inner); open != "" {
			unknown = open
		} else if holds == settles {
			return settles, ""
		}
	}
	return !settles, unknown
}

// input returns the value of a matcher's input, if it has one and that is known.
func (e evaluator) input(in *xdscorev3.TypedExtensionConfig) (value string, present bool, unknown string) {
	if m, ok := config.Unpack(in.GetTypedConfig()).(*matcherv3.HttpRequestHeaderMatchInput); ok {
		if name := headerName(m.GetHeaderName()); e.http != nil && !e.http.unknownHeaders[name] {
			return strings.Join(e.http.headers[name], ","), e.http.headers[name] != nil, ""
		}
		return "", false, fmt.Sprintf("the header %s, which Envoy sets", m.GetHeaderName())
	}
	required := func(value, otherwise string) (string, bool, string) {
		if value == "" {
			return "", false, otherwise
		}
		return value, true, ""
	}
	c, typeName := e.connection, config.TypeName(in.GetTypedConfig())
	switch strings.TrimPrefix(typeName, "envoy.extensions.matching.common_inputs.network.v3.") {
	case "DestinationIPInput":
		return required(ipText(c.destination.Addr()), needsDestination)
	case "DestinationPortInput":
		return required(portText(c.destination.Port()), needsDestination)
	case "SourceIPInput":
		return required(ipText(c.source.Addr()), needsSource)
	case "DirectSourceIPInput":
		return required(ipText(c.peer), needsSource)
	case "SourcePortInput":
		return required(portText(c.source.Port()), needsSourcePort)
	case "SourceTypeInput":
		if !c.source.Addr().IsValid() {
			return "", false, needsSource
		}
		return "local", c.isLocal(), ""
	case "ServerNameInput":
		return required(c.serverName, "")
	case "TransportProtocolInput":
		return required(c.transport, "")
	case "ApplicationProtocolInput":
		return "'" + strings.Join(c.protocols, "','") + "'", c.protocols != nil, ""
	}
	return "", false, "an input of type " + typeName
}
