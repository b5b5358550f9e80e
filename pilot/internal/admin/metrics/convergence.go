package metrics

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

const (
	// A second in which nothing converged makes no sample, so the last changes
	// of a quiet fleet stay in the plot however long ago they were.
	keptSamples = 120

	firstBucket        = 100 * time.Microsecond
	bucketsPerDoubling = 8
	bucketCount        = 24 * bucketsPerDoubling // up to 28 minutes
)

// series keeps recent convergence times in constant memory.
type series struct {
	mu     sync.Mutex
	closed []api.ConvergenceSample // oldest first
	open   tally
}

// tally is the histogram of the second that is being filled.
type tally struct {
	second  int64
	count   int
	max     time.Duration
	buckets [bucketCount]int
}

func (s *series) add(now time.Time, elapsed time.Duration) {
	bucket := bucketOf(elapsed)
	s.mu.Lock()
	defer s.mu.Unlock()
	// Callers read the clock before the lock, so one may be a second behind.
	// Anything further back is a clock that was set, and starts a new sample.
	if second := now.Unix(); second > s.open.second || second < s.open.second-1 {
		s.closeSecond()
		s.open = tally{second: second}
	}
	s.open.count++
	s.open.max = max(s.open.max, elapsed)
	s.open.buckets[bucket]++
}

func (s *series) closeSecond() {
	if s.open.count == 0 {
		return
	}
	if len(s.closed) == keptSamples-1 {
		s.closed = slices.Delete(s.closed, 0, 1)
	}
	s.closed = append(s.closed, s.open.sample())
}

func (s *series) samples() []api.ConvergenceSample {
	s.mu.Lock()
	defer s.mu.Unlock()
	samples := append(make([]api.ConvergenceSample, 0, len(s.closed)+1), s.closed...)
	if s.open.count > 0 {
		samples = append(samples, s.open.sample())
	}
	return samples
}

func (t *tally) sample() api.ConvergenceSample {
	return api.ConvergenceSample{
		At:      time.Unix(t.second, 0).UTC(),
		Proxies: t.count,
		P50Ms:   milliseconds(t.percentile(50)),
		P99Ms:   milliseconds(t.percentile(99)),
		MaxMs:   milliseconds(t.max),
	}
}

func (t *tally) percentile(p int) time.Duration {
	rank := (t.count*p + 99) / 100
	for i, n := range t.buckets[:bucketCount-1] {
		if rank -= n; rank <= 0 {
			return min(upperBound(i), t.max)
		}
	}
	return t.max
}

func bucketOf(d time.Duration) int {
	doublings := math.Log2(float64(max(d, firstBucket)) / float64(firstBucket))
	return min(int(math.Ceil(doublings*bucketsPerDoubling)), bucketCount-1)
}

func upperBound(bucket int) time.Duration {
	return time.Duration(math.Ceil(float64(firstBucket) * math.Exp2(float64(bucket)/bucketsPerDoubling)))
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
