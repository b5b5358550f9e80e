package translate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source/keypair"
)

const caKey = keypair.CAKey

// granted returns the name that a resource has where from refers to it. Across namespaces, the name
// includes what a ReferenceGrant names, so that it can be revoked apart from every other use.
func granted(name string, from, to ID) string {
	if from.Namespace == to.Namespace {
		return name
	}
	return name + "/from/" + from.Kind + "/" + from.Namespace
}

func notPermitted(from, to ID) *Fault {
	return Faultf(gatewayv1.RouteReasonRefNotPermitted, "no ReferenceGrant in %s lets a %s in %s refer to %s", to.Namespace, from.Kind, from.Namespace, to)
}

// useKeyPair adds a Secret to those of g, and returns its name there. The reason is for any fault
// but the lack of a grant.
func (t *Translator) useKeyPair(ctx *krt.Context, g *Gateway, from ID, ref gatewayv1.SecretObjectReference, reason string) (string, *Fault) {
	id := ID{or(ref.Kind, KindSecret), or(ref.Namespace, from.Namespace), string(ref.Name)}
	if group := or(ref.Group, ""); group != "" || id.Kind != KindSecret {
		return "", Faultf(reason, "a certificate must be in a Secret, not a %s", qualified(group, id.Kind))
	}
	name := granted(KindSecret+"/"+id.Key(), from, id)
	if !t.permits(ctx, from, id) {
		g.revoked = append(g.revoked, revocation{gateway: g.ID, name: name, isKey: true})
		return "", notPermitted(from, id)
	}
	secret := find[Secret](ctx, t, id)
	if secret == nil {
		return "", Faultf(reason, "%s does not exist, or is not of the type kubernetes.io/tls", id)
	}
	parsed, err := secret.named(name)
	if err != nil {
		return "", Faultf(reason, "%s: %v", id, err)
	}
	g.secrets[name] = parsed
	return name, nil
}

func (s *Secret) named(name string) (*tlsv3.Secret, error) {
	s.once.Do(func() {
		if s.parsed, _, s.err = keypair.Certificate(s.Certificate, s.Key); s.err == nil {
			s.err = keypair.Flaw(s.Certificate)
		}
	})
	return &tlsv3.Secret{Name: name, Type: s.parsed.GetType()}, s.err
}

func (t *Translator) setCertificates(ctx *krt.Context, g *Gateway, l *Listener, tls *gatewayv1.ListenerTLSConfig) (faults []*Fault) {
	const reason = gatewayv1.ListenerReasonInvalidCertificateRef
	switch {
	case !l.terminates:
		return nil
	case tls == nil || len(tls.CertificateRefs) == 0:
		return []*Fault{Faultf(reason, "a listener that ends TLS needs tls.certificateRefs")}
	}
	for _, ref := range tls.CertificateRefs {
		if name, fault := t.useKeyPair(ctx, g, l.owner, ref, string(reason)); fault != nil {
			faults = append(faults, fault)
		} else if !slices.Contains(l.certificates, name) {
			l.certificates = append(l.certificates, name)
		}
	}
	return faults
}

// setClientCA has a listener check the certificates of clients, if the Gateway says so for its port.
func (t *Translator) setClientCA(ctx *krt.Context, g *Gateway, l *Listener) (faults []*Fault, noCA *Fault) {
	if g.Spec.TLS == nil || g.Spec.TLS.Frontend == nil || !l.terminates {
		return nil, nil
	}
	validation := g.Spec.TLS.Frontend.Default.Validation
	for _, p := range g.Spec.TLS.Frontend.PerPort {
		if p.Port == l.Port {
			validation = p.TLS.Validation
		}
	}
	if validation == nil {
		return nil, nil
	}
	name := fmt.Sprint("clients-", l.Port)
	secret, faults := t.authority(ctx, name, g.ID, validation.CACertificateRefs, string(gatewayv1.ListenerReasonInvalidCACertificateKind))
	if secret == nil {
		return faults, Faultf(gatewayv1.ListenerReasonNoValidCACertificate, "there is no valid CA to check the certificates of clients by")
	}
	g.secrets[name], l.clientCA, l.anyClient = secret, name, validation.Mode == gatewayv1.AllowInsecureFallback
	return faults, nil
}

// authority returns a secret that trusts the CAs of the references that resolve, or nil if none does.
func (t *Translator) authority(ctx *krt.Context, name string, from ID, refs []gatewayv1.ObjectReference, wrongKind string) (_ *tlsv3.Secret, faults []*Fault) {
	var bundle []string
	for _, ref := range refs {
		id := ID{string(ref.Kind), or(ref.Namespace, from.Namespace), string(ref.Name)}
		if ref.Group != "" || id.Kind != KindConfigMap {
			faults = append(faults, Faultf(wrongKind, "a CA must be in a ConfigMap, not a %s", qualified(string(ref.Group), id.Kind)))
		} else if !t.permits(ctx, from, id) {
			faults = append(faults, notPermitted(from, id))
		} else if text, err := t.caOf(ctx, id); err != nil {
			faults = append(faults, Faultf(gatewayv1.ListenerReasonInvalidCACertificateRef, "%s: %v", id, err))
		} else {
			bundle = append(bundle, text)
		}
	}
	secret, _, err := keypair.Authority(strings.Join(bundle, "\n"))
	if err != nil { // the bundle is empty
		return nil, faults
	}
	secret.Name = name
	return secret, faults
}

func (t *Translator) caOf(ctx *krt.Context, id ID) (string, error) {
	data := find[ConfigMap](ctx, t, id)
	switch {
	case data == nil:
		return "", errors.New("it does not exist")
	case (*data)[caKey] == "":
		return "", errors.New("it has no " + caKey)
	}
	_, _, err := keypair.Authority((*data)[caKey])
	return (*data)[caKey], err
}
