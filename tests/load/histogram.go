package load

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	bucketGrowth = 1.01
	buckets      = 2300 // from a microsecond to over two hours
)

// A Histogram collects durations in constant memory. Its percentiles are at most
// 1% too high, and its maximum is exact. The zero value is ready for concurrent use.
type Histogram struct {
	counts [buckets]atomic.Int64
	max    atomic.Int64
}

// Record adds one duration.
func (h *Histogram) Record(d time.Duration) {
	micros := max(1, float64(d)/float64(time.Microsecond))
	h.counts[min(buckets-1, int(math.Ceil(math.Log(micros)/math.Log(bucketGrowth))))].Add(1)
	for {
		if old := h.max.Load(); int64(d) <= old || h.max.CompareAndSwap(old, int64(d)) {
			return
		}
	}
}

// Count returns the number of durations recorded.
func (h *Histogram) Count() int64 {
	var n int64
	for i := range h.counts {
		n += h.counts[i].Load()
	}
	return n
}

// Max returns the longest duration.
func (h *Histogram) Max() time.Duration { return time.Duration(h.max.Load()) }

// Percentile returns the duration that p percent of those recorded do not exceed, or zero if there are none.
func (h *Histogram) Percentile(p float64) time.Duration {
	rank := int64(math.Ceil(p / 100 * float64(h.Count())))
	for i := range buckets - 1 {
		if rank -= h.counts[i].Load(); rank <= 0 {
			return min(h.Max(), time.Duration(math.Ceil(math.Pow(bucketGrowth, float64(i))*float64(time.Microsecond))))
		}
	}
	return h.Max()
}
