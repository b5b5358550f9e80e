package storetest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// ErrInjected is the error of a call that a [Fault] made fail.
var ErrInjected = errors.New("the store is out of reach (injected)")

// A Call is one use of a [Faulty] store. A watch makes one for each update.
type Call struct {
	Method string // as in [store.Store]
	Key    string // or the directory
	Bytes  int    // of the value that is written
}

// Writes reports whether the call may change the store.
func (c Call) Writes() bool { return slices.Contains([]string{"Put", "Lease", "Delete"}, c.Method) }

// A Fault is what goes wrong with one call. The zero value lets it through.
type Fault struct {
	// Delay passes before the call reaches the store, and ReplyDelay after it.
	// The call fails if its context ends meanwhile.
	Delay, ReplyDelay time.Duration
	// Err is returned in place of making the call. It breaks a watch.
	Err error
	// LoseReply makes the call and then returns [ErrInjected].
	LoseReply bool
}

// Faulty is one replica's unreliable connection to a store that others may
// share. With local.New(nil) behind it, it works within testing/synctest.
type Faulty struct {
	store.Store

	mu     sync.Mutex
	decide func(Call) Fault
}

// NewFaulty returns a connection that has no faults yet.
func NewFaulty(shared store.Store) *Faulty { return &Faulty{Store: shared} }

// Inject has decide choose the fault of each later call; nil ends all faults.
// It is called from many goroutines, and may block to hold a call back.
func (f *Faulty) Inject(decide func(Call) Fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.decide = decide
}

// Down is an argument for [Faulty.Inject] that fails every call.
func Down(Call) Fault { return Fault{Err: ErrInjected} }

func inject[T any](ctx context.Context, f *Faulty, call Call, do func() (T, error)) (none T, err error) {
	f.mu.Lock()
	decide := f.decide
	f.mu.Unlock()
	if decide == nil {
		return do()
	}
	fault := decide(call)
	if err := errors.Join(sleep(ctx, fault.Delay), fault.Err); err != nil {
		return none, err
	}
	result, err := do()
	if err := sleep(ctx, fault.ReplyDelay); err != nil {
		return none, err
	}
	if fault.LoseReply {
		return none, ErrInjected
	}
	return result, err
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Get implements [store.Store].
func (f *Faulty) Get(ctx context.Context, key string) (store.Entry, error) {
	return inject(ctx, f, Call{"Get", key, 0}, func() (store.Entry, error) { return f.Store.Get(ctx, key) })
}

// List implements [store.Store].
func (f *Faulty) List(ctx context.Context, dir string) ([]store.Entry, error) {
	return inject(ctx, f, Call{"List", dir, 0}, func() ([]store.Entry, error) { return f.Store.List(ctx, dir) })
}

// Keys implements [store.Store].
func (f *Faulty) Keys(ctx context.Context, dir string) ([]store.Entry, error) {
	return inject(ctx, f, Call{"Keys", dir, 0}, func() ([]store.Entry, error) { return f.Store.Keys(ctx, dir) })
}

// Watch implements [store.Store]. An update that is delayed arrives stale.
func (f *Faulty) Watch(ctx context.Context, dir string, update func([]store.Entry)) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	fail(f.Store.Watch(ctx, dir, func(entries []store.Entry) {
		if _, err := inject(ctx, f, Call{"Watch", dir, 0}, func() (bool, error) { return true, nil }); err != nil {
			fail(err)
			return
		}
		update(entries)
	}))
	return context.Cause(ctx)
}

// Put implements [store.Store].
func (f *Faulty) Put(ctx context.Context, key string, value []byte, prev store.Version) (store.Version, error) {
	return inject(ctx, f, Call{"Put", key, len(value)}, func() (store.Version, error) { return f.Store.Put(ctx, key, value, prev) })
}

// Lease implements [store.Store].
func (f *Faulty) Lease(ctx context.Context, key string, value []byte, prev store.Version, ttl time.Duration) (store.Version, error) {
	return inject(ctx, f, Call{"Lease", key, len(value)}, func() (store.Version, error) { return f.Store.Lease(ctx, key, value, prev, ttl) })
}

// Delete implements [store.Store].
func (f *Faulty) Delete(ctx context.Context, key string, prev store.Version) error {
	_, err := inject(ctx, f, Call{"Delete", key, 0}, func() (bool, error) { return true, f.Store.Delete(ctx, key, prev) })
	return err
}

// Close leaves the shared store open for the other replicas.
func (f *Faulty) Close() {}
