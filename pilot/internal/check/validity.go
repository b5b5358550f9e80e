package check

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"time"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// clockSkew is how far an issuer's clock may be ahead of ours.
const clockSkew = 5 * time.Minute

// A Validity is the time in which an inline certificate chain or CA bundle is of
// use. For a chain it is that of the leaf. A bundle is of use while any of its
// CAs is, since an old CA often stays in it after a rotation.
type Validity struct {
	Path                string // to the PEM text, in the resource
	Subject             string // of the certificate that sets NotAfter
	CA                  bool
	NotBefore, NotAfter time.Time
}

// Validities lists the inline chains and bundles of r. Files are on the proxy's
// machine, out of sight.
func Validities(r *discovery.Resource) []Validity {
	if !hasType(r, discovery.Secret, discovery.Listener, discovery.Cluster) {
		return nil
	}
	var all []Validity
	add := func(n *node, field string, certs []*x509.Certificate, isCA bool) {
		if len(certs) == 0 {
			return
		}
		v := Validity{Path: config.JoinPath(n.path(), field), CA: isCA, NotBefore: certs[0].NotBefore}
		for _, c := range certs {
			if c.NotBefore.Before(v.NotBefore) {
				v.NotBefore = c.NotBefore
			}
			if c.NotAfter.After(v.NotAfter) {
				v.Subject, v.NotAfter = subject(c), c.NotAfter
			}
		}
		all = append(all, v)
	}
	walk(decode(r), func(n *node) {
		switch m := n.message.(type) {
		case *tlsv3.TlsCertificate:
			chain := certificates(inline(m.GetCertificateChain()))
			add(n, "certificate_chain", chain[:min(1, len(chain))], false)
		case *tlsv3.CertificateValidationContext:
			if !m.GetAllowExpiredCertificate() {
				add(n, "trusted_ca", certificates(inline(m.GetTrustedCa())), true)
			}
		}
	})
	return all
}

// Expired gives an error for each chain or bundle of r that has expired, or is
// not valid yet. A [Reader] leaves this out, because it depends on the time.
func Expired(r *discovery.Resource, now time.Time) config.Problems {
	found := &findings{origin: config.OriginOf(r)}
	for _, v := range Validities(r) {
		what := "the certificate"
		if v.CA {
			what = "the CA"
		}
		if now.After(v.NotAfter) {
			found.site().refuse(v.Path, fmt.Sprintf("%s %q expired at %s", what, v.Subject, v.NotAfter.UTC().Format(time.RFC3339)), "renew it")
		} else if now.Add(clockSkew).Before(v.NotBefore) {
			found.site().errorf(v.Path, "%s %q is not valid until %s", what, v.Subject, v.NotBefore.UTC().Format(time.RFC3339))
		}
	}
	return found.problems
}

// certificates parses PEM text. It returns nil if Go cannot parse one of the
// certificates, which BoringSSL still may.
func certificates(text []byte) (certs []*x509.Certificate) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			c, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return nil
			}
			certs = append(certs, c)
		}
	}
	return certs
}

func subject(c *x509.Certificate) string {
	switch {
	case c.Subject.CommonName != "":
		return c.Subject.CommonName
	case len(c.DNSNames) > 0:
		return c.DNSNames[0]
	case len(c.URIs) > 0:
		return c.URIs[0].String()
	}
	return c.Subject.String()
}
