package gate

import (
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// resolve gives each [source.Resolver] the chance to submit what documents refer to, so that they
// are not held for it. The gate must be unlocked.
func (g *Gate) resolve(read []reading) {
	references := func(yield func(discovery.Key) bool) {
		for _, r := range read {
			for _, e := range slices.Concat(r.content.all(), r.lastGood.all()) {
				for _, k := range e.mayName() {
					if !yield(k) {
						return
					}
				}
			}
		}
	}
	for _, s := range g.opts.Sources {
		if resolver, ok := s.(source.Resolver); ok {
			resolver.Resolve(references)
		}
	}
}

// Referenced returns the keys that documents refer to, held ones included.
func (g *Gate) Referenced() map[discovery.Key]bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	keys := make(map[discovery.Key]bool, len(g.index.referrers))
	for k := range g.index.referrers {
		keys[k] = true
	}
	for k := range g.index.patches {
		keys[k] = true
	}
	for _, p := range g.held {
		for _, e := range p.content.all() {
			for _, k := range e.mayName() {
				keys[k] = true
			}
		}
	}
	return keys
}
