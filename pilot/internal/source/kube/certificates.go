package kube

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// sdsLabel opts a TLS Secret in.
const sdsLabel = "xdspilot.dev/sds=true"

// keyPair is a stripped TLS Secret.
type keyPair struct {
	Certificate, Key string
}

func stripKeyPair(secret *corev1.Secret) *keyPair {
	return &keyPair{string(secret.Data[corev1.TLSCertKey]), string(secret.Data[corev1.TLSPrivateKeyKey])}
}

// check refuses what Envoy would, since it would refuse every other secret in
// the same response too.
func (p *keyPair) check() error {
	if p.Certificate == "" || p.Key == "" {
		return errors.New("it needs both tls.crt and tls.key")
	}
	pair, err := tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
	if err != nil {
		return err
	}
	// Go passes over a block that it cannot decode.
	if strings.Count(p.Certificate, "-----BEGIN CERTIFICATE-----") != len(pair.Certificate) {
		return errors.New("a certificate in tls.crt is cut short or damaged")
	}
	switch key := pair.PrivateKey.(type) {
	case *rsa.PrivateKey:
		if key.N.BitLen() >= 2048 {
			return nil
		}
	case *ecdsa.PrivateKey:
		if key.Params().BitSize >= 256 {
			return nil
		}
	}
	return errors.New("its key must be RSA of 2048 bits or more, or ECDSA on P-256, P-384 or P-521")
}

func (p *keyPair) resource(name string) (*discovery.Resource, error) {
	if err := p.check(); err != nil {
		return nil, err
	}
	inline := func(pem string) *corev3.DataSource {
		return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: []byte(pem)}}
	}
	return discovery.NewResource(&tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: &tlsv3.TlsCertificate{
		CertificateChain: inline(p.Certificate),
		PrivateKey:       inline(p.Key),
	}}}, registry.Origin("Secret "+name))
}

// certificates keeps the last good version of each TLS Secret. That takes a
// memory of the past, so it is no krt collection.
type certificates struct {
	mu      sync.Mutex
	secrets map[string]certificate // by "namespace/name"
	pending map[string]*discovery.Resource
	taken   map[string]*discovery.Resource
}

type certificate struct {
	good    *keyPair // nil if it never was
	problem error    // with the newest version
}

func newCertificates() *certificates {
	return &certificates{secrets: map[string]certificate{}, pending: map[string]*discovery.Resource{}, taken: map[string]*discovery.Resource{}}
}

func (c *certificates) apply(changes client.Changes[keyPair]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, pair := range client.Against(changes, c.secrets) {
		if pair == nil {
			delete(c.secrets, name)
			c.pending[name] = nil
		} else if resource, err := pair.resource(name); err != nil {
			c.secrets[name] = certificate{good: c.secrets[name].good, problem: err}
		} else {
			c.secrets[name], c.pending[name] = certificate{good: pair}, resource
		}
	}
}

// take returns the resources that changed since the last call.
func (c *certificates) take() (set, removed []gate.Generated) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.pending)) {
		switch old, resource := c.taken[name], c.pending[name]; {
		case old.Equal(resource):
		case resource == nil:
			removed = append(removed, gate.Generated{Resource: old})
			delete(c.taken, name)
		default:
			set = append(set, gate.Generated{Resource: resource})
			c.taken[name] = resource
		}
	}
	clear(c.pending)
	return set, removed
}

func (c *certificates) contents() map[string]*keyPair {
	c.mu.Lock()
	defer c.mu.Unlock()
	pairs := map[string]*keyPair{}
	for name, secret := range c.secrets {
		if secret.good != nil {
			pairs[name] = secret.good
		}
	}
	return pairs
}

func (c *certificates) warnings() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var warnings []string
	for name, secret := range c.secrets {
		switch {
		case secret.problem == nil:
		case secret.good == nil:
			warnings = append(warnings, fmt.Sprintf("Secret %s is not served: %v", name, secret.problem))
		default:
			warnings = append(warnings, fmt.Sprintf("Secret %s is served in its last good version: %v", name, secret.problem))
		}
	}
	return warnings
}
