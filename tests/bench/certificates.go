package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// certificates is a directory with a certificate and a key for each role. Empty means no TLS.
type certificates string

const authorityRole, serverRole, clientRole = "authority", "server", "client"

func (c certificates) file(name string) string { return filepath.Join(string(c), name) }

// issue fills the directory. The keys are ECDSA P-256.
func (c certificates) issue() error {
	var issuer *x509.Certificate
	var issuerKey *ecdsa.PrivateKey
	for _, role := range []string{authorityRole, serverRole, clientRole} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return err
		}
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: role}, DNSNames: []string{role}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
			IsCA: role == authorityRole, BasicConstraintsValid: true,
		}
		if template.IsCA {
			issuer, issuerKey = template, key
		}
		certDER, certErr := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), issuerKey)
		keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
		if err := errors.Join(certErr, keyErr,
			os.WriteFile(c.file(role+".crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600),
			os.WriteFile(c.file(role+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600),
		); err != nil {
			return err
		}
	}
	return nil
}

// config returns the settings of a baseline server, or of the proxies.
func (c certificates) config(role string) (*tls.Config, error) {
	if c == "" {
		return nil, nil
	}
	own, err := tls.LoadX509KeyPair(c.file(role+".crt"), c.file(role+".key"))
	if err != nil {
		return nil, err
	}
	authority, err := os.ReadFile(c.file(authorityRole + ".crt"))
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(authority)
	return &tls.Config{Certificates: []tls.Certificate{own}, RootCAs: pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert}, nil
}

// flags returns the same for pilot serve.
func (c certificates) flags() []string {
	if c == "" {
		return nil
	}
	return []string{"--tls-cert", c.file(serverRole + ".crt"), "--tls-key", c.file(serverRole + ".key"), "--tls-client-ca", c.file(authorityRole + ".crt")}
}
