package revision

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// The stored types are part of the state directory's format: add fields, but never rename one.
// Resources are stored encoded, so that they come back with the same bytes and versions even if a
// later release would read their documents differently.

// A Layer is resources of one selector and rank, in the form in which they are stored.
type Layer struct {
	Match     []byte // JSON, as in a document
	Tier      Tier
	Priority  int
	Resources []storedResource
	Dropped   [][]byte
}

type storedResource struct {
	Data               []byte
	File, Group, Field string
	Namespace          string
	Line, Column       int
}

func storeLayer(sel *Selector, r Rank) Layer {
	match, _ := json.Marshal(sel.Match) // it holds only strings
	return Layer{Match: match, Tier: r.Tier, Priority: r.Priority}
}

// Layers returns placements in their stored form.
func Layers(placements []Placement) []Layer {
	var layers []Layer
	for i, p := range placements {
		if i == 0 || placements[i-1].Selector.ID != p.Selector.ID || placements[i-1].Rank != p.Rank {
			layers = append(layers, storeLayer(p.Selector, p.Rank))
		}
		l := &layers[len(layers)-1]
		l.Resources = append(l.Resources, storeResource(p.Resource))
	}
	return layers
}

func storeResource(r *discovery.Resource) storedResource {
	data, _ := r.MarshalBinary() // it is encoded already
	stored := storedResource{Data: data}
	if o := config.OriginOf(r); o != nil {
		stored.File, stored.Line, stored.Column, stored.Group, stored.Field = o.File, o.Line, o.Column, o.Group, o.Field
		stored.Namespace = o.Namespace
	}
	return stored
}

// Edits returns what l adds and drops.
func (l Layer) Edits() ([]Edit, error) {
	var match config.Match
	if err := json.Unmarshal(l.Match, &match); err != nil {
		return nil, fmt.Errorf("decoding a match: %w", err)
	}
	at := Placement{Selector: NewSelector(match), Rank: Rank{l.Tier, l.Priority}}
	edits := make([]Edit, 0, len(l.Resources)+len(l.Dropped))
	var err error
	for _, stored := range l.Resources {
		var origin any
		if stored.File != "" {
			origin = &config.Origin{Position: config.Position{File: stored.File, Line: stored.Line, Column: stored.Column}, Group: stored.Group, Field: stored.Field, Namespace: stored.Namespace}
		}
		if at.Resource, err = discovery.DecodeResource(stored.Data, origin); err != nil {
			return nil, err
		}
		edits = append(edits, Edit{Placement: at})
	}
	for _, data := range l.Dropped {
		if at.Resource, err = discovery.DecodeResource(data, nil); err != nil {
			return nil, err
		}
		edits = append(edits, Edit{at, true})
	}
	return edits, nil
}

// Encode returns what [Decode] needs to make c from base, which may be nil. It has the size of the
// difference, holds secrets in the clear, and leaves out generated resources.
func (c *Config) Encode(base *Config) []byte {
	var out bytes.Buffer
	encoder := gob.NewEncoder(&out)
	encodeLayers(encoder, nil)
	// Gob holds a message in memory several times over, so there are many small ones.
	c.changedLayers(base, func(l Layer) { encodeLayers(encoder, []Layer{l}) })
	return out.Bytes()
}

// EncodeInOneMessage is like [Config.Encode] without a base, in the only form that the first release reads.
func (c *Config) EncodeInOneMessage() []byte {
	var layers []Layer
	c.changedLayers(nil, func(l Layer) { layers = append(layers, l) })
	var out bytes.Buffer
	encodeLayers(gob.NewEncoder(&out), layers)
	return out.Bytes()
}

func encodeLayers(encoder *gob.Encoder, layers []Layer) {
	if err := encoder.Encode(layers); err != nil {
		panic(err) // only a type that gob cannot encode fails
	}
}

// changedLayers calls emit with what c has changed since base, a few resources at a time.
func (c *Config) changedLayers(base *Config, emit func(Layer)) {
	const most = 256
	for from, to := range changedScopes(base.allScopes(), c.scopes) {
		for _, r := range ranksOf(from, to) {
			if r.Tier == Generated {
				continue
			}
			stored := storeLayer(cmp.Or(to, from).Selector, r)
			for before, after := range layerChanges(from, to, r, func(s discovery.Snapshot) discovery.Snapshot { return s }) {
				if len(stored.Resources)+len(stored.Dropped) == most {
					emit(stored)
					stored.Resources, stored.Dropped = nil, nil
				}
				if after != nil {
					stored.Resources = append(stored.Resources, storeResource(after))
				} else {
					stored.Dropped = append(stored.Dropped, storeResource(before).Data)
				}
			}
			if len(stored.Resources)+len(stored.Dropped) > 0 {
				emit(stored)
			}
		}
	}
}

// EncodesSecrets reports whether [Config.Encode] returns anything sensitive for that base.
func (c *Config) EncodesSecrets(base *Config) bool {
	for from, to := range changedScopes(base.allScopes(), c.scopes) {
		for _, r := range ranksOf(from, to) {
			if r.Tier != Generated && !slices.EqualFunc(
				slices.Collect(from.layer(r).Sensitive()), slices.Collect(to.layer(r).Sensitive()), (*discovery.Resource).Equal) {
				return true
			}
		}
	}
	return false
}

// Decode is the inverse of [Config.Encode]. Without a base, the result withholds every secret that
// an identity does not unlock, until [Config.WithLive] gives it the policy of today.
func Decode(base *Config, data []byte) (*Config, error) { return DecodeSharing(base, base, data) }

// DecodeSharing is [Decode] for a config that is much like another, which may be nil. A resource that
// the other has too, from the same place, is not kept in memory twice.
func DecodeSharing(base, other *Config, data []byte) (*Config, error) {
	var edits []Edit
	rest := bytes.NewReader(data)
	for decoder, more := gob.NewDecoder(rest), true; more; more = rest.Len() > 0 {
		var layers []Layer
		if err := decoder.Decode(&layers); err != nil {
			return nil, fmt.Errorf("decoding a saved config: %w", err)
		}
		some, err := editsOf(layers)
		if err != nil {
			return nil, fmt.Errorf("decoding a saved config: %w", err)
		}
		for _, e := range some {
			if other != nil {
				known := other.scope(e.Selector.ID).layer(e.Rank).Get(e.Key())
				if known.Equal(e.Resource) && config.OriginOf(known).Address() == config.OriginOf(e.Resource).Address() {
					e.Resource = known
				}
			}
			edits = append(edits, e)
		}
	}
	if base == nil {
		base = Empty(Policy{})
	}
	return base.With(edits), nil
}

func editsOf(layers []Layer) (edits []Edit, err error) {
	for _, l := range layers {
		more, err := l.Edits()
		if err != nil {
			return nil, err
		}
		edits = append(edits, more...)
	}
	return edits, nil
}
