package state

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// Format 1 had a file for each blob and journal. They are read when there is no
// database, and removed only once a database with their content is in place, so
// a crash during the migration leaves one of the two whole.
const (
	blobSuffix    = ".blob"
	journalSuffix = ".journal"

	// Both kinds of file hold records. A record's header has its length (8 bytes),
	// its checksum, and a checksum of those two (4 bytes each).
	headerSize = 16
)

// Blobs is the bucket for owners that have only a key or two. It also receives
// the blobs of format 1, under their names.
const Blobs = "blobs"

var (
	errTorn     = errors.New("the last record is incomplete")
	errChecksum = errors.New("checksum mismatch")
)

// Migrate converts what format 1 had in the journal of the bucket's name. If
// there was one, convert gets its records, and the result replaces them
// atomically. After an error the bucket is empty.
func (b *Bucket) Migrate(convert func(records [][]byte) (map[string][]byte, error)) error {
	records := b.Journal().Records()
	if len(records) == 0 {
		return nil
	}
	values, err := convert(records)
	if err != nil {
		values = nil
	}
	b.Replace(values)
	b.Scrub()
	return err
}

func readFormat1(dir string, setAside func(file string, why error)) contents {
	found := contents{Blobs: {}}
	for _, file := range format1Files(dir) {
		data, readErr := os.ReadFile(filepath.Join(dir, file))
		records, err := parseRecords(data)
		name, _ := url.PathUnescape(strings.TrimSuffix(file, filepath.Ext(file)))
		switch {
		case name == "":
			continue // not one of ours
		case filepath.Ext(file) == journalSuffix:
			found[name] = recordValues(records)
			if errors.Is(err, errTorn) {
				err = nil // a crash during an append leaves this, so it is no corruption
			}
		case err == nil && len(records) == 1:
			found[Blobs][name] = records[0]
		default:
			err = cmp.Or(err, errTorn)
		}
		if err = cmp.Or(readErr, err); err != nil {
			setAside(file, err)
		}
	}
	return found
}

func removeFormat1(dir string) {
	for _, file := range format1Files(dir) {
		_ = os.Remove(filepath.Join(dir, file)) // one that stays is not read again
	}
}

func format1Files(dir string) (files []string) {
	entries, _ := os.ReadDir(dir) // a directory that cannot be listed holds nothing
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); ext == blobSuffix || ext == journalSuffix {
			files = append(files, entry.Name())
		}
	}
	return files
}

// parseRecords returns the records up to the first fault.
func parseRecords(data []byte) (records [][]byte, err error) {
	for len(data) > 0 {
		if len(data) < headerSize {
			return records, errTorn
		}
		header, rest := data[:headerSize], data[headerSize:]
		length := binary.BigEndian.Uint64(header)
		switch {
		case crc32.Checksum(header[:12], castagnoli) != binary.BigEndian.Uint32(header[12:]):
			return records, errChecksum
		case length > uint64(len(rest)):
			return records, errTorn
		case crc32.Checksum(rest[:length], castagnoli) != binary.BigEndian.Uint32(header[8:]):
			return records, errChecksum
		}
		records, data = append(records, rest[:length:length]), rest[length:]
	}
	return records, nil
}
