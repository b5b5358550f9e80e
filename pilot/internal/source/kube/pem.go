package kube

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"k8s.io/client-go/util/cert"
)

// caKey is where Secrets and ConfigMaps keep the certificates to trust.
const caKey = "ca.crt"

// keyPair is the content of one SDS secret: a certificate chain and its key, or the certificates of
// a CA and no key. Its field names are part of the state directory's format.
type keyPair struct {
	Certificate, Key string
}

// validity is the time in which a certificate is good.
type validity struct{ from, until time.Time }

// check says why a certificate is no good at the given time.
func (v validity) check(now time.Time) error {
	switch {
	case now.After(v.until):
		return fmt.Errorf("it expired at %s", v.until.UTC().Format(time.RFC3339))
	case now.Before(v.from):
		return fmt.Errorf("it is not valid until %s", v.from.UTC().Format(time.RFC3339))
	}
	return nil
}

// certificate returns the data as a certificate to present. It fails where Envoy would, since Envoy
// would NACK every other secret in the same response too.
func (p keyPair) certificate() (*tlsv3.Secret, []validity, error) {
	if p.Certificate == "" || p.Key == "" {
		return nil, nil, errors.New("it needs both tls.crt and tls.key")
	}
	pair, err := tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
	if err != nil {
		return nil, nil, err
	}
	if p.blocks() != len(pair.Certificate) {
		return nil, nil, errors.New("a certificate in tls.crt is cut short or damaged")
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
	certificate := &tlsv3.TlsCertificate{CertificateChain: inline(p.Certificate), PrivateKey: inline(p.Key)}
	return &tlsv3.Secret{Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: certificate}},
		[]validity{{pair.Leaf.NotBefore, pair.Leaf.NotAfter}}, nil
}

// authority returns the data as a CA to verify peers by, and the validity of each certificate in it.
func (p keyPair) authority() (*tlsv3.Secret, []validity, error) {
	certificates, err := cert.ParseCertsPEM([]byte(p.Certificate))
	if err != nil {
		return nil, nil, err
	}
	if p.blocks() != len(certificates) {
		return nil, nil, errors.New("a certificate in it is cut short or damaged")
	}
	periods := make([]validity, len(certificates))
	for i, c := range certificates {
		periods[i] = validity{c.NotBefore, c.NotAfter}
	}
	// Encoding them again leaves out whatever else was pasted in, such as the CA's key.
	bundle, err := cert.EncodeCertificates(certificates...)
	context := &tlsv3.CertificateValidationContext{TrustedCa: inline(string(bundle))}
	return &tlsv3.Secret{Type: &tlsv3.Secret_ValidationContext{ValidationContext: context}}, periods, err
}

// blocks counts the certificates that the text begins. Go's parser skips those that it cannot decode.
func (p keyPair) blocks() int { return strings.Count(p.Certificate, "-----BEGIN CERTIFICATE-----") }

func inline(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: []byte(text)}}
}
