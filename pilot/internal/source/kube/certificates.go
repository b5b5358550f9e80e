package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/keypair"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// sdsLabel opts a Secret or a ConfigMap in.
const sdsLabel = "xdspilot.dev/sds=true"

const caKey = keypair.CAKey

// keyPair is the content of one SDS secret: a certificate chain and its key, or the certificates of
// a CA and no key. Its field names are part of the state directory's format.
type keyPair struct {
	Certificate, Key string
}

// sdsKind is one of the ways in which an object gives an SDS secret.
type sdsKind struct {
	// name and origin are formats that take the object's namespace and name. An object's name has no
	// slash, so the names of two kinds cannot clash.
	name, origin string
	isCA         bool
}

var (
	secretKeyPair = sdsKind{"%s/%s", "Secret %s/%s", false}
	secretCA      = sdsKind{"%s/%s/" + caKey, caKey + " of Secret %s/%s", true}
	configMapCA   = sdsKind{"%s/configmap/%s/" + caKey, caKey + " of ConfigMap %s/%s", true}
)

// sdsID identifies a secret by its kind and its object's "namespace/name".
type sdsID struct {
	kind   sdsKind
	object string
}

func (id sdsID) format(format string) string {
	namespace, name, _ := strings.Cut(id.object, "/")
	return fmt.Sprintf(format, namespace, name)
}

func (id sdsID) name() string   { return id.format(id.kind.name) }
func (id sdsID) origin() string { return id.format(id.kind.origin) }

// offer is a stripped Secret or ConfigMap: the kinds of secret that it has data for.
type offer map[sdsKind]keyPair

func stripSecret(secret *corev1.Secret) *offer {
	o := offer{}
	if ca := secret.Data[caKey]; len(ca) > 0 {
		o[secretCA] = keyPair{Certificate: string(ca)}
	}
	// A Secret that has nothing at all counts as a broken key pair, so that it gets a warning.
	if pair := (keyPair{string(secret.Data[corev1.TLSCertKey]), string(secret.Data[corev1.TLSPrivateKeyKey])}); pair != (keyPair{}) || len(o) == 0 {
		o[secretKeyPair] = pair
	}
	return &o
}

func stripConfigMap(configMap *corev1.ConfigMap) *offer {
	return &offer{configMapCA: {Certificate: cmp.Or(configMap.Data[caKey], string(configMap.BinaryData[caKey]))}}
}

// version is one content of a secret.
type version struct {
	data     keyPair
	resource *discovery.Resource
	periods  []keypair.Validity // it is good while any of them lasts
	err      error              // why it can never be served
	// flaw only keeps it from replacing a good version, since the first release served it.
	flaw error
}

func newVersion(id sdsID, data keyPair) *version {
	var secret *tlsv3.Secret
	v := &version{data: data}
	if id.kind.isCA {
		secret, v.periods, v.err = keypair.Authority(data.Certificate)
	} else {
		secret, v.periods, v.err = keypair.Certificate(data.Certificate, data.Key)
		v.flaw = keypair.Flaw(data.Certificate)
	}
	if v.err == nil {
		secret.Name = id.name()
		v.resource, v.err = discovery.NewResource(secret, registry.Origin(id.origin()))
	}
	return v
}

// problem says why the version is no good at the given time.
func (v *version) problem(now time.Time) error {
	err := v.err
	for _, period := range v.periods {
		if err = period.Check(now); err == nil {
			break
		}
	}
	return cmp.Or(err, v.flaw)
}

// certificates keeps the last good version of each secret. That takes a memory of the past, so it
// is no krt collection.
type certificates struct {
	mu     sync.Mutex
	newest map[sdsID]*version
	served map[sdsID]*version
	taken  map[sdsID]*version // what the gate has
	// leaving are served from namespaces that are not watched any more, until nothing uses them.
	leaving map[sdsID]bool
}

func newCertificates() *certificates {
	return &certificates{newest: map[sdsID]*version{}, served: map[sdsID]*version{}, leaving: map[sdsID]bool{}}
}

// apply takes in changes to the objects that give the listed kinds.
func (c *certificates) apply(changes client.Changes[offer], kinds ...sdsKind) {
	if changes.Empty() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for id := range c.newest {
		switch o, changed := changes.Items[id.object]; {
		case !slices.Contains(kinds, id.kind):
		case changes.OutOfScope(id.object):
			c.leaving[id] = true
		case changed || changes.Omits(id.object):
			delete(c.leaving, id)
			if delete(c.newest, id); o == nil {
				delete(c.served, id)
			} else if c.served[id] != nil { // a key that is emptied by mistake is a bad version like any other
				c.newest[id] = newVersion(id, keyPair{})
			}
		}
	}
	for object, o := range changes.Items {
		if o != nil {
			for kind, data := range *o {
				c.newest[sdsID{kind, object}] = newVersion(sdsID{kind, object}, data)
			}
		}
	}
}

// dropUnused ends the service of the secrets that are leaving, but for those in use. The removal of
// a listener can wait for approval or a rollout, and a proxy that starts meanwhile needs its key.
func (c *certificates) dropUnused(inUse func(name string) bool) {
	c.mu.Lock()
	leaving := slices.Collect(maps.Keys(c.leaving))
	c.mu.Unlock()
	unused := slices.DeleteFunc(leaving, func(id sdsID) bool { return inUse(id.name()) })

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range unused {
		delete(c.leaving, id)
		delete(c.newest, id)
		delete(c.served, id)
	}
}

// promote puts in service the newest versions that may be, and reports whether take has anything.
// A version with a flaw, or outside its period of validity, waits for as long as the one in service is good.
func (c *certificates) promote(now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, v := range c.newest {
		if old := c.served[id]; v != old && v.err == nil && (v.problem(now) == nil || old == nil || old.problem(now) != nil) {
			c.served[id] = v
		}
	}
	return !maps.Equal(c.served, c.taken)
}

// take returns the resources that changed since the last call.
func (c *certificates) take() (set, removed []source.Live) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, v := range c.served {
		if old := c.taken[id]; old == nil || !old.resource.Equal(v.resource) {
			set = append(set, source.Live{Resource: v.resource})
		}
	}
	for id, old := range c.taken {
		if c.served[id] == nil {
			removed = append(removed, source.Live{Resource: old.resource})
		}
	}
	c.taken = maps.Clone(c.served)
	return set, removed
}

// contents returns the data in service of one kind, by object.
func (c *certificates) contents(kind sdsKind) map[string]*keyPair {
	c.mu.Lock()
	defer c.mu.Unlock()
	contents := map[string]*keyPair{}
	for id, v := range c.served {
		if id.kind == kind {
			contents[id.object] = &v.data
		}
	}
	return contents
}

// restore is the reverse of contents.
func (c *certificates) restore(kind sdsKind, contents map[string]*keyPair) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for object, data := range contents {
		id := sdsID{kind, object}
		if v := newVersion(id, *data); v.err == nil {
			c.newest[id], c.served[id] = v, v
		}
	}
}

// problems says, by SDS name, what is wrong with the newest version of a secret.
func (c *certificates) problems(now time.Time) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	problems := map[string]string{}
	for id, v := range c.newest {
		switch problem := v.problem(now); {
		case c.leaving[id]:
			problems[id.name()] = fmt.Sprintf("%s is no longer updated, as its namespace is not selected; it is served until no config uses it", id.origin())
		case problem == nil:
		case c.served[id] == nil:
			problems[id.name()] = fmt.Sprintf("%s is not served: %v", id.origin(), problem)
		case c.served[id] == v:
			problems[id.name()] = fmt.Sprintf("%s is served for want of a better version: %v", id.origin(), problem)
		default:
			problems[id.name()] = fmt.Sprintf("%s is served in its last good version: %v", id.origin(), problem)
		}
	}
	return problems
}
