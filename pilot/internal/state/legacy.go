package state

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.uber.org/zap"
)

// This file has the calls that wait for the disk. New code uses a [Bucket].

// Read returns the blob with the given name, if there is one.
func (d *Dir) Read(name string) ([]byte, bool) {
	data := d.Bucket(Blobs).Get(name)
	return data, data != nil
}

// Write replaces a blob, and waits as [Bucket.Sync] does.
func (d *Dir) Write(name string, data []byte) error {
	d.Bucket(Blobs).Put(name, append([]byte{}, data...))
	return d.Bucket(Blobs).Sync(context.Background())
}

// Remove deletes a blob, if there is one.
func (d *Dir) Remove(name string) error {
	d.Bucket(Blobs).Put(name, nil)
	return nil
}

// Discard deletes and reports a blob whose content makes no sense.
func (d *Dir) Discard(name string, why error) {
	d.log.Warn("a corrupt entry of the state directory was dropped", zap.String("name", name), zap.Error(why))
	d.Bucket(Blobs).Put(name, nil)
}

// List returns the names of the blobs that start with prefix, sorted.
func (d *Dir) List(prefix string) []string {
	names := slices.Sorted(maps.Keys(d.Bucket(Blobs).All()))
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) })
}

// Journal returns a journal whose changes wait as [Bucket.Sync] does.
func (d *Dir) Journal(name string) *Journal {
	j := d.Bucket(name).Journal()
	j.waits = true
	return j
}

func (j *Journal) wait() {
	if j.waits {
		_ = j.Sync(context.Background())
	}
}

// Get is [Bucket.Get] on [Blobs].
func (d *Dir) Get(key string) []byte { return d.Bucket(Blobs).Get(key) }

// Put is [Bucket.Put] on [Blobs].
func (d *Dir) Put(key string, value []byte) { d.Bucket(Blobs).Put(key, value) }
