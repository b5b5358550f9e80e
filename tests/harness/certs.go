package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A Cert is a certificate and its key, in memory and in files.
type Cert struct {
	TLS               tls.Certificate
	CertPEM, KeyPEM   string
	CertFile, KeyFile string
}

// A CA is a certificate authority made for one test.
type CA struct {
	Cert

	t testing.TB
}

// NewCA makes a certificate authority.
func NewCA(t testing.TB) *CA {
	t.Helper()
	return &CA{t: t, Cert: sign(t, nil, &x509.Certificate{
		Subject:               pkix.Name{CommonName: "test CA " + rand.Text()},
		NotAfter:              time.Now().Add(24 * time.Hour),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	})}
}

// Issue makes a certificate for a client or a server. Each name is an IP
// address, a URI such as a SPIFFE id, or a DNS name.
func (ca *CA) Issue(names ...string) Cert {
	ca.t.Helper()
	return ca.IssueUntil(time.Now().Add(24*time.Hour), names...)
}

// IssueUntil is [CA.Issue] with a given expiry, which may have passed.
func (ca *CA) IssueUntil(expiry time.Time, names ...string) Cert {
	ca.t.Helper()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "test certificate"},
		NotAfter:    expiry,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range names {
		switch ip := net.ParseIP(name); {
		case ip != nil:
			template.IPAddresses = append(template.IPAddresses, ip)
		case strings.Contains(name, "://"):
			uri, err := url.Parse(name)
			must(ca.t, err)
			template.URIs = append(template.URIs, uri)
		default:
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return sign(ca.t, &ca.TLS, template)
}

// ClientConfig returns TLS settings that trust this authority, and present the
// given certificates.
func (ca *CA) ClientConfig(certs ...Cert) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AddCert(ca.TLS.Leaf)
	for _, cert := range certs {
		config.Certificates = append(config.Certificates, cert.TLS)
	}
	return config
}

// sign completes a template. With no issuer, the certificate signs itself.
func sign(t testing.TB, issuer *tls.Certificate, template *x509.Certificate) Cert {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-48 * time.Hour)
	certDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)

	dir := t.TempDir()
	cert := Cert{
		CertPEM:  string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		KeyPEM:   string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
		CertFile: filepath.Join(dir, "tls.crt"),
		KeyFile:  filepath.Join(dir, "tls.key"),
	}
	WriteFile(t, cert.CertFile, cert.CertPEM)
	WriteFile(t, cert.KeyFile, cert.KeyPEM)
	cert.TLS, err = tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
	must(t, err)
	return cert
}
