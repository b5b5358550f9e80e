package compile

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"fmt"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// The stored types are part of the state directory's format: add fields, but never rename one.
// Resources are stored encoded, so that they come back with the same bytes and versions even if a
// later release would read their documents differently.

type storedLayer struct {
	Match     []byte // JSON, as in a document
	Tier      tier
	Priority  int
	Resources []storedResource
	Dropped   [][]byte
}

type storedResource struct {
	Data         []byte
	File, Group  string
	Line, Column int
}

func storeLayer(sel *selector, r rank) storedLayer {
	match, _ := json.Marshal(sel.match) // it holds only strings
	return storedLayer{Match: match, Tier: r.tier, Priority: r.priority}
}

func storeResource(r *discovery.Resource) storedResource {
	data, _ := r.MarshalBinary() // it is encoded already
	stored := storedResource{Data: data}
	if o := config.OriginOf(r); o != nil {
		stored.File, stored.Line, stored.Column, stored.Group = o.File, o.Line, o.Column, o.Group
	}
	return stored
}

func (l storedLayer) edits() ([]edit, error) {
	var match config.Match
	if err := json.Unmarshal(l.Match, &match); err != nil {
		return nil, fmt.Errorf("decoding a match: %w", err)
	}
	at := placement{selector: newSelector(match), rank: rank{l.Tier, l.Priority}}
	edits := make([]edit, 0, len(l.Resources)+len(l.Dropped))
	var err error
	for _, stored := range l.Resources {
		var origin any
		if stored.File != "" {
			origin = &config.Origin{Position: config.Position{File: stored.File, Line: stored.Line, Column: stored.Column}, Group: stored.Group}
		}
		if at.Resource, err = discovery.DecodeResource(stored.Data, origin); err != nil {
			return nil, err
		}
		edits = append(edits, edit{placement: at})
	}
	for _, data := range l.Dropped {
		if at.Resource, err = discovery.DecodeResource(data, nil); err != nil {
			return nil, err
		}
		edits = append(edits, edit{at, true})
	}
	return edits, nil
}

func encodeGob(value any) []byte {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(value); err != nil {
		panic(err) // only a type that gob cannot encode fails
	}
	return buf.Bytes()
}

// Encode returns what [Decode] needs to make c from base, which may be nil. It has the size of the
// difference, holds secrets in the clear, and leaves out generated resources.
func (c *Config) Encode(base *Config) []byte {
	var layers []storedLayer
	for from, to := range pairScopes(base, c) {
		if from == to {
			continue
		}
		for _, r := range ranksOf(from, to) {
			if r.tier == generated {
				continue
			}
			stored := storeLayer(cmp.Or(to, from).selector, r)
			for before, after := range layerChanges(from, to, r, func(s discovery.Snapshot) discovery.Snapshot { return s }) {
				if after != nil {
					stored.Resources = append(stored.Resources, storeResource(after))
				} else {
					stored.Dropped = append(stored.Dropped, storeResource(before).Data)
				}
			}
			if len(stored.Resources)+len(stored.Dropped) > 0 {
				layers = append(layers, stored)
			}
		}
	}
	return encodeGob(layers)
}

// Decode is the inverse of [Config.Encode]. Without a base, the result withholds every secret that
// an identity does not unlock, until [Config.WithLive] gives it the policy of today.
func Decode(base *Config, data []byte) (*Config, error) {
	var layers []storedLayer
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&layers); err != nil {
		return nil, fmt.Errorf("decoding a saved config: %w", err)
	}
	var edits []edit
	for _, l := range layers {
		more, err := l.edits()
		if err != nil {
			return nil, fmt.Errorf("decoding a saved config: %w", err)
		}
		edits = append(edits, more...)
	}
	if base == nil {
		base = emptyConfig(policy{})
	}
	return base.edited(edits), nil
}
