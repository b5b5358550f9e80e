package state

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *Dir {
	t.Helper()
	d, err := Open(path, Options{})
	must(t, err)
	t.Cleanup(func() { shut(d) })
	return d
}

// shut closes d, however slow the machine is.
func shut(d *Dir) {
	d.Close()
	<-d.writerDone
}

func reopen(t *testing.T, d *Dir) *Dir {
	t.Helper()
	shut(d)
	return open(t, d.lock.dir)
}

// synced waits until b is saved, however slow the machine is.
func synced(t testing.TB, b *Bucket) {
	t.Helper()
	err := b.Sync(t.Context())
	for ; errors.Is(err, errStalled); err = b.Sync(t.Context()) {
		time.Sleep(10 * time.Millisecond)
	}
	must(t, err)
}

// crashCopy returns a directory with what a crash would leave of path now.
func crashCopy(t *testing.T, path string) string {
	t.Helper()
	crashed := t.TempDir()
	must(t, os.CopyFS(crashed, os.DirFS(path)))
	return crashed
}

func values(pairs ...string) map[string][]byte {
	m := map[string][]byte{}
	for i := 0; i < len(pairs); i += 2 {
		m[pairs[i]] = []byte(pairs[i+1])
	}
	return m
}

func expect(t *testing.T, d *Dir, bucket string, pairs ...string) {
	t.Helper()
	if got, want := d.Bucket(bucket).All(), values(pairs...); !maps.EqualFunc(got, want, bytes.Equal) {
		t.Errorf("bucket %s has %.20q, want %.20q", bucket, got, want)
	}
}

func expectRecords(t *testing.T, d *Dir, bucket string, want ...string) {
	t.Helper()
	if got := d.Bucket(bucket).Journal().Records(); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Errorf("journal %s holds %.20q, want %.20q", bucket, got, want)
	}
}

// afterUpkeep advances the clock of a synctest bubble past the next upkeep.
func afterUpkeep() {
	time.Sleep(upkeepInterval)
	synctest.Wait()
}

func TestContentSurvivesARestartAndIsPrivate(t *testing.T) {
	d := open(t, filepath.Join(t.TempDir(), "new", "state"))
	b, j := d.Bucket("b"), d.Bucket("j").Journal()
	b.Write(values("replaced", "x"))
	j.Append([]byte("replaced"))
	synced(t, b)
	b.Replace(values("a/../1", "1", "gone", "2", "empty", ""))
	b.Write(map[string][]byte{"gone": nil, "never there": nil})
	j.Replace([][]byte{[]byte("a"), {}})
	j.Append([]byte("b"))

	d = reopen(t, d)
	d.Bucket("j").Journal().Append([]byte("c"))
	expectRecords(t, d, "j", "a", "", "b", "c")
	expect(t, d, "b", "a/../1", "1", "empty", "")
	if b := d.Bucket("b"); b.Get("empty") == nil || b.Get("gone") != nil {
		t.Error("an empty value cannot be told from none")
	}
	shut(d)
	must(t, filepath.Walk(d.lock.dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func TestRandomChangesAreOnDiskAfterSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		d := open(t, t.TempDir())
		for range 40 {
			b, changes := d.Bucket(strconv.Itoa(random.IntN(2))), map[string][]byte{}
			for range random.IntN(60) {
				key := strconv.Itoa(random.IntN(200))
				if changes[key] = nil; random.IntN(3) > 0 {
					changes[key] = bytes.Repeat([]byte{byte(random.Int())}, random.IntN(1<<random.IntN(15)))
				}
			}
			b.change(changes, random.IntN(10) == 0)
			synced(t, b)
			found, err := readDatabase(filepath.Join(crashCopy(t, d.lock.dir), databaseFile))
			must(t, err)
			for name, b := range d.buckets {
				if !maps.EqualFunc(found[name], b.All(), bytes.Equal) {
					t.Fatalf("bucket %s has %d keys, and %d on disk", name, len(b.All()), len(found[name]))
				}
			}
		}
	})
}

func TestOneServerAtATime(t *testing.T) {
	d := open(t, t.TempDir())
	if _, err := Open(d.lock.dir, Options{}); !errors.Is(err, ErrInUse) || !strings.Contains(err.Error(), strconv.Itoa(os.Getpid())) {
		t.Errorf("a second Open returned %v", err)
	}
	next := reopen(t, d)
	d.Bucket("b").Put("late", []byte("x"))
	if err := d.Bucket("b").Sync(t.Context()); !errors.Is(err, errClosed) {
		t.Errorf("a closed directory returned %v", err)
	}
	expect(t, reopen(t, next), "b")
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	path := t.TempDir()
	must(t, os.WriteFile(filepath.Join(path, formatFile), fmt.Appendln(nil, format+1), 0o600))
	for range 2 {
		if _, err := Open(path, Options{}); !errors.Is(err, ErrFormat) {
			t.Errorf("Open returned %v", err)
		}
	}
}

func TestACorruptDatabaseIsSetAsideAndItsSoundBucketsKept(t *testing.T) {
	d := open(t, t.TempDir())
	d.Bucket("hit").Write(values("a", "precious", "b", "beside it"))
	d.Bucket("spared").Write(values("a", "sound"))
	shut(d)
	path := filepath.Join(d.lock.dir, databaseFile)
	data, err := os.ReadFile(path)
	must(t, err)
	data = bytes.ReplaceAll(data, []byte("precious"), []byte("previous"))
	must(t, os.WriteFile(path, data, 0o600))

	d = open(t, d.lock.dir)
	if kept, _ := os.ReadFile(path + ".corrupt"); !bytes.Equal(kept, data) || fmt.Sprint(d.Status().SetAside) != "[state.db]" {
		t.Errorf("set aside %d bytes, with the status %+v", len(kept), d.Status())
	}
	d = reopen(t, d)
	expect(t, d, "hit")
	expect(t, d, "spared", "a", "sound")
}

func TestAnUnreadableDatabaseIsSetAsideAndNotOverwritten(t *testing.T) {
	path := t.TempDir()
	must(t, os.Mkdir(filepath.Join(path, databaseFile), 0o700)) // not even root can read this as a file
	d := open(t, path)
	d.Bucket("b").Put("k", []byte("new"))
	synced(t, d.Bucket("b"))
	if status := d.Status(); status.Error != "" || len(status.SetAside) != 1 {
		t.Errorf("got the status %+v", status)
	}
	expect(t, reopen(t, d), "b", "k", "new")
}

func TestADatabaseThatIsTruncatedInUseIsWrittenAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := open(t, t.TempDir())
		d.Bucket("b").Put("before", []byte("1"))
		synced(t, d.Bucket("b"))
		must(t, os.Truncate(filepath.Join(d.lock.dir, databaseFile), 0))
		d.Bucket("b").Put("after", []byte("2"))
		afterUpkeep()
		expect(t, open(t, crashCopy(t, d.lock.dir)), "b", "before", "1", "after", "2")
	})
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
		b := d.Bucket("b")
		b.Put("k", []byte("old"))
		synced(t, b)

		large := strings.Repeat("x", 2<<20)
		lift := limitFileSize(t, 1<<20)
		for _, key := range []string{"k", "later"} {
			b.Put(key, []byte(large))
			if b.Sync(t.Context()) == nil {
				t.Fatal("the write succeeded")
			}
		}
		afterUpkeep()
		expect(t, d, "b", "k", large, "later", large)
		if s := d.Status(); s.Error == "" || s.WriteFailures != 2 || len(failures) != 2 {
			t.Errorf("status %+v after %d failures", s, len(failures))
		}
		lift()
		expect(t, open(t, crashCopy(t, d.lock.dir)), "b", "k", "old")

		afterUpkeep()
		if s := d.Status(); s.Error != "" || logs.Len() != 2 {
			t.Errorf("status %+v, with logs %v", s, logs.All())
		}
		expect(t, open(t, crashCopy(t, d.lock.dir)), "b", "k", large, "later", large)
	})
}

func TestAStalledDiskDelaysOneSyncAndCostsBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stall := make(chan struct{})
		d, err := Open(t.TempDir(), Options{OnWrite: func(error) { <-stall }}) // this blocks the writer
		must(t, err)
		defer d.Close()
		b := d.Bucket("b")
		b.Put("kept", []byte("v"))
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if err := b.Sync(cancelled); !errors.Is(err, context.Canceled) {
			t.Errorf("with no time to wait, Sync returned %v", err)
		}
		began := time.Now()
		for i := range 10 * unsavedSlack {
			b.Write(map[string][]byte{strconv.Itoa(i - 1): nil, strconv.Itoa(i): {}})
			if err := b.Sync(t.Context()); !errors.Is(err, errStalled) {
				t.Fatalf("Sync returned %v", err)
			}
		}
		if waited := time.Since(began); waited != syncPatience || len(b.unsaved) > 2*unsavedSlack {
			t.Errorf("waited %s, with %d changes queued", waited, len(b.unsaved))
		}
		must(t, d.Bucket("unchanged").Sync(t.Context()))

		close(stall)
		synctest.Wait()
		must(t, b.Sync(t.Context()))
		expect(t, open(t, crashCopy(t, d.lock.dir)), "b", "kept", "v", strconv.Itoa(10*unsavedSlack-1), "")
	})
}

func TestAScrubLeavesNoOldValueOnDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := open(t, t.TempDir())
		b := d.Bucket("b")
		onDisk := func() bool {
			data, err := os.ReadFile(filepath.Join(d.lock.dir, databaseFile))
			must(t, err)
			return bytes.Contains(data, []byte("old key"))
		}
		for _, value := range []string{"old key", "new key"} {
			b.Put("secret", []byte(value))
			synced(t, b)
		}
		if !onDisk() {
			t.Fatal("there is nothing to scrub, so this test shows nothing")
		}
		b.Scrub()
		if afterUpkeep(); onDisk() {
			t.Error("the old value is still in the file")
		}
	})
}

func TestAnUnusableDirectoryIsTakenOnceItWorks(t *testing.T) {
	obstacle := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(obstacle, nil, 0o600))
	d := open(t, filepath.Join(obstacle, "state"))
	d.Bucket("b").Put("k", []byte("v"))
	if d.Bucket("b").Sync(t.Context()) == nil || d.Status().Error == "" {
		t.Errorf("got the status %+v", d.Status())
	}
	must(t, os.Remove(obstacle))
	expect(t, reopen(t, d), "b", "k", "v")
}

func TestADeletedDirectoryIsLockedAndFilledAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := open(t, filepath.Join(t.TempDir(), "state"))
		d.Bucket("untouched").Put("k", []byte("old"))
		d = reopen(t, d)
		for _, deleted := range []string{"", databaseFile} {
			synctest.Wait()
			must(t, os.RemoveAll(filepath.Join(d.lock.dir, deleted)))
			afterUpkeep()
			if _, err := Open(d.lock.dir, Options{}); !errors.Is(err, ErrInUse) {
				t.Errorf("a second Open returned %v", err)
			}
			expect(t, open(t, crashCopy(t, d.lock.dir)), "untouched", "k", "old")
		}
	})
}

func TestKillLosesNothingThatWasConfirmed(t *testing.T) {
	if path := os.Getenv("STATE_TEST_WRITE_TO"); path != "" {
		b := open(t, path).Bucket("b")
		for n := len(b.Get("count")) + 1; n < 250; n++ {
			b.Write(map[string][]byte{"count": make([]byte, n), "large": bytes.Repeat([]byte{byte(n)}, 100_000)})
			synced(t, b)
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
		shut(d)
		count, large := len(d.Bucket("b").Get("count")), d.Bucket("b").Get("large")
		leftovers, _ := filepath.Glob(filepath.Join(path, tempPrefix+"*"))
		if count < confirmed || len(large) == 0 || int(large[0]) != count || len(leftovers)+len(d.Status().SetAside) > 0 {
			t.Fatalf("after %d was confirmed: %d and %.1q, leftovers %v, %+v", confirmed, count, large, leftovers, d.Status())
		}
	}
}

// BenchmarkSave compares a durable change with an append and fsync, which is the
// least that one can cost. A large neighbour must not add to it.
func BenchmarkSave(b *testing.B) {
	value := make([]byte, 2000)
	b.Run("baseline", func(b *testing.B) {
		file, err := os.Create(filepath.Join(b.TempDir(), "log"))
		must(b, err)
		defer file.Close()
		for b.Loop() {
			_, err := file.Write(value)
			must(b, errors.Join(err, file.Sync()))
		}
	})
	for _, neighbour := range []int{0, 10 << 20} {
		b.Run(fmt.Sprint("neighbour=", neighbour), func(b *testing.B) {
			bucket := open(b, b.TempDir()).Bucket("b")
			bucket.Put("a", make([]byte, neighbour))
			synced(b, bucket)
			for b.Loop() {
				bucket.Put("b", value)
				synced(b, bucket)
			}
		})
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

func TestAJournalCanBeWaitedFor(t *testing.T) {
	d, err := Open(t.TempDir(), Options{})
	must(t, err)
	defer d.Close()
	journal := d.Bucket("sets").Journal()
	journal.Append([]byte("record"))
	for err = errStalled; errors.Is(err, errStalled); { // the machine's disk may be slow
		err = journal.Sync(t.Context())
	}
	must(t, err)

	crashed := t.TempDir()
	must(t, os.CopyFS(crashed, os.DirFS(d.Status().Path)))
	next, err := Open(crashed, Options{})
	must(t, err)
	defer next.Close()
	if records := next.Bucket("sets").Journal().Records(); len(records) != 1 {
		t.Errorf("after a crash the journal has %q", records)
	}
}
