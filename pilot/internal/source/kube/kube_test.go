package kube

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/keypair"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

func TestOptionsRefuseBadNames(t *testing.T) {
	for want, options := range map[string]Options{
		`"Prod" is not a namespace`:       {Namespace: "Prod"},
		`"team-*" is not a namespace`:     {ConfigNamespaces: []string{"*", "team-*"}},
		"a namespace is empty":            {ServiceNamespaces: []string{""}},
		`"a/b" is not a cluster id`:       {ClusterID: "a/b"},
		`".corp" is not a cluster domain`: {ClusterDomain: ".corp"},
	} {
		if err := options.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestKeyPairsThatEnvoyRefuses(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		t.Fatal(err)
	}
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	for want, pair := range map[string]keyPair{
		"needs both":  {Certificate: encode("CERTIFICATE", certificate)},
		"PEM data":    {Certificate: "text", Key: "text"},
		"must be RSA": {Certificate: encode("CERTIFICATE", certificate), Key: encode("PRIVATE KEY", key)},
		"cut short":   {Certificate: encode("CERTIFICATE", certificate) + encode("CERTIFICATE", certificate)[:100], Key: encode("PRIVATE KEY", key)},
	} {
		if _, _, err := keypair.Certificate(pair.Certificate, pair.Key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestLabelsLastWhileARevisionInServiceUsesThem(t *testing.T) {
	configOf := func(fields string) *revision.Config {
		result := gate.Check(gate.Options{}, []source.Document{{Name: "a.yaml", Data: []byte(
			`{"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: c, type: EDS,
			  eds_cluster_config: {eds_config: {ads: {}}, service_name: "web.shop:80"}, ` + fields + `}`)}})
		if result.Config == nil {
			t.Fatal(result.Problems)
		}
		return result.Config
	}
	byVersion := configOf("lb_subset_config: {subset_selectors: [{keys: [version]}]}")
	byTrack := configOf(`load_balancing_policy: {policies: [{typed_extension_config: {name: subset, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.load_balancing_policies.subset.v3.Subset,
		subset_selectors: [{keys: [track]}], default_subset: {tier: main}, subset_lb_policy: {}}}}]}`)

	synctest.Test(t, func(t *testing.T) {
		s := newSubsets(registry.New(registry.Options{}))
		expect := func(when, want string) {
			t.Helper()
			if got := fmt.Sprint(s.keysOf("web.shop:80")); got != want {
				t.Errorf("%s: the keys are %s, want %s", when, got, want)
			}
		}
		s.amend(nil, byVersion)
		expect("at first", "[version]")

		s.amend(byVersion, byTrack)
		s.refresh(nil)
		expect("right after the edit", "[tier track version]")

		time.Sleep(2 * subsetLinger)
		s.refresh([]*revision.Config{byVersion})
		expect("while proxies are on the old revision", "[tier track version]")

		time.Sleep(2 * subsetLinger)
		s.refresh(nil)
		expect("once they have left it", "[tier track]")

		s.refresh([]*revision.Config{byVersion})
		expect("after a rollback", "[tier track version]")
	})
}
