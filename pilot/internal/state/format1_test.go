package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
)

func format1File(records ...string) (data []byte) {
	for _, record := range records {
		header := binary.BigEndian.AppendUint64(nil, uint64(len(record)))
		header = binary.BigEndian.AppendUint32(header, crc32.Checksum([]byte(record), castagnoli))
		header = binary.BigEndian.AppendUint32(header, crc32.Checksum(header, castagnoli))
		data = slices.Concat(data, header, []byte(record))
	}
	return data
}

func directoryWith(t *testing.T, files ...map[string][]byte) string {
	path := t.TempDir()
	for _, set := range files {
		for name, data := range set {
			must(t, os.WriteFile(filepath.Join(path, name), data, 0o600))
		}
	}
	return path
}

func filesOf(t *testing.T, path string) (names []string) {
	entries, err := os.ReadDir(path)
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestFormat1OpensWholeAfterACrashAtAnyStepOfItsMigration(t *testing.T) {
	blobs := map[string][]byte{"a%2Fb.blob": format1File("blob"), "empty.blob": format1File("")}
	journals := map[string][]byte{"j.journal": format1File("first", "", "third")}
	expectWhole := func(t *testing.T, d *Dir) {
		expect(t, d, Blobs, "a/b", "blob", "empty", "")
		expectRecords(t, d, "j", "first", "", "third")
	}
	migrated := open(t, directoryWith(t, blobs, journals))
	shut(migrated)
	db, err := os.ReadFile(filepath.Join(migrated.lock.dir, databaseFile))
	must(t, err)

	one, two := values(formatFile, "1\n"), values(formatFile, "2\n")
	for step, files := range map[string][]map[string][]byte{
		"not begun":              {one, blobs, journals},
		"marker half written":    {one, blobs, journals, values(tempPrefix+formatFile, "")},
		"marker written":         {two, blobs, journals},
		"database half written":  {two, blobs, journals, {tempPrefix + databaseFile: db[:len(db)/3]}},
		"database in place":      {two, blobs, journals, {databaseFile: db}},
		"old files half removed": {two, journals, {databaseFile: db}},
	} {
		t.Run(step, func(t *testing.T) {
			d := open(t, directoryWith(t, files...))
			expectWhole(t, d)
			d = reopen(t, d)
			expectWhole(t, d)
			shut(d)
			if got := fmt.Sprint(filesOf(t, d.lock.dir)); got != "[format lock state.db]" {
				t.Errorf("the directory has %s", got)
			}
		})
	}
}

func TestFormat1StaysWhileTheDatabaseCannotBeWritten(t *testing.T) {
	// The limit applies to the whole process, so it has to leave room for go test's own log.
	record := strings.Repeat("x", 2<<20)
	synctest.Test(t, func(t *testing.T) {
		path := directoryWith(t, map[string][]byte{"j.journal": format1File(record)})
		lift := limitFileSize(t, 1<<20)
		d := open(t, path)
		expectRecords(t, d, "j", record)
		if afterUpkeep(); d.Status().Error == "" {
			t.Error("the database was written")
		}
		shut(d)
		lift()
		expectRecords(t, open(t, path), "j", record)
	})
}

func TestAnOwnerConvertsItsRecordsOnce(t *testing.T) {
	d := open(t, directoryWith(t, map[string][]byte{"good.journal": format1File("k", "v"), "bad.journal": format1File("?")}))
	calls := 0
	convert := func(records [][]byte) (map[string][]byte, error) {
		if calls++; len(records) != 2 {
			return values("partial", ""), errors.New("nonsense")
		}
		return map[string][]byte{string(records[0]): records[1]}, nil
	}
	if d.Bucket("bad").Migrate(convert) == nil {
		t.Error("the error was lost")
	}
	for range 2 {
		must(t, d.Bucket("good").Migrate(convert))
		expect(t, d, "good", "k", "v")
		expect(t, d, "bad")
		d = reopen(t, d)
	}
	if calls != 2 {
		t.Errorf("convert was called %d times", calls)
	}
}

func TestDamagedFilesOfFormat1AreSetAside(t *testing.T) {
	first, sound := format1File("first"), format1File("first", "the second, long record")
	for _, i := range []int{len(first) + 1, len(first) + 7, len(first) + headerSize, len(sound) - 1} {
		flipped := slices.Clone(sound)
		flipped[i] ^= 1
		d := open(t, directoryWith(t, map[string][]byte{
			"torn.journal": sound[:i], "flipped.journal": flipped,
			"torn.blob": sound[len(first):i], "flipped.blob": flipped[len(first):], "two.blob": sound,
		}))
		if got := fmt.Sprint(d.Status().SetAside); got != "[flipped.blob flipped.journal torn.blob two.blob]" {
			t.Errorf("set aside %s", got)
		}
		d = reopen(t, d)
		expect(t, d, Blobs)
		expectRecords(t, d, "torn", "first")
		expectRecords(t, d, "flipped", "first")
		if kept, _ := os.ReadFile(filepath.Join(d.lock.dir, "flipped.journal.corrupt")); !slices.Equal(kept, flipped) {
			t.Errorf("kept %q", kept)
		}
	}
}
