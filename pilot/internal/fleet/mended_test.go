package fleet

import (
	"slices"
	"testing"
)

// It would refuse it again, and pilot wait could fail on the very edit that mends the config.
func TestAProxyThatFellBackIsNotSentTheBadRevisionOnItsWayToTheFix(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.connect("p")
		f.edit(version("bad"))
		f.connect("new")
		f.edit(version("v2"))
		f.each(func(id string, p *proxy) {
			if want := []string{"bad", "v1", "v2"}; id == "new" && !slices.Equal(p.offered, want) {
				f.Errorf("it was sent %q, want %q", p.offered, want)
			}
		})
	})
}
