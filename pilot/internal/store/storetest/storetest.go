// Package storetest has the tests that every store must pass, and a store whose
// faults a test can choose.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// Run tests the contract of package store. For each test, open makes an empty
// store and returns two connections to it. Tests run in parallel.
func Run(t *testing.T, open func(*testing.T) (a, b store.Store)) {
	for name, test := range map[string]func(a, b replica){
		"a write needs the current version":    compareAndSwap,
		"versions never come back":             freshVersions,
		"racing writers lose no update":        racingWriters,
		"keys and values come back unchanged":  anyContent,
		"directories are separate":             directories,
		"invalid writes are refused":           invalidWrites,
		"a watch follows its directory":        watching,
		"a slow watcher ends at the newest":    slowWatcher,
		"a lease lasts only while renewed":     leases,
		"a call ends with its context":         cancelled,
		"a newer format is refused, and stays": formats,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := open(t)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			t.Cleanup(cancel)
			test(replica{a, t, ctx}, replica{b, t, ctx})
		})
	}
}

// A replica is a connection whose helpers fail the test on an error.
type replica struct {
	store.Store
	t   *testing.T
	ctx context.Context
}

func (r replica) want(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got the error %v, want %v", err, want)
	}
}

// try uses Put or Lease, as the key requires.
func (r replica) try(key, value string, prev store.Version) (store.Version, error) {
	if store.Dir(key) == store.Leases {
		return r.Lease(r.ctx, key, []byte(value), prev, time.Hour)
	}
	return r.Put(r.ctx, key, []byte(value), prev)
}

func (r replica) put(key, value string, prev store.Version) store.Version {
	r.t.Helper()
	version, err := r.try(key, value, prev)
	r.want(err, nil)
	return version
}

func (r replica) expect(key, value string, version store.Version) {
	r.t.Helper()
	got, err := r.Get(r.ctx, key)
	r.want(err, nil)
	if got.Key != key || string(got.Value) != value || got.Version != version {
		r.t.Fatalf("%.40q is %.40q at version %q; want %.40q, %.40q at %q", got.Key, got.Value, got.Version, key, value, version)
	}
}

// watch returns a function that waits for a directory's next update.
func (r replica) watch(dir string) (next func() []store.Entry) {
	ctx, cancel := context.WithCancel(r.ctx)
	updates, ended := make(chan []store.Entry), make(chan struct{})
	var err error
	go func() {
		defer close(ended)
		err = r.Watch(ctx, dir, func(entries []store.Entry) {
			select {
			case updates <- entries:
			case <-ctx.Done():
			}
		})
	}()
	r.t.Cleanup(func() {
		cancel()
		if <-ended; err == nil {
			r.t.Error("a watch ended without an error")
		}
	})
	return func() []store.Entry {
		r.t.Helper()
		select {
		case entries := <-updates:
			return entries
		case <-ended:
			r.t.Fatalf("the watch of %s ended: %v", dir, err)
			return nil
		}
	}
}

func describe(entries []store.Entry) string {
	var words []string
	for _, e := range entries {
		words = append(words, e.Key+"="+string(e.Value))
	}
	return strings.Join(words, " ")
}

func compareAndSwap(a, b replica) {
	for _, key := range []string{"plain/key", store.Leases + "/key"} {
		b.expect(key, "", store.Absent)
		first := a.put(key, "1", store.Absent)
		second := b.put(key, "2", first)
		for _, stale := range []store.Version{store.Absent, first} {
			_, err := a.try(key, "lost", stale)
			a.want(err, store.ErrConflict)
			a.want(a.Delete(a.ctx, key, stale), store.ErrConflict)
		}
		a.expect(key, "2", second)

		a.want(a.Delete(a.ctx, key, second), nil)
		_, err := b.try(key, "lost", second)
		b.want(err, store.ErrConflict)
		b.want(b.Delete(b.ctx, key, second), store.ErrConflict)
		b.want(b.Delete(b.ctx, key, store.Absent), store.ErrConflict)
		b.expect(key, "", store.Absent)
	}
}

func freshVersions(a, _ replica) {
	for _, key := range []string{"plain/key", store.Leases + "/key"} {
		seen := map[store.Version]bool{store.Absent: true}
		for range 2 {
			version := store.Absent
			for range 3 {
				if version = a.put(key, "same", version); seen[version] {
					a.t.Fatalf("%s is at version %q again", key, version)
				}
				seen[version] = true
			}
			a.want(a.Delete(a.ctx, key, version), nil)
		}
	}
}

func racingWriters(a, b replica) {
	const key, each = "race/counter", 10
	writers := []replica{a, b, a, b}
	var done sync.WaitGroup
	for _, r := range writers {
		done.Go(func() {
			for added := 0; added < each; {
				entry, err := r.Get(r.ctx, key)
				if err == nil {
					_, err = r.try(key, string(entry.Value)+"x", entry.Version)
				}
				if err == nil {
					added++
				} else if !errors.Is(err, store.ErrConflict) {
					r.t.Error(err)
					return
				}
			}
		})
	}
	done.Wait()
	if entry, err := a.Get(a.ctx, key); len(entry.Value) != each*len(writers) {
		a.t.Errorf("%d of %d updates are there (%v)", len(entry.Value), each*len(writers), err)
	}
}

func anyContent(a, b replica) {
	names := []string{"a", "A", "a.b", "a-b", "a/b", "-", "..", "host:15010", "é \"%\n", strings.Repeat("n", store.MaxName)}
	for dir, limit := range map[string]int{"plain": store.MaxValue, store.Leases: store.MaxLeasedValue} {
		values := []string{"", "\x00\xff\n", strings.Repeat("\xfe", limit)}
		var want []store.Entry
		for i, name := range names {
			key, value := dir+"/"+name, name
			if i < len(values) {
				value = values[i]
			}
			version := a.put(key, value, store.Absent)
			b.expect(key, value, version)
			want = append(want, store.Entry{Key: key, Value: []byte(value), Version: version})
		}
		slices.SortFunc(want, store.ByKey)
		listed, err := b.List(b.ctx, dir)
		b.want(err, nil)
		keys, err := b.Keys(b.ctx, dir)
		b.want(err, nil)
		same := func(x, y store.Entry) bool {
			return x.Key == y.Key && x.Version == y.Version && bytes.Equal(x.Value, y.Value)
		}
		bare := func(x, y store.Entry) bool { return same(x, store.Entry{Key: y.Key, Version: y.Version}) }
		if watched := b.watch(dir)(); !slices.EqualFunc(listed, want, same) || !slices.EqualFunc(watched, want, same) || !slices.EqualFunc(keys, want, bare) {
			b.t.Errorf("listed  %.20q\nwatched %.20q\nkeys    %.20q\nwant    %.20q", listed, watched, keys, want)
		}
	}
}

func directories(a, b replica) {
	for _, key := range []string{"log/2", "logs/1", "lo/g", "log/1"} {
		a.put(key, "v", store.Absent)
	}
	for dir, want := range map[string]string{"log": "log/1=v log/2=v", "other": ""} {
		if got, err := b.List(b.ctx, dir); err != nil || describe(got) != want {
			b.t.Errorf("%s has %q (%v), want %q", dir, describe(got), err, want)
		}
	}
}

func invalidWrites(a, _ replica) {
	for _, key := range []string{"", "bare", "dir/", "/name", "Dir/name", "dir/\xff", "dir/" + strings.Repeat("n", store.MaxName+1), store.Leases + "/key"} {
		_, err := a.Put(a.ctx, key, nil, store.Absent)
		a.want(err, store.ErrInvalid)
	}
	_, err := a.try("plain/key", strings.Repeat("x", store.MaxValue+1), store.Absent)
	a.want(err, store.ErrInvalid)
	_, err = a.try(store.Leases+"/key", strings.Repeat("x", store.MaxLeasedValue+1), store.Absent)
	a.want(err, store.ErrInvalid)
	_, err = a.Lease(a.ctx, "plain/key", nil, store.Absent, time.Hour)
	a.want(err, store.ErrInvalid)
}

func watching(a, b replica) {
	for _, dir := range []string{"plain", store.Leases} {
		next := b.watch(dir)
		await := func(want string) {
			for describe(next()) != strings.ReplaceAll(want, "DIR", dir) {
			}
		}
		if first := next(); len(first) > 0 {
			b.t.Fatalf("an empty directory has %s", describe(first))
		}
		a.put(dir+"x/other", "", store.Absent)
		version := a.put(dir+"/b", "1", store.Absent)
		await("DIR/b=1")
		a.put(dir+"/a", "2", store.Absent)
		version = a.put(dir+"/b", "3", version)
		await("DIR/a=2 DIR/b=3")
		a.want(a.Delete(a.ctx, dir+"/b", version), nil)
		await("DIR/a=2")
	}
}

func slowWatcher(a, b replica) {
	const key, last = "slow/counter", 30
	version := a.put(key, "0", store.Absent)
	next := b.watch("slow")
	next()
	for i := 1; i <= last; i++ {
		version = a.put(key, strconv.Itoa(i), version)
	}
	for seen := 0; seen < last; {
		entry := next()[0]
		n, _ := strconv.Atoi(string(entry.Value))
		if n < seen || n == last && entry.Version != version {
			b.t.Fatalf("after %d came %d, at version %q", seen, n, entry.Version)
		}
		seen = n
	}
}

func leases(a, b replica) {
	const abandoned, renewed, ttl = store.Leases + "/abandoned", store.Leases + "/renewed", store.MinTTL
	next := b.watch(store.Leases)
	short, err := a.Lease(a.ctx, renewed, []byte("short"), store.Absent, 2*ttl)
	a.want(err, nil)
	long := a.put(renewed, "long", short)
	began := time.Now()
	version, err := a.Lease(a.ctx, abandoned, []byte("a"), store.Absent, 2*ttl)
	a.want(err, nil)
	a.Close()

	for len(next()) < 2 {
	}
	for describe(next()) != renewed+"=long" {
	}
	if lasted := time.Since(began); lasted < 2*ttl {
		b.t.Errorf("a lease of %s ended after %s", 2*ttl, lasted)
	}
	b.expect(renewed, "long", long)
	_, err = b.try(abandoned, "too late", version)
	b.want(err, store.ErrConflict)
	b.put(abandoned, "taken over", store.Absent)
}

func cancelled(a, _ replica) {
	ctx, cancel := context.WithCancel(a.ctx)
	cancel()
	_, err := a.Put(ctx, "plain/key", nil, store.Absent)
	a.want(err, context.Canceled)
	_, err = a.Get(ctx, "plain/key")
	a.want(err, context.Canceled)
	_, err = a.List(ctx, "plain")
	a.want(err, context.Canceled)
	a.want(a.Watch(ctx, "plain", func([]store.Entry) {}), context.Canceled)
}

func formats(a, b replica) {
	const key = "meta/format" // every release must find the mark here
	a.want(store.CheckFormat(a.ctx, a.Store), nil)
	b.want(store.CheckFormat(b.ctx, b.Store), nil)
	mark, err := a.Get(a.ctx, key)
	a.want(err, nil)
	a.expect(key, fmt.Sprint(store.Format), mark.Version)
	newer := a.put(key, fmt.Sprint(store.Format+1), mark.Version)
	b.want(store.CheckFormat(b.ctx, b.Store), store.ErrFormat)
	b.expect(key, fmt.Sprint(store.Format+1), newer)
}
