package translate

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

const corsFilter = "envoy.filters.http.cors"

var errIncompatible = errors.New("RequestRedirect and URLRewrite do not go together")

func (b *builder) applyFilters(a *action, forward *routev3.RouteAction, field string, filters []gatewayv1.HTTPRouteFilter) (first error) {
	r, rewrites := a.route, false
	for i, f := range filters {
		at := fmt.Sprintf("%s.filters[%d]", field, i)
		var err error
		switch {
		case f.Type == gatewayv1.HTTPRouteFilterRequestHeaderModifier && f.RequestHeaderModifier != nil:
			r.RequestHeadersToAdd, r.RequestHeadersToRemove = headerChanges(f.RequestHeaderModifier)
		case f.Type == gatewayv1.HTTPRouteFilterResponseHeaderModifier && f.ResponseHeaderModifier != nil:
			r.ResponseHeadersToAdd, r.ResponseHeadersToRemove = headerChanges(f.ResponseHeaderModifier)
		case f.Type == gatewayv1.HTTPRouteFilterRequestRedirect && f.RequestRedirect != nil:
			err = a.redirect(f.RequestRedirect, b.at)
		case f.Type == gatewayv1.HTTPRouteFilterURLRewrite && f.URLRewrite != nil:
			rewrites, err = true, a.rewrite(forward, f.URLRewrite)
		case f.Type == gatewayv1.HTTPRouteFilterRequestMirror && f.RequestMirror != nil:
			b.mirror(forward, at, f.RequestMirror)
		case f.Type == gatewayv1.HTTPRouteFilterCORS && f.CORS != nil:
			r.TypedPerFilterConfig = map[string]*anypb.Any{corsFilter: pack(corsPolicy(f.CORS))}
		default:
			err = b.unknownFilter(at, f)
		}
		first = cmp.Or(first, err)
	}
	if rewrites && r.GetRedirect() != nil {
		return errIncompatible
	}
	return first
}

func (b *builder) applyBackendFilters(c *routev3.WeightedCluster_ClusterWeight, field string, filters []gatewayv1.HTTPRouteFilter) error {
	for i, f := range filters {
		switch {
		case f.Type == gatewayv1.HTTPRouteFilterRequestHeaderModifier && f.RequestHeaderModifier != nil:
			c.RequestHeadersToAdd, c.RequestHeadersToRemove = headerChanges(f.RequestHeaderModifier)
		case f.Type == gatewayv1.HTTPRouteFilterResponseHeaderModifier && f.ResponseHeaderModifier != nil:
			c.ResponseHeadersToAdd, c.ResponseHeadersToRemove = headerChanges(f.ResponseHeaderModifier)
		case f.Type == gatewayv1.HTTPRouteFilterURLRewrite && f.URLRewrite != nil && f.URLRewrite.Path == nil:
			c.HostRewriteSpecifier = &routev3.WeightedCluster_ClusterWeight_HostRewriteLiteral{HostRewriteLiteral: or(f.URLRewrite.Hostname, "")}
		case f.Type == gatewayv1.HTTPRouteFilterExtensionRef:
			return b.unknownFilter(fmt.Sprintf("%s.filters[%d]", field, i), f)
		default:
			return fmt.Errorf("the filters of a backend can only change headers and the hostname, and this %s does not", f.Type)
		}
	}
	return nil
}

func (b *builder) unknownFilter(field string, f gatewayv1.HTTPRouteFilter) error {
	if ref := f.ExtensionRef; ref != nil {
		b.unresolved = append(b.unresolved, Faultf(gatewayv1.RouteReasonInvalidKind,
			"%s: there is no filter of the kind %s", field, qualified(string(ref.Group), string(ref.Kind))))
		return errUnresolved
	}
	return fmt.Errorf("the filter %q is not supported, or lacks its settings", f.Type)
}

func headerChanges(f *gatewayv1.HTTPHeaderFilter) (add []*corev3.HeaderValueOption, remove []string) {
	change := func(headers []gatewayv1.HTTPHeader, how corev3.HeaderValueOption_HeaderAppendAction) {
		for _, h := range headers {
			// Envoy would run what stands between percent signs, such as %ENVIRONMENT(NAME)%.
			header := &corev3.HeaderValue{Key: string(h.Name), Value: strings.ReplaceAll(h.Value, "%", "%%")}
			add = append(add, &corev3.HeaderValueOption{Header: header, AppendAction: how})
		}
	}
	change(f.Set, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)
	change(f.Add, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD)
	return add, f.Remove
}

var (
	redirectCodes = map[int]routev3.RedirectAction_RedirectResponseCode{
		http.StatusMovedPermanently:  routev3.RedirectAction_MOVED_PERMANENTLY,
		http.StatusFound:             routev3.RedirectAction_FOUND,
		http.StatusSeeOther:          routev3.RedirectAction_SEE_OTHER,
		http.StatusTemporaryRedirect: routev3.RedirectAction_TEMPORARY_REDIRECT,
		http.StatusPermanentRedirect: routev3.RedirectAction_PERMANENT_REDIRECT,
	}
	defaultPorts = map[string]int32{"http": 80, "https": 443}
)

func (a *action) redirect(f *gatewayv1.HTTPRequestRedirectFilter, at *section) error {
	status := ptr.Deref(f.StatusCode, http.StatusFound)
	code, known := redirectCodes[status]
	if !known {
		return fmt.Errorf("a redirect cannot have the status %d", status)
	}
	to := &routev3.RedirectAction{ResponseCode: code, HostRedirect: or(f.Hostname, "")}
	a.route.Action = &routev3.Route_Redirect{Redirect: to}

	own := strings.ToLower(string(at.protocol))
	scheme, port := own, at.Port
	if f.Scheme != nil {
		if scheme, port = *f.Scheme, defaultPorts[*f.Scheme]; port == 0 {
			return fmt.Errorf("a redirect cannot have the scheme %q", scheme)
		}
		to.SchemeRewriteSpecifier = &routev3.RedirectAction_SchemeRedirect{SchemeRedirect: scheme}
	}
	// A default port is left out of the location, unless Envoy would then keep that of the request.
	if port = ptr.Deref(f.Port, port); port != defaultPorts[scheme] || f.Hostname == nil && at.Port != defaultPorts[own] {
		to.PortRedirect = uint32(port)
	}
	return a.changePath(f.Path, func(path string) { to.PathRewriteSpecifier = &routev3.RedirectAction_PathRedirect{PathRedirect: path} })
}

func (a *action) rewrite(forward *routev3.RouteAction, f *gatewayv1.HTTPURLRewriteFilter) error {
	if f.Hostname != nil {
		forward.HostRewriteSpecifier = &routev3.RouteAction_HostRewriteLiteral{HostRewriteLiteral: string(*f.Hostname)}
	}
	return a.changePath(f.Path, func(path string) {
		forward.RegexRewrite = &matcherv3.RegexMatchAndSubstitute{
			Pattern: &matcherv3.RegexMatcher{Regex: "^.*$"}, Substitution: strings.ReplaceAll(path, `\`, `\\`),
		}
	})
}

func (a *action) changePath(change *gatewayv1.HTTPPathModifier, replace func(path string)) error {
	rooted := func(path *string) string { return "/" + strings.TrimPrefix(*path, "/") }
	switch {
	case change == nil:
	case change.Type == gatewayv1.FullPathHTTPPathModifier && change.ReplaceFullPath != nil:
		replace(rooted(change.ReplaceFullPath))
	case change.Type == gatewayv1.PrefixMatchHTTPPathModifier && change.ReplacePrefixMatch != nil:
		a.prefix = new(rooted(change.ReplacePrefixMatch))
	default:
		return fmt.Errorf("the path modifier %q is not supported, or lacks its value", change.Type)
	}
	return nil
}

// replacePrefix returns routes that replace the prefix which r matches, by whole path elements.
func replacePrefix(r *routev3.Route, replacement string) []*routev3.Route {
	rewriting := func(r *routev3.Route, to string) *routev3.Route {
		if redirect := r.GetRedirect(); redirect != nil {
			redirect.PathRewriteSpecifier = &routev3.RedirectAction_PrefixRewrite{PrefixRewrite: to}
		} else {
			r.GetRoute().PrefixRewrite = to
		}
		return r
	}
	prefix, replacement := r.GetMatch().GetPathSeparatedPrefix(), strings.TrimRight(replacement, "/")
	switch {
	case prefix == "":
		return []*routev3.Route{rewriting(r, replacement+"/")}
	case replacement != "":
		return []*routev3.Route{rewriting(r, replacement)}
	}
	// To strip /a, the path /a must gain a slash and /a/b must not.
	itself, below := proto.CloneOf(r), proto.CloneOf(r)
	itself.Match.PathSpecifier, below.Match.PathSpecifier = &routev3.RouteMatch_Path{Path: prefix}, &routev3.RouteMatch_Prefix{Prefix: prefix + "/"}
	return []*routev3.Route{rewriting(itself, "/"), rewriting(below, "/")}
}

// mirror leaves out a backend that does not resolve, and the rule goes on without it.
func (b *builder) mirror(forward *routev3.RouteAction, field string, f *gatewayv1.HTTPRequestMirrorFilter) {
	policy := &routev3.RouteAction_RequestMirrorPolicy{Cluster: b.useBackend(field, f.BackendRef), DisableShadowHostSuffixAppend: true}
	if f.Percent != nil {
		policy.RuntimeFraction = fraction(int64(*f.Percent), 100)
	} else if f.Fraction != nil {
		policy.RuntimeFraction = fraction(int64(f.Fraction.Numerator), int64(max(ptr.Deref(f.Fraction.Denominator, 100), 1)))
	}
	if policy.GetCluster() != "" {
		forward.RequestMirrorPolicies = append(forward.RequestMirrorPolicies, policy)
	}
}

func corsPolicy(f *gatewayv1.HTTPCORSFilter) *corsv3.CorsPolicy {
	const defaultMaxAge = 5
	policy := &corsv3.CorsPolicy{
		AllowMethods: commaList(f.AllowMethods), AllowHeaders: commaList(f.AllowHeaders), ExposeHeaders: commaList(f.ExposeHeaders),
		MaxAge:                       strconv.Itoa(int(cmp.Or(f.MaxAge, defaultMaxAge))),
		AllowCredentials:             wrapperspb.Bool(ptr.Deref(f.AllowCredentials, false)),
		ForwardNotMatchingPreflights: wrapperspb.Bool(false),
	}
	for _, allowed := range f.AllowOrigins {
		scheme, _, _ := strings.Cut(string(allowed), ":")
		origin := strings.TrimSuffix(string(allowed), fmt.Sprint(":", defaultPorts[scheme])) // as browsers send it
		matcher := exactly(origin)                                                           // to Envoy, a lone * is any origin
		if origin != "*" && strings.Contains(origin, "*") {
			matcher = byRegex(strings.ReplaceAll(regexp.QuoteMeta(origin), `\*`, `[-.\w]+`))
		}
		policy.AllowOriginStringMatch = append(policy.AllowOriginStringMatch, matcher)
	}
	return policy
}

func commaList[T ~string](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		if texts[i] = string(item); item == "*" {
			return "*"
		}
	}
	return strings.Join(texts, ", ")
}
