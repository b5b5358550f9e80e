package compile

import "github.com/xdspilot/xdspilot/pilot/internal/config"

// Match returns the match that an [Entry]'s Selector stands for.
func (c *Config) Match(selector string) config.Match {
	if s := c.scope(selector); s != nil {
		return s.match
	}
	return config.Match{}
}
