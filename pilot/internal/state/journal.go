package state

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// recordPrefix starts the key of each record. No owner's own key has a NUL.
const recordPrefix = "\x00record-"

func recordKey(index int) string { return fmt.Sprintf("%s%016x", recordPrefix, index) }

func recordValues(records [][]byte) map[string][]byte {
	values := make(map[string][]byte, len(records))
	for i, record := range records {
		values[recordKey(i)] = record
	}
	return values
}

// A Journal uses a bucket as a list of records, which is the form that package
// discovery asks for. Calls must not overlap.
type Journal struct {
	bucket *Bucket
	length int
}

// Journal returns the bucket's list of records. Use only one for each bucket.
func (b *Bucket) Journal() *Journal {
	j := &Journal{bucket: b}
	j.length = len(j.Records())
	return j
}

// Records returns all records, the oldest first.
func (j *Journal) Records() (records [][]byte) {
	values := j.bucket.All()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if strings.HasPrefix(key, recordPrefix) {
			records = append(records, values[key])
		}
	}
	return records
}

// Append adds a record, which must not be nil. It returns at once.
func (j *Journal) Append(record []byte) {
	j.bucket.Put(recordKey(j.length), record)
	j.length++
}

// Replace makes records the whole content.
func (j *Journal) Replace(records [][]byte) {
	j.bucket.Replace(recordValues(records))
	j.length = len(records)
}

// Scrub is [Bucket.Scrub]. Package discovery calls it after it has replaced sensitive records.
func (j *Journal) Scrub() { j.bucket.Scrub() }

// Sync is [Bucket.Sync]. Package discovery calls it before it sends what a record describes.
func (j *Journal) Sync(ctx context.Context) error { return j.bucket.Sync(ctx) }
