// Package keypair turns PEM text into SDS secrets. It fails where Envoy would, since Envoy would
// NACK every other secret in the same response too.
package keypair

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"k8s.io/client-go/util/cert"
)

// CAKey is where Secrets and ConfigMaps keep the certificates to trust.
const CAKey = "ca.crt"

// Validity is the time in which a certificate is good.
type Validity struct{ From, Until time.Time }

// Check says why a certificate is no good at the given time.
func (v Validity) Check(now time.Time) error {
	switch {
	case now.After(v.Until):
		return fmt.Errorf("it expired at %s", v.Until.UTC().Format(time.RFC3339))
	case now.Before(v.From):
		return fmt.Errorf("it is not valid until %s", v.From.UTC().Format(time.RFC3339))
	}
	return nil
}

// Certificate returns a secret to present, which has no name yet, and the validity of its leaf.
func Certificate(chain, key string) (*tlsv3.Secret, []Validity, error) {
	if chain == "" || key == "" {
		return nil, nil, errors.New("it needs both a certificate and a key")
	}
	pair, err := tls.X509KeyPair([]byte(chain), []byte(key))
	if err != nil {
		return nil, nil, err
	}
	if blocks(chain) != len(pair.Certificate) {
		return nil, nil, errors.New("a certificate in its chain is cut short or damaged")
	}
	usable := false
	switch key := pair.PrivateKey.(type) {
	case *rsa.PrivateKey:
		usable = key.N.BitLen() >= 2048
	case *ecdsa.PrivateKey:
		usable = key.Params().BitSize >= 256
	}
	if !usable {
		return nil, nil, errors.New("its key must be RSA of 2048 bits or more, or ECDSA on P-256, P-384 or P-521")
	}
	certificate := &tlsv3.TlsCertificate{CertificateChain: inline(chain), PrivateKey: inline(key)}
	return &tlsv3.Secret{Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: certificate}},
		[]Validity{{pair.Leaf.NotBefore, pair.Leaf.NotAfter}}, nil
}

// Flaw says why Envoy may still refuse a chain that [Certificate] takes. It is not certain to: it
// asks less of a client's certificate, and its parser is not Go's.
func Flaw(chain string) error {
	certificates, err := cert.ParseCertsPEM([]byte(chain))
	if err != nil {
		return fmt.Errorf("a certificate in its chain is damaged: %w", err)
	}
	leaf := certificates[0]
	tlsFeature := asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 1, 24}
	statusRequest := []byte{0x30, 3, 2, 1, 5} // SEQUENCE { INTEGER 5 }
	switch {
	case slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}):
		return nil
	case leaf.Subject.CommonName == "" && len(leaf.DNSNames)+len(leaf.IPAddresses)+len(leaf.URIs) == 0:
		return errors.New("it has neither a common name nor a subject alternative name")
	case slices.ContainsFunc(leaf.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(tlsFeature) && bytes.Equal(e.Value, statusRequest) }):
		return errors.New("it is a must-staple certificate, which Envoy refuses without an OCSP response")
	}
	return nil
}

// Authority returns a secret to verify peers by, which has no name yet, and the validity of each
// certificate in it.
func Authority(text string) (*tlsv3.Secret, []Validity, error) {
	certificates, err := cert.ParseCertsPEM([]byte(text))
	if err != nil {
		return nil, nil, err
	}
	if blocks(text) != len(certificates) {
		return nil, nil, errors.New("a certificate in it is cut short or damaged")
	}
	periods := make([]Validity, len(certificates))
	for i, c := range certificates {
		periods[i] = Validity{c.NotBefore, c.NotAfter}
	}
	// Encoding them again leaves out whatever else was pasted in, such as the CA's key.
	bundle, err := cert.EncodeCertificates(certificates...)
	context := &tlsv3.CertificateValidationContext{TrustedCa: inline(string(bundle))}
	return &tlsv3.Secret{Type: &tlsv3.Secret_ValidationContext{ValidationContext: context}}, periods, err
}

// blocks counts the certificates that the text begins. Go's parser skips those that it cannot decode.
func blocks(text string) int { return strings.Count(text, "-----BEGIN CERTIFICATE-----") }

func inline(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: []byte(text)}}
}
