package state

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
)

// Files hold records. A record's header is its length (8 bytes), its checksum
// and a checksum of those two (4 each). The last tells a length that was
// damaged from one whose bytes a crash cut short.
const headerSize = 16

const tempPrefix = ".xdspilot-tmp-"

var (
	errTorn     = errors.New("the last record is incomplete")
	errChecksum = errors.New("checksum mismatch")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func header(record []byte) []byte {
	h := binary.BigEndian.AppendUint64(make([]byte, 0, headerSize), uint64(len(record)))
	h = binary.BigEndian.AppendUint32(h, crc32.Checksum(record, castagnoli))
	return binary.BigEndian.AppendUint32(h, crc32.Checksum(h, castagnoli))
}

func appendRecord(dst, record []byte) []byte {
	return append(append(dst, header(record)...), record...)
}

// parseRecords returns the records up to the first fault, and the bytes that
// they take up.
func parseRecords(data []byte) (records [][]byte, size int, err error) {
	for size < len(data) {
		if len(data)-size < headerSize {
			return records, size, errTorn
		}
		h, rest := data[size:size+headerSize], data[size+headerSize:]
		if crc32.Checksum(h[:12], castagnoli) != binary.BigEndian.Uint32(h[12:]) {
			return records, size, errChecksum
		}
		length := binary.BigEndian.Uint64(h)
		if length > uint64(len(rest)) {
			return records, size, errTorn
		}
		record := rest[:length:length]
		if crc32.Checksum(record, castagnoli) != binary.BigEndian.Uint32(h[8:]) {
			return records, size, errChecksum
		}
		records = append(records, record)
		size += headerSize + len(record)
	}
	return records, size, nil
}

// writeAtomic replaces the file at path, with mode 0600.
func writeAtomic(path string, chunks ...[]byte) error {
	temp, err := os.CreateTemp(filepath.Dir(path), tempPrefix)
	if err != nil {
		return err
	}
	for _, chunk := range chunks {
		if _, err = temp.Write(chunk); err != nil {
			break
		}
	}
	// Without the sync, a power cut could leave the new name with no content.
	if err == nil {
		err = temp.Sync()
	}
	if err = errors.Join(err, temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		return err
	}
	// Not every file system can sync a directory; the rename is atomic anyway.
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

// stillLinked reports whether an open file is still the one that its name gives.
func stillLinked(file *os.File) bool {
	open, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(file.Name())
	return err == nil && os.SameFile(open, named)
}
