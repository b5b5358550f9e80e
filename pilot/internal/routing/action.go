package routing

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	rewritev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/path/rewrite/uri_template/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

var (
	redirectStatuses = map[routev3.RedirectAction_RedirectResponseCode]int{
		routev3.RedirectAction_MOVED_PERMANENTLY:  http.StatusMovedPermanently,
		routev3.RedirectAction_FOUND:              http.StatusFound,
		routev3.RedirectAction_SEE_OTHER:          http.StatusSeeOther,
		routev3.RedirectAction_TEMPORARY_REDIRECT: http.StatusTemporaryRedirect,
		routev3.RedirectAction_PERMANENT_REDIRECT: http.StatusPermanentRedirect,
	}
	noClusterStatuses = map[routev3.RouteAction_ClusterNotFoundResponseCode]int{
		routev3.RouteAction_SERVICE_UNAVAILABLE:   http.StatusServiceUnavailable,
		routev3.RouteAction_NOT_FOUND:             http.StatusNotFound,
		routev3.RouteAction_INTERNAL_SERVER_ERROR: http.StatusInternalServerError,
	}
)

// takeRoute carries out the action of a route that matches.
func (t *tracer) takeRoute(w way, r *route) {
	w = t.doubt(w, r.at, "route_specifiers", r.GetRouteSpecifiers()...)
	routes := r.host.table
	w, ok := t.admit(w, routes.manager, r, r.GetTypedPerFilterConfig(), r.host.GetTypedPerFilterConfig(), routes.GetTypedPerFilterConfig())
	switch action := r.GetRoute(); {
	case !ok:
	case r.GetRedirect() != nil:
		w.Location = t.location(r)
		t.answer(w, redirectStatuses[r.GetRedirect().GetResponseCode()], "the route redirects")
	case r.GetDirectResponse() != nil:
		t.answer(w, int(r.GetDirectResponse().GetStatus()), "the route has a direct response")
	case action == nil:
		t.end(w, api.Unknown, "the route leaves the request to a filter")
	case action.GetClusterSpecifierPlugin() != "" || action.GetInlineClusterSpecifierPlugin() != nil:
		plugin := cmp.Or(action.GetClusterSpecifierPlugin(), action.GetInlineClusterSpecifierPlugin().GetExtension().GetName())
		t.end(w, api.Unknown, fmt.Sprintf("the plugin %q picks the cluster", plugin))
	case action.GetWeightedClusters() != nil:
		t.splitByWeight(w, r)
	default:
		t.routeTo(w, r, &routev3.WeightedCluster_ClusterWeight{Name: action.GetCluster(), ClusterHeader: action.GetClusterHeader()})
	}
}

func (t *tracer) splitByWeight(w way, r *route) {
	weighted := r.GetRoute().GetWeightedClusters()
	clusters := weighted.GetClusters()
	weights, total := make([]uint64, len(clusters)), uint64(0)
	for i, c := range clusters {
		weights[i] = uint64(c.GetWeight().GetValue())
		if prefix := weighted.GetRuntimeKeyPrefix(); prefix != "" {
			if value := t.runtimeValue(prefix + "." + c.GetName()); value != nil {
				weights[i] = wholeNumber(value, weights[i])
			}
		}
		total += weights[i]
	}
	if total == 0 {
		t.end(w, api.Unknown, "the runtime sets every weight to 0")
		return
	}

	// A header can stand in for the random number.
	values := t.headers[headerName(weighted.GetHeaderName())]
	if number, err := strconv.ParseUint(strings.Join(values, ","), 10, 64); err == nil {
		i := 0
		for number %= total; number >= weights[i]; i++ {
			number -= weights[i]
		}
		t.routeTo(w, r, clusters[i])
		return
	}
	if weighted.GetUseHashPolicy().GetValue() {
		t.note("The route's hash_policy picks among the weighted clusters, so requests with one hash all take the same way.")
	}
	for i, w := range t.split(w, weights) {
		t.routeTo(w, r, clusters[i])
	}
}

// routeTo forwards the request to one of a route's clusters.
func (t *tracer) routeTo(w way, r *route, target *routev3.WeightedCluster_ClusterWeight) {
	action, name := r.GetRoute(), target.GetName()
	if header := headerName(target.GetClusterHeader()); header != "" {
		if name = t.header(header); t.unknownHeaders[header] {
			t.end(w, api.Unknown, "the cluster is named by the header "+header+", which Envoy sets")
			return
		} else if name == "" {
			t.answer(w, noClusterStatuses[action.GetClusterNotFoundResponseCode()], "the header "+header+" names the cluster, and is missing")
			return
		}
	}
	if t.snapshot.Get(discovery.Key{Type: discovery.Cluster, Name: name}) == nil {
		t.note("Unless the proxy's bootstrap has the cluster %q, Envoy answers %d.", name, noClusterStatuses[action.GetClusterNotFoundResponseCode()])
	}
	w.Host, w.Path = t.rewrittenHost(action, target), t.rewrittenPath(r)
	// A route's own mirrors replace those of its virtual host, and so on outwards.
	for _, mirrors := range [][]*routev3.RouteAction_RequestMirrorPolicy{
		action.GetRequestMirrorPolicies(), r.host.GetRequestMirrorPolicies(), r.host.table.GetRequestMirrorPolicies(),
	} {
		for _, mirror := range mirrors {
			if name := cmp.Or(mirror.GetCluster(), t.header(headerName(mirror.GetClusterHeader()))); name != "" {
				w.Mirrors = append(slices.Clip(w.Mirrors), name)
			}
		}
		if len(mirrors) > 0 {
			break
		}
	}
	t.forward(w, name, subsetOf(action.GetMetadataMatch(), target.GetMetadataMatch()))
}

// rewrittenHost returns the Host that the cluster gets, or "" if that cannot be told.
func (t *tracer) rewrittenHost(action *routev3.RouteAction, target *routev3.WeightedCluster_ClusterWeight) string {
	host, header := action.GetHostRewriteLiteral(), headerName(action.GetHostRewriteHeader())
	switch {
	case action.GetAutoHostRewrite().GetValue() || action.GetHostRewrite() != "" || t.unknownHeaders[header]:
		return ""
	case header != "":
		host = t.header(header)
	case action.GetHostRewritePathRegex() != nil:
		path, _ := cutQuery(t.header(":path"))
		host = substitute(action.GetHostRewritePathRegex(), path)
	}
	if host = cmp.Or(host, target.GetHostRewriteLiteral(), t.header(":authority")); withoutPort(host) == host {
		return host + t.connectPort
	}
	return host
}

// rewrittenPath returns the path that the cluster gets, or "" if that cannot be told.
func (t *tracer) rewrittenPath(r *route) string {
	action := r.GetRoute()
	if action.GetPathRewrite() != "" {
		return ""
	}
	if action.GetPathRewritePolicy() == nil {
		return t.rewrite(r.GetMatch(), action.GetPrefixRewrite(), action.GetRegexRewrite())
	}
	rewrite, _ := config.Unpack(action.GetPathRewritePolicy().GetTypedConfig()).(*rewritev3.UriTemplateRewriteConfig)
	pattern, err := regexp.Compile("^" + templatePattern(templateOf(r.GetMatch())) + "$")
	if rewrite == nil || err != nil {
		return ""
	}
	path, query := cutQuery(t.header(":path"))
	return pattern.ReplaceAllString(path, strings.NewReplacer("$", "$$", "{", "${").Replace(rewrite.GetPathTemplateRewrite())) + query
}

// rewrite returns the request's path after a prefix_rewrite or a regex_rewrite, if there is one.
func (t *tracer) rewrite(m *routev3.RouteMatch, prefix string, regex *matcherv3.RegexMatchAndSubstitute) string {
	path, query := cutQuery(t.header(":path"))
	switch {
	case regex != nil:
		path = cmp.Or(substitute(regex, path), path)
	case prefix == "":
	case m.GetSafeRegex() != nil || m.GetConnectMatcher() != nil:
		path = prefix // the whole path counts as matched
	default:
		path = prefix + path[min(len(path), len(m.GetPrefix()+m.GetPath()+m.GetPathSeparatedPrefix())):]
	}
	return path + query
}

var substitutionEscape = regexp.MustCompile(`\\[0-9\\]|\$`)

// substitute replaces every match in text. RE2 writes a group as \1, and Go as ${1}.
func substitute(s *matcherv3.RegexMatchAndSubstitute, text string) string {
	pattern, err := regexp.Compile(s.GetPattern().GetRegex())
	if err != nil {
		return text // the checks hold a config with such a pattern
	}
	return pattern.ReplaceAllString(text, substitutionEscape.ReplaceAllStringFunc(s.GetSubstitution(), func(escape string) string {
		switch escape {
		case "$":
			return "$$"
		case `\\`:
			return `\`
		}
		return "${" + escape[1:] + "}"
	}))
}

// location returns the URL that a route redirects to, or "" if that cannot be told.
func (t *tracer) location(r *route) string {
	redirect := r.GetRedirect()
	if redirect.GetPathRewrite() != "" || t.header(":path") == "" {
		return ""
	}
	scheme, host, port := cmp.Or(redirect.GetSchemeRedirect(), t.header(":scheme")), t.header(":authority"), ""
	if redirect.GetHttpsRedirect() {
		scheme = "https"
	}
	if redirect.GetPortRedirect() != 0 {
		host, port = withoutPort(host), fmt.Sprint(":", redirect.GetPortRedirect())
	} else if was := t.header("x-forwarded-proto"); was != scheme { // a default port does not outlast its scheme
		host = strings.TrimSuffix(host, map[string]string{"http": ":80", "https": ":443"}[was])
	}

	path, query := cutQuery(t.rewrite(r.GetMatch(), redirect.GetPrefixRewrite(), redirect.GetRegexRewrite()))
	if redirect.GetStripQuery() {
		query = ""
	}
	if redirect.GetPathRedirect() != "" {
		var own string
		path, own = cutQuery(redirect.GetPathRedirect())
		query = cmp.Or(own, query)
	}
	return scheme + "://" + cmp.Or(redirect.GetHostRedirect(), host) + port + "/" + strings.TrimPrefix(path, "/") + query
}
