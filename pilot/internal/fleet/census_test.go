package fleet

import (
	"reflect"
	"testing"
	"time"
)

func TestProxiesAreCountedAgainOnlyAfterOneHasStirred(t *testing.T) {
	inBubble(t, "1,promote,100%", func(f *rig) {
		// Each census has a map of groups of its own.
		census := func() any {
			f.mu.Lock()
			defer f.mu.Unlock()
			return reflect.ValueOf(f.members.own.Rollout.Groups).UnsafePointer()
		}
		f.connect(ids("p", 5)...)
		f.edit(version("v2"))
		time.Sleep(3 * moment)
		before := census()
		if time.Sleep(10 * moment); census() != before {
			f.Error("a quiet fleet was counted again")
		}
		f.connect("late")
		if time.Sleep(2 * moment); f.State().Concerned != 6 {
			f.Errorf("the rollout concerns %d proxies, want 6", f.State().Concerned)
		}
	})
}
