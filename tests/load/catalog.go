package load

import (
	"fmt"
	"sync"
	"sync/atomic"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// A name is a resource's name, interned so that proxies compare pointers.
type name struct {
	kind kind
	text string
	id   int // dense within the kind

	holders atomic.Int32
	change  atomic.Pointer[Change] // the latest one expected
}

func (n *name) String() string { return fmt.Sprintf("%s %q", kindNames[n.kind], n.text) }

// A version is one content of one resource, shared by all proxies that hold it.
type version struct {
	name        *name
	tag         string // what Delta calls its version
	references  []*name
	fingerprint func() fingerprint
	change      *Change // the one that it fulfils, if any

	holders atomic.Int32
	arrived atomic.Int64 // when holders last left zero, in Unix nanoseconds
}

func (v *version) referenced() []*name {
	if v == nil {
		return nil
	}
	return v.references
}

// A catalog knows every resource that a fleet has received, by its bytes on the
// wire. Only the first proxy to get one decodes it; the others pay for a lookup.
type catalog struct {
	delta bool

	namesMu sync.Mutex
	names   [kinds]map[string]*name

	versionsMu sync.RWMutex
	versions   [kinds]map[string]*version // nil for a heartbeat
}

func newCatalog(delta bool) *catalog {
	c := &catalog{delta: delta}
	for k := range kinds {
		c.names[k] = map[string]*name{}
		c.versions[k] = map[string]*version{}
	}
	return c
}

func (c *catalog) name(k kind, text string) *name {
	c.namesMu.Lock()
	defer c.namesMu.Unlock()
	n := c.names[k][text]
	if n == nil {
		n = &name{kind: k, text: text, id: len(c.names[k])}
		c.names[k][text] = n
	}
	return n
}

// read returns the resources of a response.
func (c *catalog) read(k kind, r *response) ([]*version, error) {
	versions := make([]*version, 0, r.resources)
	c.versionsMu.RLock()
	defer c.versionsMu.RUnlock()
	for wire := range r.field(resourcesField) {
		v, known := c.versions[k][string(wire)]
		if !known {
			c.versionsMu.RUnlock()
			err := c.learn(k, r)
			c.versionsMu.RLock()
			if err != nil {
				return nil, fmt.Errorf("invalid %s: %w", kindNames[k], err)
			}
			v = c.versions[k][string(wire)]
		}
		if v != nil {
			versions = append(versions, v)
		}
	}
	return versions, nil
}

// learn decodes all that is new in a response.
func (c *catalog) learn(k kind, r *response) error {
	c.versionsMu.Lock()
	defer c.versionsMu.Unlock()
	for wire := range r.field(resourcesField) {
		if _, known := c.versions[k][string(wire)]; known {
			continue
		}
		v, err := c.decode(k, wire)
		if err != nil {
			return err
		}
		c.versions[k][string(wire)] = v
	}
	return nil
}

func (c *catalog) decode(k kind, wire []byte) (*version, error) {
	wrapper, err := c.unwrap(wire)
	if err != nil || wrapper.Resource == nil {
		return nil, err
	}
	body := wrapper.Resource
	if body.TypeUrl != typeURLs[k] {
		return nil, fmt.Errorf("the response holds a %s", body.TypeUrl)
	}
	m, err := body.UnmarshalNew()
	if err != nil {
		return nil, err
	}
	v := &version{name: c.nameOf(m), tag: wrapper.Version}
	if v.references, err = c.references(m); err != nil {
		return nil, fmt.Errorf("%q: %w", v.name.text, err)
	}
	// Keeping m would have the collector walk thousands of messages that are seldom needed.
	v.fingerprint = sync.OnceValue(func() fingerprint {
		again, _ := body.UnmarshalNew() // it decoded above
		return fingerprintOf(again)
	})
	v.change = v.name.change.Load().find(v)
	return v, nil
}

// unwrap gives both framings the form of Delta. State of the world uses it only for a TTL.
func (c *catalog) unwrap(wire []byte) (*discoveryv3.Resource, error) {
	wrapper := &discoveryv3.Resource{}
	if c.delta {
		return wrapper, proto.Unmarshal(wire, wrapper)
	}
	body := &anypb.Any{}
	if err := proto.Unmarshal(wire, body); err != nil {
		return nil, err
	}
	if body.MessageIs(wrapper) {
		return wrapper, body.UnmarshalTo(wrapper)
	}
	wrapper.Resource = body
	return wrapper, nil
}
