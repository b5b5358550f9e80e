package gate

import (
	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
)

// warnOfStaticSecrets notes the secrets that c expects in the proxies' bootstrap, unless they are
// known to be there. The usual cause is a forgotten sds_config.
func (g *Gate) warnOfStaticSecrets(c *content) {
	inBootstrap := map[discovery.Key]bool{}
	for _, e := range c.entries {
		if e.Resource == nil {
			inBootstrap[e.key] = true
		}
	}
	for _, e := range c.entries {
		for _, ref := range check.StaticSecrets(e.Resource) {
			if !g.isExternal(ref.Key) && !inBootstrap[ref.Key] {
				problem := e.origin().Warnf(ref.Path, "%s has no sds_config, so Envoy looks for it in its bootstrap and does not ask this server", describe(ref.Key))
				problem.Suggestion = "add sds_config: {ads: {}}, or if the proxies have it, name it with --external-secret"
				c.problems = append(c.problems, problem)
			}
		}
	}
}
