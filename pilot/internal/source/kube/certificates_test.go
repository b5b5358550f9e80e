package kube

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

func day(n int) time.Time { return time.Date(2030, 1, n, 0, 0, 0, 0, time.UTC) }

// selfSigned returns a certificate that is valid from one day to another.
func selfSigned(t *testing.T, from, until int) keyPair {
	return selfSignedFor(t, from, until, "a.test")
}

func selfSignedFor(t *testing.T, from, until int, names ...string) keyPair {
	t.Helper()
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{NotBefore: day(from), NotAfter: day(until), DNSNames: names}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	der, _ := x509.MarshalPKCS8PrivateKey(key)
	return keyPair{
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	}
}

func TestAVersionOutOfItsPeriodNeverReplacesAValidOne(t *testing.T) {
	for _, kind := range []sdsKind{secretKeyPair, secretCA, configMapCA} {
		c := newCertificates()
		step := func(offered keyPair, today int, want keyPair, warning string) {
			t.Helper()
			c.apply(client.Changes[offer]{Items: map[string]*offer{"ns/a": {kind: offered}}}, kind)
			c.promote(day(today))
			warnings := strings.Join(slices.Collect(maps.Values(c.problems(day(today)))), "\n")
			if *c.contents(kind)["ns/a"] != want || !strings.Contains(warnings, warning) || (warning == "") != (warnings == "") {
				t.Errorf("%s on day %d: the right version is served: %t; the warning is %q, want %q",
					kind.name, today, *c.contents(kind)["ns/a"] == want, warnings, warning)
			}
		}
		expired, valid, early := selfSigned(t, 1, 2), selfSigned(t, 1, 20), selfSigned(t, 10, 30)
		step(expired, 5, expired, "for want of a better version: it expired at 2030-01-02")
		step(valid, 5, valid, "")
		step(expired, 5, valid, "last good version: it expired")
		step(keyPair{}, 5, valid, "last good version")
		step(early, 5, valid, "it is not valid until 2030-01-10")
		step(early, 11, early, "")
		if nameless := selfSignedFor(t, 1, 40); kind == secretKeyPair {
			step(nameless, 11, early, "last good version: it has neither a common name")
			step(nameless, 31, nameless, "for want of a better version: it has neither a common name")
		}
	}
}

func TestWhatASecretGives(t *testing.T) {
	pair, expired := selfSigned(t, 1, 20), selfSigned(t, 1, 2)
	for name, test := range map[string]struct {
		certificate, key, ca string
		want                 []string
		warning              string
	}{
		"a key pair":              {pair.Certificate, pair.Key, "", []string{"ns/a"}, ""},
		"both":                    {pair.Certificate, pair.Key, pair.Certificate, []string{"ns/a", "ns/a/ca.crt"}, ""},
		"a CA with its key":       {"", "", pair.Key + pair.Certificate, []string{"ns/a/ca.crt"}, ""},
		"a CA saved on Windows":   {"", "", "# root\r\n" + strings.ReplaceAll(pair.Certificate, "\n", "\r\n"), []string{"ns/a/ca.crt"}, ""},
		"one CA of two is over":   {"", "", pair.Certificate + expired.Certificate, []string{"ns/a/ca.crt"}, ""},
		"a CA that is cut short":  {pair.Certificate, pair.Key, pair.Certificate + pair.Certificate[:90], []string{"ns/a"}, "ca.crt of Secret ns/a is not served"},
		"a CA that is no PEM":     {"", "", "text", nil, "ca.crt of Secret ns/a is not served"},
		"a certificate, no key":   {pair.Certificate, "", pair.Certificate, []string{"ns/a/ca.crt"}, "needs both"},
		"none of the usual names": {"", "", "", nil, "needs both"},
	} {
		c := newCertificates()
		secret := &corev1.Secret{Data: map[string][]byte{"tls.crt": []byte(test.certificate), "tls.key": []byte(test.key), "ca.crt": []byte(test.ca)}}
		c.apply(client.Everything(map[string]*offer{"ns/a": stripSecret(secret)}), secretKeyPair, secretCA)
		c.promote(day(5))
		set, _ := c.take()
		var names []string
		for _, g := range set {
			names = append(names, g.Resource.Key().Name)
			message, _ := g.Resource.Message()
			if strings.Contains(fmt.Sprint(message.(*tlsv3.Secret).GetValidationContext()), "PRIVATE KEY") {
				t.Errorf("%s: a key is served with the CA", name)
			}
		}
		warnings := strings.Join(slices.Collect(maps.Values(c.problems(day(5)))), "\n")
		if slices.Sort(names); !slices.Equal(names, test.want) || !strings.Contains(warnings, test.warning) || (test.warning == "") != (warnings == "") {
			t.Errorf("%s: got %q and %q, want %q and %q", name, names, warnings, test.want, test.warning)
		}

		c.apply(client.Everything(map[string]*offer{}), secretKeyPair, secretCA)
		if _, removed := c.take(); len(removed) != len(test.want) {
			t.Errorf("%s: deleting it removed %d secrets", name, len(removed))
		}
	}
}
