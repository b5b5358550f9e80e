package files

import (
	"slices"
	"testing"
	"time"
)

const ms = time.Millisecond

// saves returns the times of count saves, each of another file.
func saves(from, every time.Duration, count int) (times []time.Duration) {
	for i := range count {
		times = append(times, from+time.Duration(i)*every)
	}
	return times
}

// readings returns when the file of each save is read, by the time of the save.
func readings(series ...[]time.Duration) map[time.Duration]time.Duration {
	var (
		r      rhythm
		marked []time.Duration
		start  = time.Unix(1e9, 0)
		read   = map[time.Duration]time.Duration{}
	)
	for _, at := range append(slices.Sorted(slices.Values(slices.Concat(series...))), time.Hour) {
		if due := r.due().Sub(start); len(marked) > 0 && due <= at {
			for _, save := range marked {
				read[save] = due
			}
			marked = nil
		}
		marked = append(marked, at)
		r.note(start.Add(at), len(marked), false, false)
	}
	return read
}

func TestSteadySavesDoNotWaitForTheirEnd(t *testing.T) {
	for _, every := range []time.Duration{5 * ms, 10 * ms, 50 * ms} {
		for saved, read := range readings(saves(0, every, 500)) {
			if saved > burstMax+burstGap && read-saved > steadyGather+singleQuiet {
				t.Fatalf("with a save every %v, the one at %v waits %v", every, saved, read-saved)
			}
		}
	}
}

func TestADeployIsReadWhole(t *testing.T) {
	const start = 2*time.Second + time.Microsecond
	churn := saves(0, 10*ms, 500)
	for name, test := range map[string]struct{ churn, deploy []time.Duration }{
		"slow":                    {nil, saves(start+time.Second, 3*ms, 100)},
		"slow, after churn":       {saves(0, 10*ms, 100), saves(start, 3*ms, 100)},
		"slow, among a few saves": {saves(0, 50*ms, 100), saves(start+20*ms, 3*ms, 100)},
		"quick, within churn":     {churn, saves(start+5*ms, 2*ms, 10)},
	} {
		read := readings(test.churn, test.deploy)
		if first, last := read[test.deploy[0]], read[test.deploy[len(test.deploy)-1]]; first != last {
			t.Errorf("%s: the first file is read at %v, and the last at %v", name, first, last)
		}
	}
}
