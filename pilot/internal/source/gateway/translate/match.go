package translate

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
)

// The kinds of match on a path, in their order of precedence. The API leaves the place of regular
// expressions open. Behind prefixes, any rule for "/" would hide them.
const (
	exactPath = iota
	regexPath
	prefixPath
)

// rank is what the API orders the matches of one hostname by.
type rank struct {
	path, length              int
	methods, headers, queries int
}

func (r rank) compare(other rank) int {
	return cmp.Or(r.path-other.path, other.length-r.length, other.methods-r.methods, other.headers-r.headers, other.queries-r.queries)
}

// matchesOf returns an entry for each match, whose route has no action yet.
func (b *builder) matchesOf(name string, matches []gatewayv1.HTTPRouteMatch) ([]entry, error) {
	if len(matches) == 0 {
		matches = make([]gatewayv1.HTTPRouteMatch, 1)
	}
	var entries, trial []entry
	for i, m := range matches {
		e := entry{route: &routev3.Route{Name: name, Match: &routev3.RouteMatch{}}}
		if err := cmp.Or(e.matchPath(ptr.Deref(m.Path, gatewayv1.HTTPPathMatch{})), e.matchHeaders(m), e.matchQuery(m.QueryParams)); err != nil {
			return nil, fmt.Errorf("matches[%d]: %w", i, err)
		}
		if b.route.Kind == KindGRPCRoute { // an HTTPRoute may have the same hostname
			e.route.Match.Grpc = &routev3.RouteMatch_GrpcRouteMatchOptions{}
		}
		entries, trial = append(entries, e), append(trial, entry{route: b.failing(e.route)})
	}
	return entries, checkEntries(trial)
}

func (e *entry) matchPath(path gatewayv1.HTTPPathMatch) error {
	match, value := e.route.GetMatch(), ptr.Deref(path.Value, "/")
	switch how := ptr.Deref(path.Type, gatewayv1.PathMatchPathPrefix); {
	case how == gatewayv1.PathMatchRegularExpression || how == pathMatchMethod:
		if e.rank.path, e.rank.length = regexPath, len(value); how == pathMatchMethod {
			e.rank.path, e.rank.length = prefixPath, 1 // between "/" and the shortest service
		}
		match.PathSpecifier = &routev3.RouteMatch_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: value}}
		return checkRegex(value)
	case how != gatewayv1.PathMatchExact && how != gatewayv1.PathMatchPathPrefix:
		return fmt.Errorf("the type %q is not supported", how)
	case !strings.HasPrefix(value, "/"):
		return fmt.Errorf("the path %q does not start with a slash", value)
	case how == gatewayv1.PathMatchExact:
		e.rank.path, match.PathSpecifier = exactPath, &routev3.RouteMatch_Path{Path: value}
	default:
		prefix := strings.TrimRight(value, "/")
		e.rank.path, e.rank.length = prefixPath, len(prefix)
		if match.PathSpecifier = (&routev3.RouteMatch_PathSeparatedPrefix{PathSeparatedPrefix: prefix}); prefix == "" {
			match.PathSpecifier = &routev3.RouteMatch_Prefix{Prefix: "/"}
		}
	}
	return nil
}

func (e *entry) matchHeaders(m gatewayv1.HTTPRouteMatch) error {
	match := e.route.GetMatch()
	add := func(name string, value *matcherv3.StringMatcher) {
		match.Headers = append(match.Headers, &routev3.HeaderMatcher{Name: name, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: value}})
	}
	for _, h := range m.Headers {
		name := strings.ToLower(string(h.Name))
		if name == "host" {
			name = ":authority"
		}
		if slices.ContainsFunc(match.GetHeaders(), func(earlier *routev3.HeaderMatcher) bool { return earlier.GetName() == name }) {
			continue // the API counts only the first match of a header
		}
		value, err := matchText(or(h.Type, ""), h.Value)
		if err != nil {
			return fmt.Errorf("header %s: %w", h.Name, err)
		}
		add(name, value)
	}
	if e.rank.headers = len(match.GetHeaders()); m.Method != nil {
		e.rank.methods = 1
		add(":method", exactly(string(*m.Method)))
	}
	return nil
}

func (e *entry) matchQuery(parameters []gatewayv1.HTTPQueryParamMatch) error {
	e.rank.queries = len(parameters)
	for _, p := range parameters {
		value, err := matchText(or(p.Type, ""), p.Value)
		if err != nil {
			return fmt.Errorf("query parameter %s: %w", p.Name, err)
		}
		e.route.Match.QueryParameters = append(e.route.Match.QueryParameters, &routev3.QueryParameterMatcher{
			Name: string(p.Name), QueryParameterMatchSpecifier: &routev3.QueryParameterMatcher_StringMatch{StringMatch: value},
		})
	}
	return nil
}

func matchText(how, value string) (*matcherv3.StringMatcher, error) {
	switch gatewayv1.HeaderMatchType(how) {
	case "", gatewayv1.HeaderMatchExact:
		return exactly(value), nil
	case gatewayv1.HeaderMatchRegularExpression:
		return byRegex(value), checkRegex(value)
	}
	return nil, fmt.Errorf("the type %q is not supported", how)
}

func exactly(value string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: value}}
}

func byRegex(pattern string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: pattern}}}
}

const (
	// maxRegex bounds the instructions and character ranges of a regular expression, as Go counts them.
	maxRegex = 2000
	// RegexProgramSize is what an Envoy must allow as re2.max_program_size.error_level to take every
	// expression within that bound. RE2 spells each range out in the bytes of UTF-8.
	RegexProgramSize = 50 * maxRegex
)

// unicodeClass fits \p and \P, whose names differ between Go and RE2.
var unicodeClass = regexp.MustCompile(`(^|[^\\])(\\\\)*\\[pP]`)

// checkRegex is strict, because an Envoy that refuses one expression refuses all the routes of a port.
func checkRegex(pattern string) error {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return err
	}
	if unicodeClass.MatchString(pattern) {
		return errors.New(`a regular expression may not use \p or \P`)
	}
	if !check.OfBytes(pattern) {
		return errors.New(`a regular expression may have only ASCII characters, and escapes up to \xff`)
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return err
	}
	size := 0
	for _, instruction := range program.Inst {
		size += max(len(instruction.Rune)/2, 1)
	}
	if size > maxRegex {
		return fmt.Errorf("the regular expression is too large: it has %d steps, and the limit is %d", size, maxRegex)
	}
	return nil
}
