package lookup_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
	"github.com/xdspilot/xdspilot/pilot/internal/source/sourcetest"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// A system has every name but those that say otherwise: "failing" and "silent". One such as "2s"
// takes that long.
type system struct {
	*lookup.Source
	following atomic.Int64
	down      atomic.Bool
}

func newSystem() *system {
	s := &system{}
	s.Source = lookup.New(lookup.System{
		Kind: "test", Title: "Test", Owns: func(string) bool { return true }, Companions: func(string) []proto.Message { return nil },
		Follow: func(ctx context.Context, name string) lookup.Read {
			s.following.Add(1)
			context.AfterFunc(ctx, func() { s.following.Add(-1) })
			return func(*lookup.Assignment) (lookup.Answer, error) {
				if delay, err := time.ParseDuration(name); err == nil {
					wake.Sleep(ctx, delay)
				}
				if name == "silent" {
					<-ctx.Done()
				}
				if name == "failing" || s.down.Load() {
					return lookup.Answer{}, errors.New("it is down")
				}
				found := &lookup.Assignment{ClusterName: name, Endpoints: []*endpointv3.LocalityLbEndpoints{{}}}
				return lookup.Answer{Assignment: found, TTL: time.Minute}, nil
			}
		},
	})
	return s
}

func among(names ...string) func(string) bool {
	return func(name string) bool { return slices.Contains(names, name) }
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestANameIsFollowedOnlyWhileItIsInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem()
		f := sourcetest.Follow(t, s.Source, "named", "dialled", "dropped", "failing")
		expect := func(after time.Duration, use lookup.Use, want int64) {
			t.Helper()
			elapse(after)
			s.Retain(use)
			if synctest.Wait(); s.following.Load() != want {
				t.Fatalf("%d names are followed, want %d", s.following.Load(), want)
			}
		}
		use := lookup.Use{Named: among("named"), Dialled: among("dialled"), Partial: true}
		expect(time.Second, use, 4)
		expect(time.Hour, use, 3)
		use.Partial = false
		expect(0, use, 2)
		f.Await("dropped", "")
		f.AwaitError("")

		use.Dialled = among()
		expect(30*time.Second, use, 2)
		expect(time.Minute, use, 1)
		s.Dial(slices.Values([]string{"dropped"}))
		if f.Endpoints("dropped") == "" {
			t.Error("a name that is needed again has no endpoints")
		}
	})
}

func TestASilentSystemHoldsNobodyUpForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		f := sourcetest.Follow(t, newSystem().Source, "silent", "named")
		if took := time.Since(start); took != 3*time.Second || f.Endpoints("named") == "" {
			t.Errorf("after %s, the name that has an answer is %q", took, f.Endpoints("named"))
		}
		f.AwaitMissing("silent", "nothing came within 3s")
	})
}

func TestASystemThatKeepsAnsweringIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if f := sourcetest.Follow(t, newSystem().Source, "6s", "4s", "2s"); f.Endpoints("6s") == "" {
			t.Errorf("the slowest name was given up on: %+v", f.Health())
		}
	})
}

func TestOnlyTheFailureOfANameInServiceDoesHarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem()
		s.Serves = among()
		f := sourcetest.Follow(t, s.Source, "a-former-name")
		expect := func(stale, warning string) {
			t.Helper()
			if health := f.Health(); health.Parts[0].Error != stale || strings.Join(health.Warnings, "; ") != warning {
				t.Errorf("the health is %+v", health)
			}
		}
		const harmless = "failing, which no revision in service needs: it is down"
		s.Dial(slices.Values([]string{"failing", "web"}))
		expect("", harmless)
		s.down.Store(true)
		elapse(2 * time.Minute)
		expect("web: it is down", "")

		s.down.Store(false)
		if err := s.CatchUp(t.Context()); err != nil {
			t.Fatal(err)
		}
		expect("", harmless)
	})
}

func TestClientsCannotAddNamesWithoutEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSystem()
		sourcetest.Follow(t, s.Source)
		var names []string
		for i := range 5001 {
			names = append(names, fmt.Sprint(i))
		}
		if s.Dial(slices.Values(names)); s.following.Load() != 5000 {
			t.Errorf("%d names are followed", s.following.Load())
		}
	})
}
