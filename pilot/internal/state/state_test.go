package state

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *Dir {
	t.Helper()
	d, err := Open(path, Options{})
	must(t, err)
	t.Cleanup(d.Close)
	return d
}

func reopen(t *testing.T, d *Dir) *Dir {
	t.Helper()
	d.Close()
	return open(t, d.path)
}

func expectBlob(t *testing.T, d *Dir, name, want string) {
	t.Helper()
	if got, ok := d.Read(name); !ok || string(got) != want {
		t.Errorf("blob %s is %.20q (found: %t), want %.20q", name, got, ok, want)
	}
}

func expectRecords(t *testing.T, d *Dir, want ...string) {
	t.Helper()
	got := d.Journal("j").Records()
	if !slices.EqualFunc(got, want, func(a []byte, b string) bool { return string(a) == b }) {
		t.Errorf("the journal holds %.20q, want %.20q", got, want)
	}
}

func TestContentSurvivesARestartAndIsPrivate(t *testing.T) {
	d := open(t, filepath.Join(t.TempDir(), "new", "state"))
	for _, name := range []string{"history/1", "history/../2", "gone", "empty"} {
		must(t, d.Write(name, []byte(strings.TrimPrefix(name, "empty"))))
	}
	must(t, d.Remove("gone"))
	must(t, d.Remove("never there"))
	d.Journal("j").Append([]byte("replaced"))
	d.Journal("j").Replace([][]byte{[]byte("a"), {}})
	d.Journal("j").Append([]byte("b"))

	d = reopen(t, d)
	d.Journal("j").Append([]byte("c"))
	expectRecords(t, d, "a", "", "b", "c")
	expectBlob(t, d, "history/../2", "history/../2")
	expectBlob(t, d, "empty", "")
	if got := fmt.Sprint(d.List(""), d.List("history/")); got != "[empty history/../2 history/1] [history/../2 history/1]" {
		t.Errorf("listed %s", got)
	}
	must(t, filepath.Walk(d.path, func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestOneServerAtATime(t *testing.T) {
	d := open(t, t.TempDir())
	if _, err := Open(d.path, Options{}); !errors.Is(err, ErrInUse) || !strings.Contains(err.Error(), strconv.Itoa(os.Getpid())) {
		t.Errorf("a second Open returned %v", err)
	}
	next := reopen(t, d)
	d.Journal("j").Append([]byte("late"))
	if d.Write("late", nil) == nil || len(next.List("")) > 0 {
		t.Error("a closed directory was written to")
	}
	expectRecords(t, next)
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	path := t.TempDir()
	must(t, os.WriteFile(filepath.Join(path, formatFile), []byte("2\n"), 0o600))
	for range 2 {
		if _, err := Open(path, Options{}); !errors.Is(err, ErrFormat) {
			t.Errorf("Open returned %v", err)
		}
	}
}

func TestEveryDamageToABlobIsSetAside(t *testing.T) {
	d := open(t, t.TempDir())
	sound, path := appendRecord(nil, []byte("content")), filepath.Join(d.path, "b.blob")
	for i := range sound {
		flipped := slices.Clone(sound)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, sound[:i], slices.Concat(sound, sound[:i+1])} {
			must(t, os.WriteFile(path, damaged, 0o600))
			if got, ok := d.Read("b"); ok {
				t.Fatalf("read %q from %q", got, damaged)
			}
			if kept, err := os.ReadFile(path + ".corrupt"); err != nil || !bytes.Equal(kept, damaged) {
				t.Fatalf("set aside %q (%v), want %q", kept, err, damaged)
			}
		}
	}
	must(t, d.Write("nonsense", []byte("?")))
	d.Discard("nonsense", errors.New("not JSON"))
	if got := fmt.Sprint(d.Status().SetAside, d.List("")); got != "[b.blob nonsense.blob] []" {
		t.Errorf("set aside and left: %s", got)
	}
}

func TestAJournalKeepsWhatPrecedesAFault(t *testing.T) {
	first := appendRecord(nil, []byte("first"))
	sound := appendRecord(slices.Clone(first), []byte("the second, long record"))
	for _, i := range []int{len(first) + 1, len(first) + 7, len(first) + headerSize, len(sound) - 1} {
		flipped := slices.Clone(sound)
		flipped[i] ^= 1
		for corrupt, content := range [][]byte{sound[:i], flipped} {
			path := t.TempDir()
			must(t, os.WriteFile(filepath.Join(path, "j.journal"), content, 0o600))
			d := open(t, path)
			d.Journal("j").Append([]byte("next"))
			if got := d.Status().SetAside; len(got) != corrupt {
				t.Errorf("for %q, set aside %v", content, got)
			}
			expectRecords(t, reopen(t, d), "first", "next")
		}
	}
}

// limitFileSize makes writes past size fail half way, as on a full disk.
func limitFileSize(t *testing.T, size uint64) (lift func()) {
	var old syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &old))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: old.Max}))
	lift = func() { must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &old)) }
	t.Cleanup(lift)
	return lift
}

func TestAFullDiskIsReportedOnceAndCaughtUpWith(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		core, logs := observer.New(zap.InfoLevel)
		failures := make(chan error, 100)
		d, err := Open(t.TempDir(), Options{Log: zap.New(core), OnWrite: func(err error) {
			if err != nil {
				failures <- err
			}
		}})
		must(t, err)
		defer d.Close()
		must(t, d.Write("b", []byte("old")))
		d.Journal("j").Append([]byte("before"))

		large := strings.Repeat("x", 2<<20)
		lift := limitFileSize(t, 1<<20)
		if d.Write("b", []byte(large)) == nil {
			t.Fatal("the write succeeded")
		}
		d.Journal("j").Append([]byte(large))
		d.Journal("j").Append([]byte("after"))
		time.Sleep(upkeepInterval)
		synctest.Wait()
		expectBlob(t, d, "b", large)
		expectRecords(t, d, "before", large, "after")
		if s := d.Status(); s.Error == "" || s.WriteFailures != 4 || len(failures) != 4 {
			t.Errorf("status %+v after %d failures", s, len(failures))
		}

		// A crash now would find the old content, and no gap in the journal.
		crashed := t.TempDir()
		must(t, os.CopyFS(crashed, os.DirFS(d.path)))
		restarted := open(t, crashed)
		expectBlob(t, restarted, "b", "old")
		expectRecords(t, restarted, "before")

		lift()
		time.Sleep(upkeepInterval)
		synctest.Wait()
		if s := d.Status(); s.Error != "" || logs.Len() != 2 {
			t.Errorf("status %+v, with logs %v", s, logs.All())
		}
		d = reopen(t, d)
		expectBlob(t, d, "b", large)
		expectRecords(t, d, "before", large, "after")
	})
}

func TestAnUnusableDirectoryIsTakenOnceItWorks(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(obstacle, nil, 0o600))
	d := open(t, filepath.Join(obstacle, "state"))
	d.Journal("j").Append([]byte("record"))
	if d.Write("b", []byte("blob")) == nil || d.Status().Error == "" || len(d.List("")) != 1 {
		t.Errorf("status %+v, blobs %v", d.Status(), d.List(""))
	}
	must(t, os.Remove(obstacle))
	d = reopen(t, d)
	expectBlob(t, d, "b", "blob")
	expectRecords(t, d, "record")
}

func TestADeletedDirectoryIsLockedAndFilledAgain(t *testing.T) {
	d := open(t, filepath.Join(t.TempDir(), "state"))
	must(t, d.Write("read", []byte("old")))
	d = reopen(t, d)
	expectBlob(t, d, "read", "old")
	for _, name := range []string{"written", "read again", "replaced", "removed"} {
		must(t, d.Write(name, []byte("old")))
	}
	d.Journal("j").Append([]byte("before"))

	must(t, os.RemoveAll(d.path))
	d.Journal("j").Append([]byte("after"))
	expectBlob(t, d, "read again", "old")
	must(t, d.Write("replaced", []byte("new")))
	must(t, d.Remove("removed"))
	if _, err := Open(d.path, Options{}); !errors.Is(err, ErrInUse) {
		t.Errorf("a second Open returned %v", err)
	}

	d = reopen(t, d)
	expectRecords(t, d, "before", "after")
	for name, want := range map[string]string{"read": "old", "written": "old", "read again": "old", "replaced": "new"} {
		expectBlob(t, d, name, want)
	}
	if _, found := d.Read("removed"); found {
		t.Error("a removed blob is back")
	}
}

func TestAnUnreadableFileIsSetAsideAndNotOverwritten(t *testing.T) {
	path := t.TempDir()
	files := []string{"b.blob", "j.journal"}
	for _, file := range files {
		must(t, os.Mkdir(filepath.Join(path, file), 0o700)) // not even root can read this as a file
	}
	d := open(t, path)
	d.Read("b")
	must(t, d.Write("b", []byte("new")))
	d.Journal("j").Append([]byte("new"))
	if status := d.Status(); status.Error != "" || !slices.Equal(status.SetAside, files) {
		t.Errorf("got the status %+v", status)
	}
	expectRecords(t, reopen(t, d), "new")
}

func TestKillLosesNothingThatWasConfirmed(t *testing.T) {
	record := func(n int) []byte { return bytes.Repeat([]byte{byte(n)}, 100_000) }
	if path := os.Getenv("STATE_TEST_WRITE_TO"); path != "" {
		d := open(t, path)
		for n, j := len(d.Journal("j").Records()), d.Journal("j"); n < 250; n++ {
			j.Append(record(n))
			must(t, d.Write("b", record(n)))
			fmt.Println(n)
		}
		return
	}
	path := t.TempDir()
	for round := range 4 {
		writer := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env = append(os.Environ(), "STATE_TEST_WRITE_TO="+path)
		output, err := writer.StdoutPipe()
		must(t, err)
		must(t, writer.Start())
		confirmed := -1
		for lines, seen := bufio.NewScanner(output), 0; seen <= round && lines.Scan(); seen++ {
			confirmed, _ = strconv.Atoi(lines.Text())
		}
		must(t, writer.Process.Kill())
		_ = writer.Wait() // it was killed

		d := open(t, path)
		records := d.Journal("j").Records()
		blob, ok := d.Read("b")
		leftovers, _ := filepath.Glob(filepath.Join(path, tempPrefix+"*"))
		if !ok || int(blob[0]) < confirmed || len(records) <= confirmed || len(leftovers)+len(d.Status().SetAside) > 0 {
			t.Fatalf("after %d was confirmed: blob %.1q, %d records, leftovers %v, %+v", confirmed, blob, len(records), leftovers, d.Status())
		}
		d.Close()
	}
}

func TestDefaultPathFollowsTheSetOfSources(t *testing.T) {
	path := func(sources ...string) string {
		p, err := DefaultPath(sources...)
		must(t, err)
		return p
	}
	t.Setenv("HOME", "/home/someone")
	t.Setenv("XDG_STATE_HOME", "relative")
	if got := filepath.Dir(path("/a")); got != "/home/someone/.local/state/xdspilot" {
		t.Errorf("got %s", got)
	}
	t.Setenv("XDG_STATE_HOME", "/var/lib")
	if p := path("/a", "/b"); filepath.Dir(p) != "/var/lib/xdspilot" || p != path("/b", "/a", "/a") || p == path("/a/b") {
		t.Errorf("got %s, %s and %s", p, path("/b", "/a", "/a"), path("/a/b"))
	}
}
