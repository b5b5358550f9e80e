package check

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
)

func (at site) checkTLS(c *tlsv3.CommonTlsContext) {
	for i, suite := range c.GetTlsParams().GetCipherSuites() {
		if strings.HasPrefix(suite, "TLS_AES_") || strings.HasPrefix(suite, "TLS_CHACHA20_") {
			at.errorf(fmt.Sprintf("tls_params.cipher_suites[%d]", i), "the cipher suites of TLS 1.3 cannot be configured")
		}
	}
	v := c.GetValidationContext()
	trusts := v.GetTrustedCa() != nil || v.GetCustomValidatorConfig() != nil || v.GetCaCertificateProviderInstance() != nil || v.GetSystemRootCerts() != nil
	if len(v.GetMatchTypedSubjectAltNames()) > 0 && !trusts {
		at.errorf("validation_context", "match_typed_subject_alt_names needs a trusted_ca")
	}
}

func (at site) checkServerTLS(c *tlsv3.CommonTlsContext) {
	sources := len(c.GetTlsCertificates()) + len(c.GetTlsCertificateSdsSecretConfigs())
	//nolint:staticcheck // gRPC still reads the deprecated field.
	if sources == 0 && c.GetTlsCertificateProviderInstance() == nil && c.GetTlsCertificateCertificateProviderInstance() == nil &&
		c.GetCustomHandshaker() == nil && c.GetCustomTlsCertificateSelector() == nil {
		at.errorf("common_tls_context", "a listener that terminates TLS needs a certificate")
	}
}

// checkCertificate can judge only what is inline: files are the proxy's own.
func (at site) checkCertificate(c *tlsv3.TlsCertificate) {
	if c.GetPkcs12() != nil || c.GetPrivateKeyProvider() != nil {
		return
	}
	if (c.GetCertificateChain() == nil) != (c.GetPrivateKey() == nil) {
		at.errorf("", "a certificate needs both certificate_chain and private_key")
	}
	chain, key := inline(c.GetCertificateChain()), inline(c.GetPrivateKey())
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
