package state

import (
	"context"
	"maps"
	"time"
)

// unsavedSlack is how many more changes than keys a bucket may have waiting.
const unsavedSlack = 1024

// A Bucket is one owner's keys and values. It is safe for concurrent use.
//
// Keys have 1 to 32,768 bytes. Values are shared with the caller, not copied, so
// they must not be modified once they have been given to or read from a bucket.
type Bucket struct {
	dir     *Dir
	values  map[string][]byte
	unsaved map[string][]byte // changes that the writer has not taken; nil deletes
	// changes counts the calls that changed the bucket, and saved those that are on disk.
	changes, saved uint64
}

// Bucket returns the bucket with the given name, which starts out empty.
func (d *Dir) Bucket(name string) *Bucket {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.buckets[name] == nil {
		d.buckets[name] = &Bucket{dir: d, values: map[string][]byte{}, unsaved: map[string][]byte{}}
	}
	return d.buckets[name]
}

// Get returns the value of a key, or nil if it has none.
func (b *Bucket) Get(key string) []byte {
	b.dir.mu.Lock()
	defer b.dir.mu.Unlock()
	return b.values[key]
}

// All returns every key and value, in a map that the caller may keep.
func (b *Bucket) All() map[string][]byte {
	b.dir.mu.Lock()
	defer b.dir.mu.Unlock()
	return maps.Clone(b.values)
}

// Put sets one key, or deletes it if value is nil.
func (b *Bucket) Put(key string, value []byte) { b.Write(map[string][]byte{key: value}) }

// Write sets the given keys and deletes those whose value is nil, atomically. It
// returns at once; [Bucket.Sync] waits for the disk.
func (b *Bucket) Write(changes map[string][]byte) { b.change(changes, false) }

// Replace is like [Bucket.Write], and also deletes all other keys.
func (b *Bucket) Replace(all map[string][]byte) { b.change(all, true) }

func (b *Bucket) change(changes map[string][]byte, replace bool) {
	b.dir.mu.Lock()
	defer b.dir.mu.Unlock()
	if replace {
		for key := range b.values {
			b.unsaved[key] = nil
		}
		clear(b.values)
	}
	for key, value := range changes {
		if b.unsaved[key] = value; value == nil {
			delete(b.values, key)
		} else {
			b.values[key] = value
		}
	}
	// Otherwise, keys that come and go during a stall would pile up as deletions. Writing the database
	// anew costs the size of every bucket, so all of them count.
	keys := len(b.values)
	for _, other := range b.dir.buckets {
		keys += len(other.values)
	}
	if len(b.unsaved) > keys+unsavedSlack {
		b.unsaved, b.dir.rewrite = map[string][]byte{}, true
	}
	b.changes++
	b.dir.wakeWriter()
}

// Scrub has the database written anew within seconds. Until then, values that
// were replaced or deleted can remain in its free pages. It costs the size of all
// buckets, so call it only after replacing a secret.
func (b *Bucket) Scrub() {
	b.dir.mu.Lock()
	defer b.dir.mu.Unlock()
	b.dir.scrub = true
}

// Sync waits until the bucket's changes so far would survive a power cut. Do not
// call it under a lock that others need.
//
// It returns an error at once if the directory is failing, or if a write has been
// under way for a second. The directory reports that and saves the changes when
// it can, so most callers just go on.
func (b *Bucket) Sync(ctx context.Context) error { return b.await(ctx, syncPatience) }

// Flush is [Bucket.Sync] for a caller that holds up no proxy. It waits out a slow write, until the
// directory counts as failing.
func (b *Bucket) Flush(ctx context.Context) error { return b.await(ctx, stallAlarm) }

func (b *Bucket) await(ctx context.Context, limit time.Duration) error {
	d := b.dir
	d.mu.Lock()
	defer d.mu.Unlock()
	for wanted := b.changes; b.saved < wanted; {
		patience, wrote := limit-time.Since(d.busySince), d.wrote
		switch {
		case d.err != nil:
			return d.err
		case patience <= 0:
			return errStalled
		case ctx.Err() != nil:
			return ctx.Err()
		}
		d.mu.Unlock()
		select {
		case <-wrote:
		case <-time.After(patience):
		case <-ctx.Done():
		}
		d.mu.Lock()
	}
	return nil
}
