package metrics

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestPercentilesAreCloseAndNeverTooLow(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var s series
		times := make([]time.Duration, 1+random.IntN(300))
		for i := range times {
			times[i] = time.Millisecond + time.Duration(random.Int64N(1<<(20+random.IntN(18))))
			s.add(time.Unix(1, 0), times[i])
		}
		slices.Sort(times)
		sample := s.samples()[0]
		for p, got := range map[int]float64{50: sample.P50Ms, 99: sample.P99Ms, 100: sample.MaxMs} {
			want := milliseconds(times[(len(times)*p+99)/100-1])
			if got < want || got > 1.1*want {
				t.Fatalf("p%d of %d times = %v ms, want %v", p, len(times), got, want)
			}
		}
	}
}

func TestTimesOutsideTheBucketsAreReportedAsTheyAre(t *testing.T) {
	for _, elapsed := range []time.Duration{0, time.Microsecond, 24 * time.Hour} {
		var s series
		s.add(time.Unix(1, 0), elapsed)
		if got := s.samples()[0].P50Ms; got != milliseconds(elapsed) {
			t.Errorf("median of %v = %v ms", elapsed, got)
		}
	}
}

func TestTheLatestActiveSecondsAreKept(t *testing.T) {
	var s series
	if got := s.samples(); got == nil || len(got) != 0 {
		t.Errorf("samples before any change = %#v, want an empty list", got)
	}
	const hours = 3 * keptSamples
	for hour := int64(1); hour <= hours; hour++ {
		s.add(time.Unix(hour*3600, 0), time.Second)
		s.add(time.Unix(hour*3600-1, 0), time.Second) // overtaken on its way to the lock
	}
	samples := s.samples()
	if len(samples) != keptSamples {
		t.Fatalf("%d samples, want %d", len(samples), keptSamples)
	}
	for i, sample := range samples {
		if want := int64(hours-keptSamples+1+i) * 3600; sample.At.Unix() != want || sample.Proxies != 2 {
			t.Fatalf("sample %d = %+v, want 2 proxies at %d", i, sample, want)
		}
	}
}
