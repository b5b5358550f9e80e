package config

import (
	"crypto/tls"
	"encoding/pem"
	"errors"
	"net/netip"
	"regexp/syntax"
	"strings"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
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
	case *routev3.Route:
		d.checkHeaderEdits(m)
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

func (d *decoder) checkServerTLS(c *tlsv3.CommonTlsContext) {
	sources := len(c.GetTlsCertificates()) + len(c.GetTlsCertificateSdsSecretConfigs())
	//nolint:staticcheck // gRPC still reads the deprecated field.
	if sources == 0 && c.GetTlsCertificateProviderInstance() == nil && c.GetTlsCertificateCertificateProviderInstance() == nil &&
		c.GetCustomHandshaker() == nil && c.GetCustomTlsCertificateSelector() == nil {
		d.errorf("common_tls_context", "a listener that terminates TLS needs a certificate")
	}
}

// checkCertificate can judge only what is inline: files are the proxy's own.
func (d *decoder) checkCertificate(c *tlsv3.TlsCertificate) {
	if c.GetPkcs12() != nil || c.GetPrivateKeyProvider() != nil {
		return
	}
	if (c.GetCertificateChain() == nil) != (c.GetPrivateKey() == nil) {
		d.errorf("", "a certificate needs both certificate_chain and private_key")
	}
	chain, key := inline(c.GetCertificateChain()), inline(c.GetPrivateKey())
	switch {
	case len(chain) > 0 && !hasPEM(chain, "CERTIFICATE"):
		d.errorf("certificate_chain", "certificate_chain holds no PEM certificate")
	case len(key) > 0 && !hasPEM(key, "PRIVATE KEY"):
		d.errorf("private_key", "private_key holds no PEM private key")
	case len(chain) > 0 && len(key) > 0 && c.GetPassword() == nil:
		// Go refuses some pairs that BoringSSL takes, so only a mismatch is certain.
		if _, err := tls.X509KeyPair(chain, key); err != nil && strings.Contains(err.Error(), "does not match public key") {
			d.errorf("private_key", "the private key does not match the certificate")
		} else if err != nil {
			d.warnf("private_key", "the private key could not be checked against the certificate")
		}
	}
}

func inline(source *corev3.DataSource) []byte {
	if text := source.GetInlineString(); text != "" {
		return []byte(text)
	}
	return source.GetInlineBytes()
}

func hasPEM(data []byte, kind string) bool {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, kind) {
			return true
		}
	}
	return false
}
