package pushqueue_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pushqueue"
)

var errFailed = errors.New("failed")

// stepper is a queue whose runs each wait until the test ends them.
type stepper struct {
	*pushqueue.Queue[string, string]
	t       *testing.T
	started chan string
	results chan error
}

func step(t *testing.T, workers int, test func(*stepper)) {
	synctest.Test(t, func(t *testing.T) {
		s := &stepper{t: t, started: make(chan string, 100), results: make(chan error)}
		cfg := pushqueue.QueueConfig{Workers: workers, Backoff: pushqueue.Backoff{Base: time.Second, Max: time.Minute}}
		s.Queue = pushqueue.NewQueue(cfg, concat, func(ctx context.Context, key, value string) error {
			s.started <- key + "=" + value
			select {
			case err := <-s.results:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		test(s)
		s.expect()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_ = s.Shutdown(ctx) // the bubble fails the test if a goroutine is left
	})
}

// expect checks which runs have started since the last call.
func (s *stepper) expect(want ...string) {
	s.t.Helper()
	synctest.Wait()
	var got []string
	for len(s.started) > 0 {
		got = append(got, <-s.started)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		s.t.Fatalf("started %q, want %q", got, want)
	}
}

func (s *stepper) finish(result error, next ...string) {
	s.t.Helper()
	s.results <- result
	s.expect(next...)
}

func (s *stepper) start(key, value string) {
	s.t.Helper()
	s.Add(key, value, pushqueue.Normal)
	s.expect(key + "=" + value)
}

func TestWaitingValuesMergeInOrder(t *testing.T) {
	step(t, 1, func(s *stepper) {
		s.start("busy", "")
		s.Add("a", "1", pushqueue.Normal)
		s.Add("b", "2", pushqueue.Normal)
		s.Add("a", "3", pushqueue.Normal)
		if s.Len() != 2 {
			s.t.Errorf("Len is %d, want 2", s.Len())
		}
		s.finish(nil, "a=13")
		s.finish(nil, "b=2")
		s.finish(nil)
	})
}

func TestChangesInFlightEarnOneMoreRunAndNoSecondWorker(t *testing.T) {
	step(t, 4, func(s *stepper) {
		s.start("a", "1")
		s.Add("a", "2", pushqueue.High)
		s.Add("a", "3", pushqueue.Normal)
		s.expect()
		s.finish(nil, "a=23")
		s.finish(nil)
	})
}

func TestHighGoesFirstWithoutStarvingNormal(t *testing.T) {
	step(t, 1, func(s *stepper) {
		s.start("busy", "")
		for _, key := range strings.Split("xyF", "") {
			s.Add(key, "", pushqueue.Normal)
		}
		for _, key := range strings.Split("ABCDEF", "") {
			s.Add(key, "", pushqueue.High)
		}
		s.Add("A", "", pushqueue.Normal) // which does not lower it
		for _, key := range strings.Split("ABCDxEFy", "") {
			s.finish(nil, key+"=")
		}
	})
}

func TestRetriesBackOffAndKeepTheValue(t *testing.T) {
	step(t, 1, func(s *stepper) {
		s.start("a", "1")
		s.Add("a", "2", pushqueue.Normal)
		for _, limit := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
			s.finish(errFailed)
			s.start("other", "") // the worker is free meanwhile
			s.finish(nil)
			s.Add("a", "", pushqueue.High)
			time.Sleep(limit/2 - 1)
			s.expect()
			time.Sleep(limit/2 + 1)
			s.expect("a=12")
		}
		s.Add("a", "3", pushqueue.Normal)
		s.finish(nil, "a=3")
		s.finish(errFailed)
		time.Sleep(time.Second) // the success has reset the delay
		s.expect("a=3")
	})
}

func TestForget(t *testing.T) {
	step(t, 1, func(s *stepper) {
		s.start("backing off", "")
		s.finish(errFailed)
		s.start("running", "1")
		s.Add("running", "2", pushqueue.Normal)
		s.Add("waiting", "", pushqueue.Normal)
		for _, key := range []string{"backing off", "running", "waiting", "unknown"} {
			s.Forget(key)
		}
		if s.Len() != 0 {
			s.t.Errorf("Len is %d, want 0", s.Len())
		}
		s.Add("running", "3", pushqueue.Normal)
		s.finish(errFailed, "running=3")
		s.finish(nil)
		time.Sleep(time.Hour)
	})
}

func TestShutdownDrains(t *testing.T) {
	step(t, 1, func(s *stepper) {
		s.start("failing", "")
		s.finish(errFailed)
		s.start("a", "1")
		s.Add("a", "2", pushqueue.Normal)
		done := make(chan error)
		go func() { done <- s.Shutdown(s.t.Context()) }()
		s.expect()
		s.Add("late", "", pushqueue.High)
		s.finish(nil, "failing=")
		s.finish(errFailed, "a=2")
		s.finish(nil)
		if err := <-done; err != nil {
			s.t.Error(err)
		}
	})
}

func TestShutdownGivesUpAtItsDeadline(t *testing.T) {
	step(t, 1, func(s *stepper) {
		s.start("stuck", "")
		s.Add("never run", "", pushqueue.Normal)
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
		defer cancel()
		if err := s.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
			s.t.Errorf("Shutdown returned %v", err)
		}
	})
}

func TestNothingIsLostOrReorderedUnderContention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, values = 8, 500
		var handled [keys][]int // the race detector sees two workers on a key
		var runs atomic.Int64
		q := pushqueue.NewQueue(pushqueue.QueueConfig{Workers: 4, Backoff: pushqueue.Backoff{Base: ms, Max: 4 * ms}},
			func(older, newer []int) []int { return append(older, newer...) },
			func(_ context.Context, key int, batch []int) error {
				if time.Sleep(ms); runs.Add(1)%3 == 0 {
					return errFailed
				}
				handled[key] = append(handled[key], batch...)
				return nil
			})
		var adders sync.WaitGroup
		for key := range keys {
			adders.Go(func() {
				random := rand.New(rand.NewPCG(1, uint64(key)))
				for value := range values {
					q.Add(key, []int{value}, pushqueue.Priority(random.IntN(2)))
					time.Sleep(time.Duration(random.IntN(3)) * ms)
				}
			})
		}
		adders.Wait()
		time.Sleep(time.Minute)
		if err := q.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		for key, got := range handled {
			if !slices.IsSorted(got) || len(got) != values || len(slices.Compact(got)) != values {
				t.Errorf("key %d got %v", key, got)
			}
		}
	})
}

func TestBackoffIsCappedAndJittered(t *testing.T) {
	b := pushqueue.Backoff{Base: time.Second, Max: time.Minute}
	for attempt, limit := range map[int]time.Duration{-1: time.Second, 0: time.Second, 3: 8 * time.Second, 6: time.Minute, 63: time.Minute, math.MaxInt: time.Minute} {
		seen := map[time.Duration]bool{}
		for range 50 {
			delay := b.Delay(attempt)
			if seen[delay] = true; delay < limit/2 || delay > limit {
				t.Fatalf("attempt %d: %v is outside the upper half of %v", attempt, delay, limit)
			}
		}
		if len(seen) == 1 {
			t.Errorf("attempt %d has no jitter", attempt)
		}
	}
	if delay := (pushqueue.Backoff{}).Delay(0); delay < 50*ms {
		t.Errorf("the zero Backoff retries after %v", delay)
	}
}

func TestSemaphore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := pushqueue.NewSemaphore(2)
		if got := fmt.Sprint(s.TryAcquire(), s.TryAcquire(), s.TryAcquire()); got != "true true false" {
			t.Fatalf("three tries for two slots gave %s", got)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Acquire(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Acquire with no free slot returned %v", err)
		}
		time.AfterFunc(time.Second, s.Release)
		if err := s.Acquire(t.Context()); err != nil {
			t.Fatal(err)
		}
		s.Release()
		if s.Acquire(ctx) == nil || !s.TryAcquire() {
			t.Error("Acquire with an ended context took the free slot")
		}
	})
}

func BenchmarkFanOut(b *testing.B) {
	const proxies = 1000
	var pushed sync.WaitGroup
	q := pushqueue.NewQueue(pushqueue.QueueConfig{Workers: 4}, func(a, b int) int { return a | b },
		func(context.Context, int, int) error { pushed.Done(); return nil })
	for b.Loop() {
		pushed.Add(proxies)
		for proxy := range proxies {
			q.Add(proxy, 1, pushqueue.Normal)
		}
		pushed.Wait()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*proxies), "ns/key")
	if err := q.Shutdown(b.Context()); err != nil {
		b.Fatal(err)
	}
}
