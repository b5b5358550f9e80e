package state

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const blobSuffix = ".blob"

// blobs orders the writes of blobs, so that a retry never undoes a newer one.
type blobs struct {
	mu      sync.Mutex
	unsaved map[string][]byte // by name; nil stands for a removal
	// open has each blob that was read or written, by name. An open file
	// outlives its deletion, so the blob can be put back from it.
	open map[string]*os.File
}

func blobFile(name string) string { return url.PathEscape(name) + blobSuffix }

// Read returns the blob with the given name, if there is a sound one.
func (d *Dir) Read(name string) ([]byte, bool) {
	d.blobs.mu.Lock()
	defer d.blobs.mu.Unlock()
	d.blobs.rescue(name)
	if data, ok := d.blobs.unsaved[name]; ok {
		return slices.Clone(data), data != nil
	}
	d.blobs.close(name)
	data := d.read(blobFile(name))
	if data == nil {
		return nil, false
	}
	content, err := parseBlob(data)
	if err != nil {
		d.moveAside(blobFile(name), err)
		return nil, false
	}
	d.keepOpen(name)
	return content, true
}

// parseBlob returns the one record that a blob's file holds.
func parseBlob(data []byte) ([]byte, error) {
	records, _, err := parseRecords(data)
	if err != nil || len(records) != 1 {
		return nil, cmp.Or(err, errTorn)
	}
	return records[0], nil
}

// Write replaces a blob, and returns once that would survive a power cut. A
// failure is logged, counted and retried, so the caller may ignore it; Read
// returns the new content either way. Names are short, and may hold slashes.
func (d *Dir) Write(name string, data []byte) error {
	if data == nil {
		data = []byte{}
	}
	d.blobs.mu.Lock()
	defer d.blobs.mu.Unlock()
	return d.save(name, data)
}

// Remove deletes a blob, if there is one. Failures are as for [Dir.Write].
func (d *Dir) Remove(name string) error {
	d.blobs.mu.Lock()
	defer d.blobs.mu.Unlock()
	return d.save(name, nil)
}

// Discard sets aside and reports a blob whose content makes no sense.
func (d *Dir) Discard(name string, why error) {
	d.blobs.mu.Lock()
	defer d.blobs.mu.Unlock()
	d.blobs.close(name)
	d.moveAside(blobFile(name), why)
}

// List returns the names of the blobs that start with prefix, sorted.
func (d *Dir) List(prefix string) []string {
	d.blobs.mu.Lock()
	defer d.blobs.mu.Unlock()
	exists := map[string]bool{}
	entries, _ := os.ReadDir(d.path) // one that cannot be listed holds nothing
	for _, entry := range entries {
		escaped, isBlob := strings.CutSuffix(entry.Name(), blobSuffix)
		if name, err := url.PathUnescape(escaped); isBlob && err == nil {
			exists[name] = true
		}
	}
	for name := range d.blobs.open {
		exists[name] = true
	}
	for name, data := range d.blobs.unsaved {
		exists[name] = data != nil
	}
	var names []string
	for name, ok := range exists {
		if ok && strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (d *Dir) save(name string, data []byte) error {
	file := blobFile(name)
	var err error
	if data != nil {
		err = d.replace(file, header(data), data)
	} else if err = d.lock.hold(); err == nil {
		if err = os.Remove(filepath.Join(d.path, file)); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	d.blobs.close(name)
	if err != nil {
		d.blobs.unsaved[name] = slices.Clone(data)
	} else {
		delete(d.blobs.unsaved, name)
		d.keepOpen(name)
	}
	d.wrote(file, err)
	return err
}

// keepOpen does nothing for a blob that has no file.
func (d *Dir) keepOpen(name string) {
	if file, err := os.Open(filepath.Join(d.path, blobFile(name))); err == nil {
		d.blobs.open[name] = file
	}
}

func (b *blobs) close(name string) {
	if file := b.open[name]; file != nil {
		_ = file.Close()
		delete(b.open, name)
	}
}

// rescue makes a blob unsaved again if its file was deleted under us.
func (b *blobs) rescue(name string) {
	file := b.open[name]
	if file == nil || stillLinked(file) {
		return
	}
	data, _ := io.ReadAll(file) // a part fails the checksum
	if content, err := parseBlob(data); err == nil {
		b.unsaved[name] = content
	}
	b.close(name)
}

// catchUpBlobs retries failed writes, and restores files that were deleted.
func (d *Dir) catchUpBlobs() {
	d.blobs.mu.Lock()
	defer d.blobs.mu.Unlock()
	for name := range d.blobs.open {
		d.blobs.rescue(name)
	}
	for name, data := range d.blobs.unsaved {
		_ = d.save(name, data) // it has been counted, and stays unsaved
	}
}
