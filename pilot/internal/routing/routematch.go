package routing

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	templatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/match/uri_template/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/xdspilot/xdspilot/internal/match"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A verdict says whether a request meets a route's match, its runtime_fraction aside.
type verdict struct {
	miss string // why it does not; empty if it does, or may
	// conditions must hold too, and cannot be told from config.
	conditions []string
	nearness   int
}

// require notes the first requirement that is not met.
func (v *verdict) require(met bool, format string, args ...any) {
	if !met && v.miss == "" {
		v.miss = fmt.Sprintf(format, args...)
	}
}

func (v *verdict) suppose(format string, args ...any) {
	v.conditions = append(v.conditions, fmt.Sprintf(format, args...))
}

// requireAny requires one of the values to pass a test or, with invert, none of them.
func (v *verdict) requireAny(what string, values []string, test func(string) bool, wanted string, invert bool) {
	if invert {
		wanted = "anything but " + wanted
	}
	v.require(slices.ContainsFunc(values, test) != invert, "%s is %q, and it wants %s", what, strings.Join(values, ", "), wanted)
}

// requireText is requireAny for a string matcher.
func (v *verdict) requireText(what string, m *matcherv3.StringMatcher, invert bool, values ...string) {
	if test, err := match.String(m); err != nil {
		v.suppose("%s passes %s", what, describeMatcher(m))
	} else {
		v.requireAny(what, values, test, describeMatcher(m), invert)
	}
}

func (t *tracer) matchRoute(m *routev3.RouteMatch, routes table) (v verdict) {
	if v = t.matchPath(m, routes.GetIgnorePathParametersInPathMatching()); v.miss != "" {
		return v
	}
	v.nearness = math.MaxInt
	v.require(m.GetGrpc() == nil || t.isGRPC(), "it wants the content-type of a gRPC request")
	for _, h := range m.GetHeaders() {
		t.matchHeader(&v, h)
	}
	for _, q := range m.GetQueryParameters() {
		what := "the query parameter " + q.GetName()
		value, present := t.queryParameter(q.GetName())
		_, byPresence := q.GetQueryParameterMatchSpecifier().(*routev3.QueryParameterMatcher_PresentMatch)
		if v.requirePresence(what, present, !byPresence || q.GetPresentMatch()); q.GetStringMatch() != nil {
			v.requireText(what, q.GetStringMatch(), false, value)
		}
	}
	for _, c := range m.GetCookies() {
		if value, present := t.cookie(c.GetName()); present {
			v.requireText("the cookie "+c.GetName(), c.GetStringMatch(), c.GetInvertMatch(), value)
		} else {
			v.require(c.GetInvertMatch(), "the cookie %s is missing", c.GetName())
		}
	}

	if context := m.GetTlsContext(); context.GetPresented() != nil || context.GetValidated() != nil {
		if t.tls {
			v.suppose("the client's certificate fits tls_context")
		} else {
			v.require(!context.GetPresented().GetValue() && !context.GetValidated().GetValue(), "it wants a client certificate, which takes TLS")
		}
	}
	for _, metadata := range m.GetDynamicMetadata() {
		v.suppose("the dynamic metadata of %s matches", metadata.GetFilter())
	}
	for _, state := range m.GetFilterState() {
		v.suppose("the filter state %s matches", state.GetKey())
	}
	return v
}

func (v *verdict) requirePresence(what string, present, wanted bool) {
	v.require(present || !wanted, "%s is missing", what)
	v.require(wanted || !present, "it wants %s to be absent", what)
}

func (t *tracer) matchPath(m *routev3.RouteMatch, ignoreParameters bool) (v verdict) {
	if m.GetConnectMatcher() != nil {
		v.require(t.header(":method") == http.MethodConnect, "it is for CONNECT requests")
		return v
	}
	path, _ := cutQuery(t.header(":path"))
	if ignoreParameters && m.GetPathMatchPolicy() == nil {
		path = pathParameters.ReplaceAllString(path, "")
	}
	literal, folded := m.GetPrefix()+m.GetPath()+m.GetPathSeparatedPrefix(), path // only one of them is set
	if !trueByDefault(m.GetCaseSensitive()) {
		literal, folded = strings.ToLower(literal), strings.ToLower(path)
	}
	for v.nearness < min(len(literal), len(folded)) && literal[v.nearness] == folded[v.nearness] {
		v.nearness++
	}

	var fits bool
	switch m.GetPathSpecifier().(type) {
	case *routev3.RouteMatch_Prefix:
		fits = strings.HasPrefix(folded, literal)
	case *routev3.RouteMatch_Path:
		fits = folded == literal
	case *routev3.RouteMatch_PathSeparatedPrefix:
		fits = strings.HasPrefix(folded+"/", literal+"/")
	default:
		regex := m.GetSafeRegex()
		if template := templateOf(m); template != "" {
			regex = &matcherv3.RegexMatcher{Regex: templatePattern(template)}
		}
		test, err := match.String(&matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: regex}})
		if regex == nil || err != nil {
			v.suppose("the path fits %s", describePath(m))
			fits = true
		} else {
			fits = test(path)
		}
	}
	v.require(path != "", "it wants a path, and a CONNECT request has none")
	v.require(fits, "the path does not fit %s", describePath(m))
	return v
}

func templateOf(m *routev3.RouteMatch) string {
	template, _ := config.Unpack(m.GetPathMatchPolicy().GetTypedConfig()).(*templatev3.UriTemplateMatchConfig)
	return template.GetPathTemplate()
}

func (t *tracer) matchHeader(v *verdict, h *routev3.HeaderMatcher) {
	name := headerName(h.GetName())
	what, values, invert := "the header "+name, t.headers[name], h.GetInvertMatch()
	if values == nil && h.GetTreatMissingHeaderAsEmpty() {
		values = []string{""}
	} else if len(values) > 1 {
		t.note("The values of %s are matched one by one. Older releases of Envoy join them with commas first.", name)
	}
	text, present := textMatcherOf(h), values != nil
	switch numbers := h.GetRangeMatch(); {
	case t.unknownHeaders[name]:
		v.suppose("%s, which Envoy sets, matches", what)
	case text == nil && numbers == nil:
		v.requirePresence(what, present, (h.GetHeaderMatchSpecifier() == nil || h.GetPresentMatch()) != invert)
	case !present: // even if the match is inverted
		v.require(false, "%s is missing", what)
	case text != nil:
		v.requireText(what, text, invert, values...)
	default:
		v.requireAny(what, values, func(value string) bool {
			n, err := strconv.ParseInt(value, 10, 64)
			return err == nil && numbers.GetStart() <= n && n < numbers.GetEnd()
		}, fmt.Sprintf("a number from %d to %d", numbers.GetStart(), numbers.GetEnd()-1), invert)
	}
}

// textMatcherOf returns what a header's text must meet, or nil if it is matched in another way.
//
//nolint:staticcheck // Envoy still reads the deprecated fields.
func textMatcherOf(h *routev3.HeaderMatcher) *matcherv3.StringMatcher {
	m := new(matcherv3.StringMatcher)
	switch specifier := h.GetHeaderMatchSpecifier().(type) {
	case *routev3.HeaderMatcher_ExactMatch:
		if m.MatchPattern = (&matcherv3.StringMatcher_Exact{Exact: specifier.ExactMatch}); specifier.ExactMatch == "" {
			m.MatchPattern = &matcherv3.StringMatcher_Prefix{} // Envoy takes it to mean any value
		}
	case *routev3.HeaderMatcher_PrefixMatch:
		m.MatchPattern = &matcherv3.StringMatcher_Prefix{Prefix: specifier.PrefixMatch}
	case *routev3.HeaderMatcher_SuffixMatch:
		m.MatchPattern = &matcherv3.StringMatcher_Suffix{Suffix: specifier.SuffixMatch}
	case *routev3.HeaderMatcher_ContainsMatch:
		m.MatchPattern = &matcherv3.StringMatcher_Contains{Contains: specifier.ContainsMatch}
	case *routev3.HeaderMatcher_SafeRegexMatch:
		m.MatchPattern = &matcherv3.StringMatcher_SafeRegex{SafeRegex: specifier.SafeRegexMatch}
	default:
		return h.GetStringMatch()
	}
	return m
}

// queryParameter returns the first value of a parameter, still percent-encoded.
func (r *Request) queryParameter(name string) (value string, present bool) {
	_, query := cutQuery(r.header(":path"))
	for pair := range strings.SplitSeq(strings.TrimPrefix(query, "?"), "&") {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value, true
		}
	}
	return "", false
}

func (r *Request) cookie(name string) (value string, present bool) {
	pairs := strings.Split(strings.Join(r.headers["cookie"], ";"), ";")
	i := slices.IndexFunc(pairs, func(pair string) bool { return strings.HasPrefix(strings.TrimSpace(pair), name+"=") })
	if i < 0 {
		return "", false
	}
	_, value, _ = strings.Cut(pairs[i], "=")
	if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	return value, true
}

func describePath(m *routev3.RouteMatch) string {
	switch specifier := m.GetPathSpecifier().(type) {
	case *routev3.RouteMatch_Prefix:
		return fmt.Sprintf("prefix %q", specifier.Prefix)
	case *routev3.RouteMatch_Path:
		return fmt.Sprintf("path %q", specifier.Path)
	case *routev3.RouteMatch_PathSeparatedPrefix:
		return fmt.Sprintf("path_separated_prefix %q", specifier.PathSeparatedPrefix)
	case *routev3.RouteMatch_SafeRegex:
		return fmt.Sprintf("safe_regex %#q", specifier.SafeRegex.GetRegex())
	case *routev3.RouteMatch_ConnectMatcher_:
		return "connect_matcher"
	}
	if template := templateOf(m); template != "" {
		return fmt.Sprintf("path_template %q", template)
	}
	return "path_match_policy " + m.GetPathMatchPolicy().GetName()
}

func describeMatcher(m *matcherv3.StringMatcher) (text string) {
	switch pattern := m.GetMatchPattern().(type) {
	case *matcherv3.StringMatcher_Exact:
		text = fmt.Sprintf("%q", pattern.Exact)
	case *matcherv3.StringMatcher_Prefix:
		text = fmt.Sprintf("the prefix %q", pattern.Prefix)
	case *matcherv3.StringMatcher_Suffix:
		text = fmt.Sprintf("the suffix %q", pattern.Suffix)
	case *matcherv3.StringMatcher_Contains:
		text = fmt.Sprintf("a value that contains %q", pattern.Contains)
	case *matcherv3.StringMatcher_SafeRegex:
		return fmt.Sprintf("the regex %#q", pattern.SafeRegex.GetRegex())
	default:
		return "the custom matcher " + m.GetCustom().GetName()
	}
	if m.GetIgnoreCase() {
		text += " in any case"
	}
	return text
}
