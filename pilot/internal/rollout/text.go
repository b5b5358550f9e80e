package rollout

import (
	"strings"
	"unicode"

	"github.com/xdspilot/xdspilot/discovery"
)

const (
	maxName    = 256
	maxMessage = 2048
)

// NodeID returns the id that a proxy claims, as Printable.
func NodeID(proxy *discovery.Proxy) string { return Printable(proxy.Node().GetId()) }

// Printable makes a name from outside safe for a log or a terminal: it is cut
// to a length, and has no control characters.
func Printable(name string) string { return PrintableUpTo(name, maxName) }

// PrintableUpTo is Printable for text that may have so many bytes.
func PrintableUpTo(text string, limit int) string {
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
