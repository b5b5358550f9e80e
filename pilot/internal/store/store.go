// Package store is the contract for the system in which the replicas of a fleet
// keep what they share: etcd, Consul, the Kubernetes API or, for a fleet of one, the
// state directory. Package storetest checks an implementation against it.
//
// A key has the form DIR/NAME. DIR is lowercase letters, and NAME is any text of
// up to [MaxName] bytes. Keys are listed and watched by directory.
//
// # Guarantees
//
//   - Every write is a compare-and-swap on one key. Of several writers that
//     name the same version, at most one succeeds.
//   - Get, List and Keys see every write that returned before they were called.
//   - A watch may skip states, but never goes back to an older one. Watches of
//     different directories are not ordered against each other.
//   - A write that fails with any error but those declared here may still have
//     been applied, or be applied later. Read the key to find out.
//   - A call ends when its context does, so give it a deadline. Retrying is up
//     to the caller.
package store

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	// Leases is the directory of the keys that expire. They are written with
	// [Store.Lease], and their values must not be secret.
	Leases = "leases"

	// SecretMark is in the name of a key whose value may have private keys. A store
	// that can erase a deleted value from its disk does so for these.
	SecretMark = "-secret-"

	// MaxName is the length in bytes of the longest name within a directory.
	MaxName = 512
	// MaxValue is the size of the largest value. It leaves room within the
	// limits of etcd, Kubernetes and Consul.
	MaxValue = 384 << 10
	// MaxLeasedValue is the size of the largest value in [Leases].
	MaxLeasedValue = 128 << 10
	// MinTTL is the shortest lease that etcd grants with its default timing.
	MinTTL = 2 * time.Second
)

var (
	// ErrConflict means that the key is not at the version that a write named.
	ErrConflict = errors.New("the key was changed by another writer")
	// ErrDenied means that the store does not give this replica a right that it
	// needs. The error that wraps it names the right.
	ErrDenied = errors.New("the store denies access")
	// ErrInvalid means that a key or a value breaks the rules of this package.
	ErrInvalid = errors.New("the store cannot take this")
)

// A Version identifies one write of a key. Versions have no order, and a key
// never returns to an earlier one. Writing the same value again gives a new one.
type Version string

// Absent is the version of a key that does not exist.
const Absent Version = ""

// An Entry is a key as it was at one moment. Its value must not be modified.
type Entry struct {
	Key     string
	Value   []byte
	Version Version
}

// Store is one replica's connection to a store. It is safe for concurrent use.
type Store interface {
	// Get returns a key's entry, whose version is [Absent] if there is no such key.
	Get(ctx context.Context, key string) (Entry, error)
	// List returns the entries of a directory as of one moment, sorted by key.
	List(ctx context.Context, dir string) ([]Entry, error)
	// Keys is List without the values.
	Keys(ctx context.Context, dir string) ([]Entry, error)
	// Watch calls update with what List would return: once at the start, and again after changes. It may
	// also call it when nothing has changed. Calls do not overlap, and must not modify the slice. Watch
	// returns an error when ctx ends or the watch breaks, and the caller then starts another. While the
	// store is out of reach, a watch may stay quiet instead of breaking.
	Watch(ctx context.Context, dir string, update func([]Entry)) error

	// Put sets a key that is at version prev, and returns its new version. The
	// caller must not modify value afterwards.
	Put(ctx context.Context, key string, value []byte, prev Version) (Version, error)
	// Lease is Put for a key in [Leases]. Unless it is written again, the key is
	// deleted no sooner than ttl after the call began, and soon after that if any
	// replica watches the directory. Clocks need not agree.
	Lease(ctx context.Context, key string, value []byte, prev Version, ttl time.Duration) (Version, error)
	// Delete removes a key that is at version prev. For a key that does not
	// exist it returns [ErrConflict].
	Delete(ctx context.Context, key string, prev Version) error

	// String says which store this is, for status and logs. It has no credentials.
	String() string
	// Close releases the connection. Leases are left to expire.
	Close()
}

var dirPattern = regexp.MustCompile(`^[a-z]{1,32}$`)

// Dir returns the directory of a key.
func Dir(key string) string {
	dir, _, _ := strings.Cut(key, "/")
	return dir
}

// CheckWrite returns [ErrInvalid] for a write that breaks the rules, so that all
// stores refuse the same ones. The ttl of a Put is zero.
func CheckWrite(key string, value []byte, ttl time.Duration) error {
	dir, name, _ := strings.Cut(key, "/")
	limit := MaxValue
	if dir == Leases {
		limit = MaxLeasedValue
	}
	switch {
	case !dirPattern.MatchString(dir) || name == "" || len(name) > MaxName || !utf8.ValidString(name):
		return fmt.Errorf("%w: the key %.80q is not of the form DIR/NAME", ErrInvalid, key)
	case len(value) > limit:
		return fmt.Errorf("%w: the value of %s has %d bytes, and the limit is %d", ErrInvalid, key, len(value), limit)
	case dir == Leases && ttl < MinTTL:
		return fmt.Errorf("%w: %s needs a lease of at least %s", ErrInvalid, key, MinTTL)
	case dir != Leases && ttl != 0:
		return fmt.Errorf("%w: %s cannot have a lease, since it is not in %s/", ErrInvalid, key, Leases)
	}
	return nil
}

// With returns a copy of a directory's sorted entries in which changed takes the
// place of its key. If its version is [Absent], the key is left out.
func With(entries []Entry, changed Entry) []Entry {
	i, found := slices.BinarySearchFunc(entries, changed, ByKey)
	before, after := entries[:i], entries[i:]
	if found {
		after = after[1:]
	}
	if changed.Version == Absent {
		return slices.Concat(before, after)
	}
	return slices.Concat(before, []Entry{changed}, after)
}

// ByKey is the order of the entries of a directory.
func ByKey(a, b Entry) int { return strings.Compare(a.Key, b.Key) }
