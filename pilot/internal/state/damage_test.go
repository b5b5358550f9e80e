//go:build !race

// With -race, Go checks unsafe pointers, and ends the process at the first damaged page that bbolt
// reads. So "make test" runs this file by itself.

package state

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestADamagedDatabaseNeverYieldsPartOfABucket(t *testing.T) {
	want := contents{"small": values("k", "v"), "large": values("big", strings.Repeat("x", 5000))}
	for i := range 100 {
		want["large"][fmt.Sprint("key", i)] = fmt.Append(nil, "value", i)
	}
	db, err := createDatabase(t.TempDir(), want)
	must(t, err)
	db.close()
	sound, err := os.ReadFile(db.path)
	must(t, err)

	noticed := 0
	check := func(damaged []byte) {
		path := filepath.Join(filepath.Dir(db.path), "damaged")
		must(t, os.WriteFile(path, damaged, 0o600))
		defer os.Remove(path)
		found, err := readDatabase(path)
		for name, got := range found {
			if !maps.EqualFunc(got, want[name], bytes.Equal) {
				t.Fatalf("read %d keys in bucket %q (%v)", len(got), name, err)
			}
		}
		if err != nil {
			noticed++
		}
	}
	for i := range sound {
		// Page headers and the first elements of each page say where all else is.
		if offset := i % os.Getpagesize(); offset < 64 || i%97 == 0 && sound[i] != 0 {
			damaged := bytes.Clone(sound)
			damaged[i] ^= 1 << (i % 8)
			check(damaged)
		}
		if i%2048 == 0 {
			check(sound[:i])
		}
	}
	cycles := 0
	for at := 0; at < len(sound); at += os.Getpagesize() {
		if binary.NativeEndian.Uint16(sound[at+8:]) == branchPage { // it becomes its own first child
			damaged := bytes.Clone(sound)
			copy(damaged[at+24:], sound[at:at+8])
			check(damaged)
			cycles++
		}
	}
	if cycles == 0 {
		t.Error("the database has no branch page")
	}
	if noticed < 100 {
		t.Errorf("only %d kinds of damage were noticed", noticed)
	}
}
