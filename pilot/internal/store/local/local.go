// Package local is the store of a fleet of one. It lives in the server's memory,
// and is saved in the state directory.
package local

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// Disk is where a [Store] is saved: a bucket of the state directory.
type Disk interface {
	All() map[string][]byte
	Write(changes map[string][]byte)
	Scrub()
	Flush(ctx context.Context) error
}

// Store implements [store.Store]. A write that the disk cannot take returns an
// error, but is applied all the same, and saved once the disk works again.
type Store struct {
	disk Disk // may be nil

	mu      sync.Mutex
	dirs    map[string]*directory
	expiry  map[string]*time.Timer // by leased key
	version int64                  // of the last write
}

type directory struct {
	entries map[string]store.Entry
	changed chan struct{} // closed and replaced at each change
}

// New returns a store with what disk has, or an empty one that is not saved if
// disk is nil. Leases are not saved, since they end with the only replica.
func New(disk Disk) *Store {
	// Starting from the time keeps the versions of an earlier run from coming back.
	s := &Store{disk: disk, dirs: map[string]*directory{}, expiry: map[string]*time.Timer{}, version: time.Now().UnixNano()}
	if disk != nil {
		for key, value := range disk.All() {
			s.dir(store.Dir(key)).entries[key] = store.Entry{Key: key, Value: value, Version: s.currentVersion()}
		}
	}
	return s
}

func (s *Store) currentVersion() store.Version {
	return store.Version(strconv.FormatInt(s.version, 10))
}

func (s *Store) dir(name string) *directory {
	if s.dirs[name] == nil {
		s.dirs[name] = &directory{entries: map[string]store.Entry{}, changed: make(chan struct{})}
	}
	return s.dirs[name]
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.dir(store.Dir(key)).entries[key]
	entry.Key = key
	return entry, ctx.Err()
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, dir string) ([]store.Entry, error) {
	entries, _ := s.snapshot(dir)
	return entries, ctx.Err()
}

// Keys implements [store.Store].
func (s *Store) Keys(ctx context.Context, dir string) ([]store.Entry, error) {
	entries, _ := s.snapshot(dir)
	for i := range entries {
		entries[i].Value = nil
	}
	return entries, ctx.Err()
}

// Watch implements [store.Store].
func (s *Store) Watch(ctx context.Context, dir string, update func([]store.Entry)) error {
	for ctx.Err() == nil {
		entries, changed := s.snapshot(dir)
		update(entries)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (s *Store) snapshot(dir string) (entries []store.Entry, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.dir(dir)
	return slices.SortedFunc(maps.Values(d.entries), store.ByKey), d.changed
}

// Put implements [store.Store].
func (s *Store) Put(ctx context.Context, key string, value []byte, prev store.Version) (store.Version, error) {
	return s.Lease(ctx, key, value, prev, 0)
}

// Lease implements [store.Store].
func (s *Store) Lease(ctx context.Context, key string, value []byte, prev store.Version, ttl time.Duration) (store.Version, error) {
	if err := store.CheckWrite(key, value, ttl); err != nil {
		return store.Absent, err
	}
	if value == nil {
		value = []byte{}
	}
	return s.write(ctx, key, value, prev, ttl)
}

// Delete implements [store.Store].
func (s *Store) Delete(ctx context.Context, key string, prev store.Version) error {
	if prev == store.Absent {
		return store.ErrConflict
	}
	_, err := s.write(ctx, key, nil, prev, 0)
	return err
}

// write sets a key, or deletes it if value is nil, and waits until that is saved.
func (s *Store) write(ctx context.Context, key string, value []byte, prev store.Version, ttl time.Duration) (store.Version, error) {
	if err := ctx.Err(); err != nil {
		return store.Absent, err
	}
	version, err := s.swap(key, value, prev, ttl)
	if err == nil && s.saves(key) {
		err = s.disk.Flush(ctx)
	}
	return version, err
}

func (s *Store) saves(key string) bool { return s.disk != nil && store.Dir(key) != store.Leases }

func (s *Store) swap(key string, value []byte, prev store.Version, ttl time.Duration) (store.Version, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.dir(store.Dir(key))
	if d.entries[key].Version != prev {
		return store.Absent, store.ErrConflict
	}
	s.version++
	version := s.currentVersion()
	if value == nil {
		delete(d.entries, key)
	} else {
		d.entries[key] = store.Entry{Key: key, Value: value, Version: version}
	}
	if timer := s.expiry[key]; timer != nil {
		timer.Stop()
		delete(s.expiry, key)
	}
	if ttl > 0 {
		// If the key is renewed just as the timer fires, the versions differ and it stays.
		s.expiry[key] = time.AfterFunc(ttl, func() { _, _ = s.swap(key, nil, version, 0) })
	}
	if s.saves(key) {
		s.disk.Write(map[string][]byte{key: value})
		if value == nil && strings.Contains(key, store.SecretMark) {
			s.disk.Scrub()
		}
	}
	close(d.changed)
	d.changed = make(chan struct{})
	return version, nil
}

// String implements [store.Store].
func (s *Store) String() string { return "the state directory" }

// Close implements [store.Store]. There is no connection to release.
func (s *Store) Close() {}
