package check

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// Rules is the [config.Checker] that applies this package's rules.
type Rules struct{}

// Resource applies the rules for what is served on its own.
func (Rules) Resource(m proto.Message, r *discovery.Resource, place config.Place) {
	at := site{place}
	if name := r.Key().Name; strings.TrimSpace(name) != name || strings.ContainsFunc(name, unicode.IsControl) {
		at.warnf("name", "the name %q has a stray space or control character", name)
	}
	switch m := m.(type) {
	case *listenerv3.Listener:
		if r.Proxyless() {
			at.checkGRPCListener(m)
		}
	case *endpointv3.ClusterLoadAssignment:
		at.checkEndpointsAreIPs(m, "", "EDS does not resolve names; use a cluster of type STRICT_DNS")
	}
}

// Message applies the rules for one message, wherever it stands. They find what
// Envoy's code refuses although its API declares no rule against it.
func (Rules) Message(m proto.Message, place config.Place) {
	switch at := (site{place}); m := m.(type) {
	case *discoveryv3.Resource:
		at.checkTTL(m)
	case *listenerv3.Listener:
		at.checkListener(m)
	case *hcmv3.HttpConnectionManager:
		at.checkHTTPFilters(m)
	case *routev3.RouteConfiguration:
		at.checkRoutes(m)
	case *routev3.VirtualHost:
		at.checkHeaderEdits(m)
		at.checkFilterOverrides(m.GetTypedPerFilterConfig())
	case *routev3.Route:
		at.checkHeaderEdits(m)
		at.checkFilterOverrides(m.GetTypedPerFilterConfig())
	case *routev3.RouteAction:
		at.checkRouteAction(m)
	case *clusterv3.Cluster:
		at.checkCluster(m)
	case *corev3.CidrRange:
		if prefix := m.GetAddressPrefix(); prefix != "" && !isIP(prefix) {
			at.refuse("address_prefix", "address_prefix must be an IP address", "the length goes in prefix_len")
		}
	case *tlsv3.TlsCertificate:
		at.checkCertificate(m)
	case *tlsv3.CommonTlsContext:
		at.checkTLS(m)
	case *corev3.SubstitutionFormatString:
		at.checkFormat(m.GetTextFormatSource().GetInlineString(), "text_format_source.inline_string")
	case *jwtv3.JwtAuthentication:
		at.checkJWTProviders(m)
	case *tlsv3.DownstreamTlsContext:
		at.checkServerTLS(m.GetCommonTlsContext())
	case *matcherv3.RegexMatcher:
		at.checkRegex(m.GetRegex())
	case *xdsmatcherv3.RegexMatcher:
		at.checkRegex(m.GetRegex())
	case *durationpb.Duration:
		if m.GetSeconds() < 0 || m.GetNanos() < 0 {
			at.errorf("", "a duration must not be negative")
		}
	}
}

func (at site) checkTTL(wrapper *discoveryv3.Resource) {
	expiring := []discovery.Type{discovery.Cluster, discovery.Listener, discovery.Runtime}
	if t, ok := discovery.TypeOf(wrapper.GetResource().GetTypeUrl()); ok && wrapper.GetTtl() != nil && !slices.Contains(expiring, t) {
		at.warn("ttl", fmt.Sprintf("Envoy does not expire a resource of type %s safely: it keeps it, or crashes", t),
			"give a TTL only to clusters, listeners and runtime layers")
	}
}

func isIP(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil
}

// checkRegex relies on Go's syntax being RE2's, which Envoy uses.
func (at site) checkRegex(pattern string) {
	// Envoy's default re2.max_program_size.error_level. RE2 counts differently,
	// and a proxy may have raised it.
	const maxProgram = 100

	parsed, err := syntax.Parse(strings.ReplaceAll(pattern, `\C`, "C"), syntax.Perl) // only RE2 has \C
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		severity, hint := config.Error, ""
		if strings.Contains(strings.ToLower(bad.Expr), `\p`) {
			severity = config.Warning // the two know different Unicode classes
		}
		if bad.Code == syntax.ErrInvalidPerlOp || bad.Code == syntax.ErrInvalidNamedCapture {
			hint = "RE2 has no lookahead or lookbehind"
		}
		at.Report(severity, "regex", "invalid regular expression: "+bad.Code.String(), hint)
		return
	}
	if program, err := syntax.Compile(parsed.Simplify()); err == nil && len(program.Inst) > maxProgram {
		at.warn("regex", "the regular expression is larger than Envoy allows by default",
			"simplify it, or raise the runtime key re2.max_program_size.error_level")
	}
}

// formatCommand matches %% and the likes of %REQ(x-id):10%.
var formatCommand = regexp.MustCompile(`%%|%[A-Z0-9_]+(?s:\(.*?\))?(?::[0-9]+)?%`)

// checkFormat checks the syntax of an access log format or a header's value.
// Which commands exist depends on the proxy's build.
func (at site) checkFormat(format, path string) {
	if strings.Contains(format, "%") && strings.Contains(formatCommand.ReplaceAllString(format, ""), "%") {
		at.refuse(path, "a % starts no command such as %REQ(x-id)%", "for a percent sign, write %%")
	}
}

func (at site) checkJWTProviders(m *jwtv3.JwtAuthentication) {
	for i, rule := range m.GetRules() {
		if name := rule.GetRequires().GetProviderName(); name != "" && m.GetProviders()[name] == nil {
			at.refuse(fmt.Sprintf("rules[%d].requires.provider_name", i),
				fmt.Sprintf("%q is not among the providers", name), config.Suggest(name, maps.Keys(m.GetProviders())))
		}
	}
}
