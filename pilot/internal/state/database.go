package state

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
)

// In the database, each key of a bucket is a nested bbolt bucket with one value.
// That gives a large value pages of its own, which are not written again when a
// neighbour changes.
//
// bbolt does not checksum its data. So the sequence number of each nested bucket
// is the checksum of its key and value, and that of the outer bucket is their sum.
const (
	databaseFile = "state.db"
	valueKey     = "v"
)

const (
	// mappedSize is address space, not memory. Each time that bbolt outgrows its
	// mapping, it copies all that the transaction has written so far.
	mappedSize = 256 << 20
	growthStep = 256 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// contents are values by bucket and key.
type contents map[string]map[string][]byte

// A database is a file that this process made. A file from an earlier run is
// only read, so damage in it cannot spread.
type database struct {
	bolt *bbolt.DB // nil after a panic, which may have left it locked
	path string
	file os.FileInfo
}

func checksum(bucket, key string, value []byte) uint64 {
	names := crc32.Checksum([]byte(bucket+"\x00"+key+"\x00"), castagnoli)
	return uint64(crc32.Update(names, castagnoli, value))
}

var errDamaged = errors.New("the database is damaged")

// guarded returns errDamaged if use panics or touches memory past the end of the
// mapped file, which is how bbolt meets a damaged page.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return use()
}

// readDatabase returns the buckets that are sound, and an error if any is not.
func readDatabase(path string) (contents, error) {
	found := contents{}
	return found, guarded(func() error {
		db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
		if err != nil {
			return err
		}
		defer db.Close()
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		raw := pages{file, int64(db.Info().PageSize)}
		var damage error
		err = db.View(func(tx *bbolt.Tx) error {
			if err := raw.checkTree(tx.Cursor().Bucket()); err != nil {
				return err
			}
			return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
				damage = errors.Join(damage, guarded(func() error { return found.read(raw, string(name), b) }))
				return nil
			})
		})
		return errors.Join(err, damage)
	})
}

func (c contents) read(raw pages, name string, b *bbolt.Bucket) error {
	values, sum := map[string][]byte{}, uint64(0)
	readValue := func(key, _ []byte) error {
		nested := b.Bucket(key)
		if nested.Root() != 0 && raw.checkTree(nested) != nil {
			return errDamaged
		}
		value := nested.Get([]byte(valueKey))
		if checksum(name, string(key), value) != nested.Sequence() {
			return errChecksum
		}
		values[string(key)] = append([]byte{}, value...)
		sum += nested.Sequence()
		return nil
	}
	var err error
	if b.Root() != 0 { // only an empty one has no page of its own
		if err = raw.checkTree(b); err == nil {
			err = b.ForEach(readValue)
		}
	}
	if err != nil || sum != b.Sequence() {
		return fmt.Errorf("bucket %.40q: %w", name, errChecksum)
	}
	c[name] = values
	return nil
}

// createDatabase atomically replaces the database in dir by one with all.
func createDatabase(dir string, all contents) (*database, error) {
	db := &database{path: filepath.Join(dir, databaseFile)}
	err := replaceFile(db.path, func(temp string) (err error) {
		// The list of free pages is needed only to reopen a file for writing.
		opts := &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: mappedSize}
		if db.bolt, err = bbolt.Open(temp, fileMode, opts); err != nil {
			return err
		}
		db.bolt.AllocSize = growthStep
		if db.file, err = os.Stat(temp); err != nil {
			return err
		}
		return db.update(all)
	})
	if err != nil {
		db.close()
		return nil, err
	}
	return db, nil
}

// update durably sets the given keys, and deletes those whose value is nil.
func (db *database) update(changes contents) error {
	err := guarded(func() error {
		return db.bolt.Update(func(tx *bbolt.Tx) error {
			for name, values := range changes {
				if err := updateBucket(tx, name, values); err != nil {
					return fmt.Errorf("bucket %s: %w", name, err)
				}
			}
			return nil
		})
	})
	if errors.Is(err, errDamaged) {
		db.bolt = nil
	}
	return err
}

func updateBucket(tx *bbolt.Tx, name string, values map[string][]byte) error {
	b, err := tx.CreateBucketIfNotExists([]byte(name))
	if err != nil {
		return err
	}
	sum := b.Sequence()
	for _, key := range slices.Sorted(maps.Keys(values)) { // any other order takes quadratic time
		nested, err := b.CreateBucketIfNotExists([]byte(key))
		if err != nil {
			return err
		}
		sum -= nested.Sequence()
		if value := values[key]; value == nil {
			err = b.DeleteBucket([]byte(key))
		} else {
			err = errors.Join(nested.Put([]byte(valueKey), value), nested.SetSequence(checksum(name, key, value)))
			sum += nested.Sequence()
		}
		if err != nil {
			return err
		}
	}
	return b.SetSequence(sum)
}

// inPlace reports whether db is still the directory's database: somebody may
// have deleted or replaced the file.
func (db *database) inPlace() bool { return db != nil && isAt(db.file, db.path) }

func (db *database) close() {
	if db != nil && db.bolt != nil {
		_ = db.bolt.Close() // every transaction has been synced
	}
}
