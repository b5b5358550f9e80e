package config

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"regexp/syntax"
	"strings"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

// check looks at a message that has just been read from the current node, for
// what Envoy refuses although no validation rule says so. A check gives an
// error only for what Envoy is sure to refuse.
func (d *decoder) check(m proto.Message) {
	switch m := m.(type) {
	case *listenerv3.Listener:
		d.checkListener(m)
	case *hcmv3.HttpConnectionManager:
		d.checkHTTPFilters(m)
	case *routev3.RouteConfiguration:
		d.checkRoutes(m)
	case *routev3.VirtualHost:
		d.checkHeaderEdits(m)
		d.checkFilterOverrides(m.GetTypedPerFilterConfig())
	case *routev3.Route:
		d.checkHeaderEdits(m)
		d.checkFilterOverrides(m.GetTypedPerFilterConfig())
	case *routev3.RouteAction:
		d.checkRouteAction(m)
	case *clusterv3.Cluster:
		d.checkCluster(m)
	case *corev3.CidrRange:
		if prefix := m.GetAddressPrefix(); prefix != "" && !isIP(prefix) {
			d.flag(Error, "address_prefix", "address_prefix must be an IP address", "the length goes in prefix_len")
		}
	case *tlsv3.TlsCertificate:
		d.checkCertificate(m)
	case *tlsv3.CommonTlsContext:
		d.checkTLS(m)
	case *corev3.SubstitutionFormatString:
		d.checkFormat(m.GetTextFormatSource().GetInlineString(), "text_format_source.inline_string")
	case *jwtv3.JwtAuthentication:
		d.checkJWTProviders(m)
	case *tlsv3.DownstreamTlsContext:
		d.checkServerTLS(m.GetCommonTlsContext())
	case *tlsv3.SdsSecretConfig:
		if d.secretsByADS && m.GetSdsConfig() == nil {
			m.SdsConfig = ADS()
		}
	case *matcherv3.RegexMatcher:
		d.checkRegex(m.GetRegex())
	case *xdsmatcherv3.RegexMatcher:
		d.checkRegex(m.GetRegex())
	case *durationpb.Duration:
		if m.GetSeconds() < 0 || m.GetNanos() < 0 {
			d.errorf("", "a duration must not be negative")
		}
	case typedStruct:
		d.checkTypedStruct(m)
	}
}

func isIP(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil
}

// checkRegex relies on Go's syntax being RE2's, which Envoy uses.
func (d *decoder) checkRegex(pattern string) {
	// Envoy's default re2.max_program_size.error_level. RE2 counts differently,
	// and a proxy may have raised it.
	const maxProgram = 100

	parsed, err := syntax.Parse(strings.ReplaceAll(pattern, `\C`, "C"), syntax.Perl) // only RE2 has \C
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		severity, hint := Error, ""
		if strings.Contains(strings.ToLower(bad.Expr), `\p`) {
			severity = Warning // the two know different Unicode classes
		}
		if bad.Code == syntax.ErrInvalidPerlOp || bad.Code == syntax.ErrInvalidNamedCapture {
			hint = "RE2 has no lookahead or lookbehind"
		}
		d.flag(severity, "regex", "invalid regular expression: "+bad.Code.String(), hint)
		return
	}
	if program, err := syntax.Compile(parsed.Simplify()); err == nil && len(program.Inst) > maxProgram {
		d.flag(Warning, "regex", "the regular expression is larger than Envoy allows by default",
			"simplify it, or raise the runtime key re2.max_program_size.error_level")
	}
}

// formatCommand matches %% and the likes of %REQ(x-id):10%.
var formatCommand = regexp.MustCompile(`%%|%[A-Z0-9_]+(?s:\(.*?\))?(?::[0-9]+)?%`)

// checkFormat checks the syntax of an access log format or a header's value.
// Which commands exist depends on the proxy's build.
func (d *decoder) checkFormat(format, path string) {
	if strings.Contains(format, "%") && strings.Contains(formatCommand.ReplaceAllString(format, ""), "%") {
		d.flag(Error, path, "a % starts no command such as %REQ(x-id)%", "for a percent sign, write %%")
	}
}

func (d *decoder) checkJWTProviders(m *jwtv3.JwtAuthentication) {
	for i, rule := range m.GetRules() {
		if name := rule.GetRequires().GetProviderName(); name != "" && m.GetProviders()[name] == nil {
			d.flag(Error, fmt.Sprintf("rules[%d].requires.provider_name", i),
				fmt.Sprintf("%q is not among the providers", name), Suggest(name, maps.Keys(m.GetProviders())))
		}
	}
}
