package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
)

// start runs a replica that answers with its name and the question, or with so
// many random bytes. All replicas but one named "left" are members.
func start(t *testing.T, shared store.Store, name string) (r *Relay, stop func()) {
	r = New(Options{
		Self: name, Store: func() store.Store { return shared }, Member: func(name string) bool { return name != "left" },
		Answer: func(_ context.Context, question string) []byte {
			var size int
			if _, err := fmt.Sscanf(question, "random %d", &size); err == nil {
				noise := make([]byte, size)
				_, _ = rand.Read(noise)
				return noise
			}
			return []byte(name + ": " + question)
		},
	})
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	group.Go(func() { r.Run(ctx) })
	stop = func() { cancel(); group.Wait() }
	t.Cleanup(stop)
	return r, stop
}

func ask(t *testing.T, r *Relay, to, question string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	answer, err := r.Ask(ctx, to, question)
	return string(answer), err
}

func expect(t *testing.T, r *Relay, to, question string) {
	t.Helper()
	if answer, err := ask(t, r, to, question); answer != to+": "+question {
		t.Errorf("asked %s %q, and got %q, %v", to, question, answer, err)
	}
}

func TestQuestionsAtOnceShareWritesAndIdleReplicasWriteNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := storetest.NewFaulty(local.New(nil))
		var writes atomic.Int32
		shared.Inject(func(call storetest.Call) storetest.Fault {
			if call.Writes() {
				writes.Add(1)
			}
			return storetest.Fault{}
		})
		names, relays := []string{"a", "b", "c"}, map[string]*Relay{}
		for _, name := range names {
			relays[name], _ = start(t, shared, name)
		}
		var group sync.WaitGroup
		for i := range 60 {
			group.Go(func() { expect(t, relays[names[i%3]], names[(i+1)%3], fmt.Sprint(i)) })
		}
		group.Wait()
		synctest.Wait()
		busy := writes.Load()
		time.Sleep(time.Hour)
		if idle := writes.Load() - busy; busy > 15 || idle > 3 {
			t.Errorf("60 questions took %d writes, and the hour after them %d", busy, idle)
		}
	})
}

func TestAskingWorksAgainAfterAnOutageAndARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := storetest.NewFaulty(local.New(nil))
		a, _ := start(t, shared, "a")
		_, stop := start(t, shared, "b")
		expect(t, a, "b", "first")

		shared.Inject(storetest.Down)
		if _, err := ask(t, a, "b", "lost"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("without the store: %v", err)
		}
		shared.Inject(func(storetest.Call) storetest.Fault { return storetest.Fault{} })
		expect(t, a, "b", "after the outage")

		stop()
		if _, err := ask(t, a, "b", "lost"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("without the replica: %v", err)
		}
		start(t, shared, "b")
		expect(t, a, "b", "after the restart")
	})
}

func TestLargeAnswersDoNotBlockLaterOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := local.New(nil)
		a, _ := start(t, shared, "a")
		b, _ := start(t, shared, "b")
		start(t, shared, "c")
		if _, err := ask(t, a, "c", fmt.Sprint("random ", store.MaxValue)); err == nil || !strings.Contains(err.Error(), "too large") {
			t.Errorf("an answer past the limit: %v", err)
		}
		for _, asker := range []*Relay{a, b, a} {
			if answer, err := ask(t, asker, "c", fmt.Sprint("random ", maxAnswer*3/4)); len(answer) != maxAnswer*3/4 {
				t.Errorf("got %d bytes, %v", len(answer), err)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestTheMailboxOfAReplicaThatLeftIsDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := local.New(nil)
		if _, err := shared.Put(t.Context(), directory+"/left", []byte("not JSON"), store.Absent); err != nil {
			t.Fatal(err)
		}
		a, _ := start(t, shared, "a")
		start(t, shared, "b")
		expect(t, a, "b", "hello")
		synctest.Wait()
		if keys, err := shared.Keys(t.Context(), directory); len(keys) != 2 {
			t.Errorf("the store has %v, %v", keys, err)
		}
	})
}
