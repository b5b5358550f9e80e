package pushqueue_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pushqueue"
)

const ms = time.Millisecond

func concat(older, newer string) string { return older + newer }

func TestDebouncer(t *testing.T) {
	// A step adds its value at a time; upper case takes the fast lane.
	type step struct {
		at    time.Duration
		value string
	}
	for name, tc := range map[string]struct {
		flushTakes time.Duration
		steps      []step
		want       []string
	}{
		"one value waits for the quiet time": {steps: []step{{0, "a"}}, want: []string{"a at 10ms"}},
		"a burst is one batch":               {steps: []step{{0, "a"}, {6 * ms, "b"}, {12 * ms, "c"}}, want: []string{"abc at 22ms"}},
		"a pause ends a batch":               {steps: []step{{0, "a"}, {15 * ms, "b"}}, want: []string{"a at 10ms", "b at 25ms"}},
		"an endless burst is cut at the maximum": {
			steps: []step{{0, "a"}, {9 * ms, "b"}, {18 * ms, "c"}, {27 * ms, "d"}, {36 * ms, "e"}},
			want:  []string{"abcd at 30ms", "e at 46ms"},
		},
		"a fast value takes the batch along":    {steps: []step{{0, "a"}, {1 * ms, "B"}}, want: []string{"aB at 3ms"}},
		"later values do not delay a fast one":  {steps: []step{{0, "A"}, {1 * ms, "B"}, {1500 * time.Microsecond, "c"}}, want: []string{"ABc at 2ms"}},
		"a late fast value is still bounded":    {steps: []step{{0, "a"}, {9 * ms, "B"}}, want: []string{"aB at 11ms"}},
		"values merge while a slow flush is on": {flushTakes: 100 * ms, steps: []step{{0, "a"}, {20 * ms, "b"}, {70 * ms, "C"}}, want: []string{"a at 10ms", "bC at 110ms"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				var got []string
				d := pushqueue.NewDebouncer(pushqueue.DebounceConfig{Quiet: 10 * ms, Max: 30 * ms, Fast: 2 * ms}, concat, func(batch string) {
					got = append(got, fmt.Sprint(batch, " at ", time.Since(start)))
					time.Sleep(tc.flushTakes)
				})
				for _, s := range tc.steps {
					time.Sleep(s.at - time.Since(start))
					if s.value < "a" {
						d.AddFast(s.value)
					} else {
						d.Add(s.value)
					}
				}
				time.Sleep(time.Hour)
				d.Close()
				if !slices.Equal(got, tc.want) {
					t.Errorf("flushed %q, want %q", got, tc.want)
				}
			})
		})
	}
}

func TestDebouncerCloseFlushesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var got []string
		d := pushqueue.NewDebouncer(pushqueue.DebounceConfig{Quiet: time.Hour}, concat, func(batch string) { got = append(got, batch) })
		d.Add("a")
		d.Add("b")
		d.Close()
		d.Add("too late")
		d.Close()
		if !slices.Equal(got, []string{"ab"}) || time.Since(start) != 0 {
			t.Errorf("flushed %q after %v, want ab at once", got, time.Since(start))
		}
	})
}
