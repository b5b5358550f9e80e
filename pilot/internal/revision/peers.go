package revision

import "strings"

// Peers names the proxies that get the same part of the revision as those with the given key. It
// leaves out selectors that only pick from the live layer, since those come and go within a revision.
func (c *Config) Peers(key ViewKey) string {
	peers := ViewKey{kind: key.kind}
	for id := range strings.SplitSeq(key.selectors, "\n") {
		if s := c.scope(id); id != "" && s != nil && s.revision != "" {
			peers.selectors += "\n" + id
		}
	}
	return peers.String()
}
