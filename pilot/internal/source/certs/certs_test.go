package certs_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/certs"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// A directory is a --secret-dir as the kit drives it.
type directory struct {
	t    *testing.T
	path string
	ca   *harness.CA
}

func (d directory) Source() source.Source {
	s, err := certs.New([]string{d.path}, nil)
	must(d.t, err)
	return s
}

func (d directory) Put(name string, valid bool) {
	cert := d.ca.Issue(name)
	if !valid {
		cert.KeyPEM = d.ca.KeyPEM
	}
	write(d.t, d.path, map[string]string{name + "/tls.key": cert.KeyPEM, name + "/tls.crt": cert.CertPEM})
}

func (d directory) Delete(name string) { must(d.t, os.RemoveAll(filepath.Join(d.path, name))) }

func (d directory) Disconnect() func() {
	must(d.t, os.Rename(d.path, d.path+".away"))
	return func() { must(d.t, os.Rename(d.path+".away", d.path)) }
}

func TestTheContract(t *testing.T) {
	t.Parallel()
	sourcetest.Run(t, func(t *testing.T) sourcetest.System {
		t.Parallel()
		return directory{t, filepath.Join(t.TempDir(), "certs"), harness.NewCA(t)}
	})
}

func write(t *testing.T, dir string, files map[string]string) string {
	for name, content := range files {
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			must(t, os.Symlink(target, filepath.Join(dir, name)))
		} else {
			harness.WriteFile(t, filepath.Join(dir, name), content)
		}
	}
	return dir
}

func scan(t *testing.T, dir string) (secrets []*tlsv3.Secret, problems []string) {
	docs, err := certs.Scan(dir)
	must(t, err)
	for _, doc := range docs {
		if doc.Err != nil {
			problems = append(problems, doc.Err.Error())
		} else {
			secrets = append(secrets, doc.Messages[0].Resource.(*tlsv3.Secret))
		}
	}
	return secrets, problems
}

func TestLayouts(t *testing.T) {
	ca := harness.NewCA(t)
	leaf := ca.Issue("shop.test")
	chain, key := leaf.CertPEM+ca.CertPEM, leaf.KeyPEM
	for layout, c := range map[string]struct {
		files map[string]string
		want  string
	}{
		"certbot": {map[string]string{
			"../archive/fullchain2.pem": chain, "../archive/privkey2.pem": key, "README": "text",
			"shop.test/fullchain.pem": "-> ../../archive/fullchain2.pem", "shop.test/privkey.pem": "-> ../../archive/privkey2.pem",
			"shop.test/cert.pem": leaf.CertPEM, "shop.test/chain.pem": ca.CertPEM,
		}, "[shop.test]"},
		"a volume of cert-manager": {map[string]string{
			"..2026/tls.crt": chain, "..2026/tls.key": key, "..2026/ca.crt": ca.CertPEM, "..data": "-> ..2026",
			"tls.crt": "-> ..data/tls.crt", "tls.key": "-> ..data/tls.key", "ca.crt": "-> ..data/ca.crt",
		}, "[CA ca.crt live]"},
		"Vault Agent": {map[string]string{
			"eu/web/cert.pem": chain, "eu/web/key.pem": key, "eu/web/ca.pem": ca.CertPEM, "api.pem": key + chain,
		}, "[CA eu/web/ca.pem api eu/web]"},
		"side by side": {map[string]string{
			"a.test.crt": chain, "a.test.key": key, "b.pem": chain, "b-key.pem": key, "partners.crt": ca.CertPEM,
			"a.test.csr": "text", "dhparam.pem": "-----BEGIN DH PARAMETERS-----\n", "loop": "-> .",
		}, "[CA partners.crt a.test b]"},
		"named like something else": {map[string]string{
			"example.ca.crt": chain, "example.ca.key": key, "shop.example.ca.pem": chain + key,
			"a/cert.pem": chain, "a/cert-key.pem": key, "b/cert.pem": chain + key,
		}, "[a/cert b/cert example.ca shop.example.ca]"},
		"a CA's key is left alone": {map[string]string{
			"ca.crt": ca.CertPEM, "ca.key": ca.KeyPEM, "agent-ca.pem": ca.CertPEM, "agent-ca-key.pem": ca.KeyPEM, "root_CA.pem": ca.CertPEM + ca.KeyPEM,
		}, "[CA agent-ca.pem CA ca.crt CA root_CA.pem]"},
	} {
		secrets, problems := scan(t, write(t, filepath.Join(t.TempDir(), "live"), c.files))
		var names []string
		for _, s := range secrets {
			pair, trusted := s.GetTlsCertificate(), s.GetValidationContext().GetTrustedCa()
			if pair == nil && string(trusted.GetInlineBytes()) == ca.CertPEM {
				names = append(names, "CA "+s.GetName())
			} else if string(pair.GetCertificateChain().GetInlineBytes()) == chain && string(pair.GetPrivateKey().GetInlineBytes()) == key {
				names = append(names, s.GetName())
			} else {
				t.Errorf("%s: %s has the wrong content", layout, s.GetName())
			}
		}
		if slices.Sort(names); fmt.Sprint(names) != c.want || problems != nil {
			t.Errorf("%s: got %v and %q, want %s", layout, names, problems, c.want)
		}
	}
}

func TestFilesAsTheyAreSaved(t *testing.T) {
	leaf := harness.NewCA(t).Issue("shop.test")
	read := func(save func(string) string) *tlsv3.Secret {
		secrets, problems := scan(t, write(t, t.TempDir(), map[string]string{"a.crt": save(leaf.CertPEM), "a.key": save(leaf.KeyPEM)}))
		if len(secrets) != 1 {
			t.Fatalf("%q: %q", save("-\n"), problems)
		}
		return secrets[0]
	}
	clean := read(func(text string) string { return text })
	for way, save := range map[string]func(string) string{
		"CRLF":                func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"a byte order mark":   func(text string) string { return "\ufeff" + text },
		"no last line ending": strings.TrimSpace,
		"openssl's remarks":   func(text string) string { return "Bag Attributes\n    friendlyName: shop\n" + text + "\n\n" },
		"UTF-16": func(text string) string {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return text
		},
	} {
		if !proto.Equal(read(save), clean) {
			t.Errorf("with %s, the secret differs", way)
		}
	}
}

func TestWhatIsWrongIsNamed(t *testing.T) {
	ca := harness.NewCA(t)
	leaf := ca.Issue("shop.test")
	selfSigned := func(template x509.Certificate) map[string]string {
		der, err := x509.CreateCertificate(rand.Reader, &template, &template, leaf.TLS.Leaf.PublicKey, leaf.TLS.PrivateKey)
		must(t, err)
		return map[string]string{"a.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})), "a.key": leaf.KeyPEM}
	}
	mustStaple := pkix.Extension{Id: asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 1, 24}, Value: []byte{0x30, 3, 2, 1, 5}}
	for want, files := range map[string]map[string]string{
		"neither a common name":                selfSigned(x509.Certificate{Subject: pkix.Name{Organization: []string{"shop"}}}),
		"must-staple":                          selfSigned(x509.Certificate{DNSNames: []string{"shop.test"}, ExtraExtensions: []pkix.Extension{mustStaple}}),
		"in its chain is damaged":              {"a.crt": leaf.CertPEM + "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "a.key": leaf.KeyPEM},
		"does not match":                       {"tls.crt": leaf.CertPEM, "tls.key": ca.KeyPEM},
		"its key is missing":                   {"fullchain.pem": leaf.CertPEM},
		"cut short":                            {"a.crt": leaf.CertPEM + ca.CertPEM[:200], "a.key": leaf.KeyPEM},
		"a.key holds no whole PEM private key": {"a.crt": leaf.CertPEM, "a.key": leaf.KeyPEM[:100]},
		"the key in a.key is encrypted":        {"a.crt": leaf.CertPEM, "a.key": strings.ReplaceAll(leaf.KeyPEM, "PRIVATE", "ENCRYPTED PRIVATE")},
		"holds no PEM certificate":             {"ca.crt": string(ca.TLS.Leaf.Raw)},
		"no such file":                         {"a.pem": "-> gone.pem"},
		"the limit is":                         {"a.pem": strings.Repeat(ca.CertPEM, 2000)},
	} {
		if secrets, problems := scan(t, write(t, t.TempDir(), files)); secrets != nil || len(problems) != 1 || !strings.Contains(problems[0], want) {
			t.Errorf("got %d secrets and %q, want %q", len(secrets), problems, want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
