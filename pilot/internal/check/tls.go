package check

import (
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"regexp"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
)

const (
	tlsServerType  = "envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext"
	tlsClientType  = "envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext"
	quicClientType = "envoy.extensions.transport_sockets.quic.v3.QuicUpstreamTransport"
	quicSocketName = "envoy.transport_sockets.quic"
	quicServerType = "envoy.extensions.transport_sockets.quic.v3.QuicDownstreamTransport"
)

func (at site) checkTransportSocket(s *corev3.TransportSocket) {
	if _, name := filterKind(typeName(s.GetTypedConfig())); name != "" {
		at.errorf("typed_config."+typeKey, "%s is a filter, not a transport socket", name)
	}
}

// notInBoringSSL matches the cipher suites that lists made for other servers often have.
var notInBoringSSL = regexp.MustCompile(`^(TLS_)?DHE[-_]|AES256-SHA(256|384)$`)

func (at site) checkTLS(c *tlsv3.CommonTlsContext) {
	for i, suite := range c.GetTlsParams().GetCipherSuites() {
		path := fmt.Sprintf("tls_params.cipher_suites[%d]", i)
		if strings.HasPrefix(suite, "TLS_AES_") || strings.HasPrefix(suite, "TLS_CHACHA20_") {
			at.errorf(path, "the cipher suites of TLS 1.3 cannot be configured")
		} else if notInBoringSSL.MatchString(suite) {
			at.warnf(path, "Envoy refuses the cipher suite %s, unless it was built with OpenSSL", suite)
		}
	}
	// A combined context may get its CA from the secret, so only a plain one is judged.
	v := c.GetValidationContext()
	if v.GetTrustedCa() != nil || v.GetCustomValidatorConfig() != nil || v.GetCaCertificateProviderInstance() != nil || v.GetSystemRootCerts() != nil {
		return
	}
	switch {
	case len(v.GetMatchTypedSubjectAltNames()) > 0:
		at.errorf("validation_context", "match_typed_subject_alt_names needs a trusted_ca")
	case len(v.GetMatchSubjectAltNames()) > 0: //nolint:staticcheck // Envoy still reads the deprecated field.
		at.errorf("validation_context", "match_subject_alt_names needs a trusted_ca")
	case v.GetCrl() != nil:
		at.errorf("validation_context", "crl needs a trusted_ca")
	case v.GetAllowExpiredCertificate():
		at.errorf("validation_context", "allow_expired_certificate needs a trusted_ca")
	}
}

func (at site) checkServerTLS(server *tlsv3.DownstreamTlsContext) {
	c := server.GetCommonTlsContext()
	written, bySDS := c.GetTlsCertificates(), c.GetTlsCertificateSdsSecretConfigs()
	//nolint:staticcheck // gRPC still reads the deprecated field.
	if c.GetTlsCertificateProviderInstance() != nil || c.GetTlsCertificateCertificateProviderInstance() != nil ||
		c.GetCustomHandshaker() != nil || c.GetCustomTlsCertificateSelector() != nil {
		return
	}
	if len(written)+len(bySDS) == 0 {
		at.errorf("common_tls_context", "a listener that terminates TLS needs a certificate")
	} else if len(written) > 0 && len(bySDS) > 0 {
		at.errorf("common_tls_context.tls_certificates", "a listener's certificates must all be in tls_certificates, or all come by SDS")
	}
	for i, cert := range written {
		path := fmt.Sprintf("common_tls_context.tls_certificates[%d]", i)
		if proto.Size(cert) == 0 {
			at.errorf(path, "a certificate needs both certificate_chain and private_key")
		} else if server.GetOcspStaplePolicy() == tlsv3.DownstreamTlsContext_MUST_STAPLE && cert.GetOcspStaple() == nil {
			at.errorf(path, "with MUST_STAPLE, a certificate needs an ocsp_staple")
		}
	}
}

func (at site) checkClientTLS(client *tlsv3.UpstreamTlsContext) {
	c := client.GetCommonTlsContext()
	if len(c.GetTlsCertificates())+len(c.GetTlsCertificateSdsSecretConfigs()) > 1 && c.GetCustomTlsCertificateSelector() == nil {
		at.refuse("common_tls_context", "a cluster can present only one certificate", "an intermediate CA goes after the leaf, in its certificate_chain")
	}
	if client.GetAutoSniSanValidation() && c.GetValidationContextType() == nil {
		at.errorf("auto_sni_san_validation", "auto_sni_san_validation needs a validation context with a trusted_ca")
	}
}

func (at site) checkValidationContext(v *tlsv3.CertificateValidationContext) {
	if ca := inline(v.GetTrustedCa()); len(ca) > 0 && !hasPEM(ca, "CERTIFICATE") && !hasPEM(ca, "CRL") && v.GetCustomValidatorConfig() == nil {
		at.refuse("trusted_ca", "trusted_ca holds no PEM certificate", "a path goes in filename")
	}
	for i, hash := range v.GetVerifyCertificateHash() {
		if sum, err := hex.DecodeString(strings.ReplaceAll(hash, ":", "")); err != nil || len(sum) != sha256.Size {
			at.errorf(fmt.Sprintf("verify_certificate_hash[%d]", i), "a certificate's hash must be a SHA-256 in hex")
		}
	}
	for i, pin := range v.GetVerifyCertificateSpki() {
		if sum, err := base64.StdEncoding.DecodeString(pin); err != nil || len(sum) != sha256.Size {
			at.errorf(fmt.Sprintf("verify_certificate_spki[%d]", i), "a key's hash must be a SHA-256 in base64")
		}
	}
}

func (at site) checkTicketKeys(keys *tlsv3.TlsSessionTicketKeys) {
	const size = 80
	for i, key := range keys.GetKeys() {
		if n := len(inline(key)); n != 0 && n != size {
			at.errorf(fmt.Sprintf("keys[%d]", i), "a session ticket key must have %d bytes", size)
		}
	}
}

// checkCertificate can judge only what is inline, since files are on the proxy's machine.
func (at site) checkCertificate(c *tlsv3.TlsCertificate) {
	at.notBoth("pkcs12", c.GetPkcs12() != nil, "a certificate_chain or private_key", c.GetCertificateChain() != nil || c.GetPrivateKey() != nil)
	if c.GetPkcs12() != nil || c.GetPrivateKeyProvider() != nil {
		return
	}
	if (c.GetCertificateChain() == nil) != (c.GetPrivateKey() == nil) {
		at.errorf("", "a certificate needs both certificate_chain and private_key")
	}
	chain, key := inline(c.GetCertificateChain()), inline(c.GetPrivateKey())
	if certs := certificates(chain); len(certs) > 0 {
		if public, ok := certs[0].PublicKey.(*rsa.PublicKey); ok && public.Size()*8 < 2048 {
			at.errorf("certificate_chain", "an RSA key must have at least 2048 bits, and this one has %d", public.N.BitLen())
		}
	}
	switch {
	case len(chain) > 0 && !hasPEM(chain, "CERTIFICATE"):
		at.errorf("certificate_chain", "certificate_chain holds no PEM certificate")
	case len(key) > 0 && !hasPEM(key, "PRIVATE KEY"):
		at.errorf("private_key", "private_key holds no PEM private key")
	case len(chain) > 0 && len(key) > 0 && c.GetPassword() == nil:
		// Go refuses some pairs that BoringSSL takes, so only a mismatch is certain.
		if _, err := tls.X509KeyPair(chain, key); err != nil && strings.Contains(err.Error(), "does not match public key") {
			at.errorf("private_key", "the private key does not match the certificate")
		} else if err != nil {
			at.warnf("private_key", "the private key could not be checked against the certificate")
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
