package revision

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
)

// Secrets are the secrets of some Config, written or generated, and who each is for.
type Secrets struct{ edits []Edit }

// EncodeSecrets returns what [DecodeSecrets] needs, in the clear, or nil if c has no secrets. Equal
// secrets give equal bytes on every replica.
func (c *Config) EncodeSecrets() []byte {
	var layers []Layer
	for _, s := range c.scopes {
		for _, l := range s.layers {
			if l.Tier > Generated || l.resources.Len(discovery.Secret) == 0 {
				continue
			}
			stored := storeLayer(s.Selector, l.Rank)
			for r := range l.resources.All(discovery.Secret) {
				stored.Resources = append(stored.Resources, storedResource{Data: storeResource(r).Data})
			}
			layers = append(layers, stored)
		}
	}
	if layers == nil {
		return nil
	}
	data, _ := json.Marshal(layers) // it holds only bytes and numbers; gob's bytes differ between processes
	return data
}

// DecodeSecrets is the inverse of [Config.EncodeSecrets].
func DecodeSecrets(data []byte) (secrets Secrets, err error) {
	var layers []Layer
	if data != nil {
		err = json.Unmarshal(data, &layers)
	}
	if err == nil {
		secrets.edits, err = editsOf(layers)
	}
	if err != nil {
		return Secrets{}, fmt.Errorf("decoding saved secrets: %w", err)
	}
	return secrets, nil
}

// WithSecrets returns c with those of the secrets that it names and has no version of. If there are
// none, the result is c.
func (c *Config) WithSecrets(secrets Secrets) *Config {
	edits := slices.DeleteFunc(slices.Clone(secrets.edits), func(e Edit) bool { return !c.names(e.Key()) || c.defines(e.Key()) })
	if len(edits) == 0 {
		return c
	}
	return c.With(edits)
}

func (c *Config) defines(k discovery.Key) bool {
	return slices.ContainsFunc(c.scopes, func(s *scope) bool {
		return slices.ContainsFunc(s.layers, func(l layer) bool { return l.Tier < StandIn && l.resources.Get(k) != nil })
	})
}
