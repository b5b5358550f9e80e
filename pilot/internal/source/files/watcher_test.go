package files

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fsnotify/fsnotify"
	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testPatience = time.Minute

// scene is a temporary directory, and what a watcher has said of files in it.
type scene struct {
	testing.TB
	dir     string
	watcher *Watcher
	batches chan []source.Batch
	files   map[string]string // content, or "!" for an error
	last    source.Batch      // of all paths together
}

func newScene(t testing.TB, files ...string) *scene {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	s := &scene{TB: t, dir: t.TempDir(), batches: make(chan []source.Batch, 10_000), files: map[string]string{}}
	s.write(files...)
	return s
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) path(name string) string { return filepath.Join(s.dir, name) }

// write writes files, given as name=content, in place.
func (s *scene) write(files ...string) {
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		s.must(os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
		s.must(os.WriteFile(s.path(name), []byte(content), 0o600))
	}
}

func (s *scene) rename(from, to string) { s.must(os.Rename(s.path(from), s.path(to))) }
func (s *scene) remove(name string)     { s.must(os.RemoveAll(s.path(name))) }

// link points a link at a target in one step.
func (s *scene) link(name, target string) {
	s.must(os.Symlink(target, s.path(".link")))
	s.rename(".link", name)
}

// watch starts a watcher that depends on events alone, unless opts say otherwise.
func (s *scene) watch(opts Options, names ...string) {
	s.watchWith(opts, names, func(ctx context.Context, handle func([]source.Batch)) { s.watcher.Run(ctx, handle) })
}

func (s *scene) watchWith(opts Options, names []string, run func(context.Context, func([]source.Batch))) {
	if opts.Rescan == 0 {
		opts.Rescan = time.Hour
	}
	var paths []string
	for _, name := range names {
		paths = append(paths, s.path(name))
	}
	var err error
	s.watcher, err = NewWatcher(paths, opts)
	s.must(err)
	go run(s.Context(), func(b []source.Batch) { s.batches <- b })
	s.Cleanup(func() { <-s.watcher.stopped })
}

// describe renders a batch as name=content, name! for an error, and -name.
func (s *scene) describe(batches []source.Batch) string {
	var b source.Batch
	for _, batch := range batches {
		b.Changed, b.Removed, b.Err = append(b.Changed, batch.Changed...), append(b.Removed, batch.Removed...), errors.Join(b.Err, batch.Err)
	}
	var parts []string
	for _, doc := range b.Changed {
		name := strings.TrimPrefix(doc.Name, s.dir+"/")
		if s.files[name] = "=" + string(doc.Data); doc.Err != nil {
			s.files[name] = "!"
		}
		parts = append(parts, name+s.files[name])
	}
	for _, name := range b.Removed {
		name = strings.TrimPrefix(name, s.dir+"/")
		delete(s.files, name)
		parts = append(parts, "-"+name)
	}
	for _, batch := range batches {
		if batch.Err != nil {
			parts = append(parts, "("+strings.TrimPrefix(batch.Part, s.dir+"/")+" fails)")
		}
	}
	s.last = b
	return strings.Join(parts, " ")
}

func (s *scene) next() string {
	s.Helper()
	select {
	case b := <-s.batches:
		return s.describe(b)
	case <-time.After(testPatience):
		s.Fatalf("no batch came; the files are %v", s.files)
		return ""
	}
}

func (s *scene) expect(want string) {
	s.Helper()
	if got := s.next(); got != want {
		s.Fatalf("got the batch %q, want %q", got, want)
	}
}

// reach takes batches until the files are as given. It is for changes of several
// steps, which a busy machine may spread over several batches.
func (s *scene) reach(files ...string) {
	s.Helper()
	want := map[string]string{}
	for _, file := range files {
		name, content, _ := strings.Cut(file, "=")
		want[name] = "=" + content
	}
	for !maps.Equal(s.files, want) {
		s.next()
	}
}

func (s *scene) expectNothing() {
	s.Helper()
	s.must(s.watcher.ReadNow(s.Context()))
	if len(s.batches) > 0 {
		s.Fatalf("got the batch %q, want none", s.next())
	}
}

// save replaces a file in one step.
func (s *scene) save(file string) {
	name, content, _ := strings.Cut(file, "=")
	s.write(".saving=" + content)
	s.rename(".saving", name)
}

func TestOnlyWhatChangedIsDelivered(t *testing.T) {
	s := newScene(t, "c/a.yaml=1", "c/B.YML=2", "c/deep/er/c.json=3", "c/README.md=x", "c/.git/x.yaml=x")
	s.watch(Options{}, "c")
	s.expect("c/B.YML=2 c/a.yaml=1 c/deep/er/c.json=3")
	s.save("c/a.yaml=4")
	s.expect("c/a.yaml=4")
	s.save("c/a.yaml=4")
	s.write("c/.a.yaml.swp=x", "c/a.yaml~=x", "c/#a.yaml#=x", "c/4913=x", "c/a.yaml.orig=x", "c/a.yaml___jb_tmp___=x")
	s.link("c/.#a.yaml", "user@host.1")
	s.expectNothing()
	s.remove("c/B.YML")
	s.expect("-c/B.YML")
}

func TestSubdirectoriesComeMoveAndGo(t *testing.T) {
	s := newScene(t, "c/a.yaml=1")
	s.watch(Options{}, "c")
	s.expect("c/a.yaml=1")
	s.write("c/new/deep/b.yaml=2")
	s.reach("c/a.yaml=1", "c/new/deep/b.yaml=2")
	s.rename("c/new", "c/moved")
	s.reach("c/a.yaml=1", "c/moved/deep/b.yaml=2")
	s.save("c/moved/deep/b.yaml=3")
	s.expect("c/moved/deep/b.yaml=3")
	s.remove("c/moved")
	s.reach("c/a.yaml=1")
}

func TestEveryConfigMapSwapIsSeenAsOneChange(t *testing.T) {
	for _, path := range []string{"c", "c/a.yaml"} {
		t.Run(path, func(t *testing.T) {
			s := newScene(t, "c/..0/a.yaml=0", "c/..0/b.yaml=0", "c/..0/same.yaml=x")
			s.link("c/..data", "..0")
			for _, name := range []string{"a.yaml", "b.yaml", "same.yaml"} {
				s.link("c/"+name, "..data/"+name)
			}
			s.watch(Options{}, path)
			s.next()
			for i := 1; i <= 3; i++ {
				s.write(fmt.Sprintf("c/..%d/a.yaml=%[1]d", i), fmt.Sprintf("c/..%d/b.yaml=%[1]d", i), fmt.Sprintf("c/..%d/same.yaml=x", i))
				s.link("c/..data", fmt.Sprint("..", i))
				s.remove(fmt.Sprint("c/..", i-1))
				want := fmt.Sprint("c/a.yaml=", i)
				if path == "c" {
					want += fmt.Sprint(" c/b.yaml=", i)
				}
				s.expect(want)
			}
		})
	}
}

func TestGitSyncSwapsALinkAboveThePath(t *testing.T) {
	s := newScene(t, "repo/.worktrees/1/envoy/a.yaml=1", "repo/.worktrees/1/envoy/old.yaml=x", "repo/.worktrees/2/envoy/a.yaml=2")
	s.link("repo/current", ".worktrees/1")
	s.watch(Options{}, "repo/current/envoy")
	s.next()
	s.link("repo/current", s.path("repo/.worktrees/2"))
	s.expect("repo/current/envoy/a.yaml=2 -repo/current/envoy/old.yaml")
	s.save("repo/.worktrees/2/envoy/a.yaml=3")
	s.expect("repo/current/envoy/a.yaml=3")
}

func TestTheDirectoryAroundAFileIsSwapped(t *testing.T) {
	s := newScene(t, "c/a.yaml=1", "next/a.yaml=2")
	s.watch(Options{}, "c/a.yaml")
	s.expect("c/a.yaml=1")
	s.rename("c", "old")
	s.rename("next", "c")
	s.reach("c/a.yaml=2")
	s.save("c/a.yaml=3")
	s.reach("c/a.yaml=3")
}

// fsnotify reports an error for a directory that is gone by the time it hears of
// its move. Each round has it do so just as the watcher renews its watches.
func TestDirectoriesThatAreMovedAndDeletedDoNotStopTheWatcher(t *testing.T) {
	s := newScene(t, "c/a.yaml=0")
	makeDirs := func() {
		for i := range 10 {
			s.must(os.Mkdir(s.path(fmt.Sprint("c/", i)), 0o700))
		}
	}
	makeDirs()
	resume := make(chan struct{})
	s.watchWith(Options{}, []string{"c"}, func(ctx context.Context, handle func([]source.Batch)) {
		s.watcher.Run(ctx, func(b []source.Batch) {
			handle(b)
			select {
			case <-resume:
			case <-ctx.Done():
			}
		})
	})
	var readers sync.WaitGroup
	s.Cleanup(readers.Wait)
	s.expect("c/a.yaml=0")
	for round := 1; round <= 30; round++ {
		for i := range 10 {
			s.rename(fmt.Sprint("c/", i), "old")
			s.remove("old")
		}
		makeDirs()
		file := fmt.Sprint("c/a.yaml=", round)
		s.save(file)
		readers.Go(func() { _ = s.watcher.ReadNow(t.Context()) })
		resume <- struct{}{}
		s.expect(file)
	}
}

func TestARenameBetweenLookingAndWatchingDoesNoHarm(t *testing.T) {
	s := newScene(t, "a/1.yaml=1", "b/2.yaml=2")
	notify, err := fsnotify.NewWatcher()
	s.must(err)
	defer notify.Close()
	w := newWatches(notify, zap.NewNop())
	s.link("current", "a")
	w.add(s.path("current"))
	w.add(s.path("b"))
	s.link("current", "b")
	s.must(notify.Add(s.path("current"))) // as add does, having just seen the old directory
	w.endRound()

	w.add(s.path("current"))
	s.write("b/3.yaml=3")
	if event := <-notify.Events; filepath.Dir(event.Name) != s.path("current") {
		t.Errorf("got the event %v", event)
	}
}

func TestLinksAreFollowed(t *testing.T) {
	s := newScene(t, "c/a.yaml=1", "elsewhere/file.txt=2", "elsewhere/dir/b.yaml=3")
	s.link("c/file.yaml", "../elsewhere/file.txt")
	s.link("c/dir", "../elsewhere/dir")
	s.link("c/cycle", ".")
	s.link("c/loop.yaml", "loop.yaml")
	s.watch(Options{}, "c")
	s.expect("c/a.yaml=1 c/dir/b.yaml=3 c/file.yaml=2 c/loop.yaml!")
	s.save("elsewhere/file.txt=4")
	s.expect("c/file.yaml=4")
	s.save("elsewhere/dir/b.yaml=5")
	s.expect("c/dir/b.yaml=5")

	// A link that leads nowhere is a fault; only removing the link is a deletion.
	s.remove("elsewhere/file.txt")
	s.expect("c/file.yaml!")
	s.rename("elsewhere/dir", "elsewhere/away")
	s.expect("(c fails)")
	s.remove("c/dir")
	s.expect("-c/dir/b.yaml")
}

func TestAMissingOrEmptyPathDeletesNothing(t *testing.T) {
	s := newScene(t, "staged/a.yaml=1", "staged/b.yaml=2", "next/a.yaml=3")
	s.watch(Options{}, "not/yet/c")
	s.expect("(not/yet/c fails)")
	s.must(os.MkdirAll(s.path("not/yet"), 0o700))
	s.rename("staged", "not/yet/c")
	s.expect("not/yet/c/a.yaml=1 not/yet/c/b.yaml=2")

	s.rename("not/yet/c", "staged")
	s.expect("(not/yet/c fails)")
	s.must(os.Mkdir(s.path("not/yet/c"), 0o700))
	s.expect("(not/yet/c fails)")
	if !errors.Is(s.last.Err, ErrNoFiles) {
		t.Errorf("the error is %v", s.last.Err)
	}
	s.remove("not/yet/c")
	s.rename("next", "not/yet/c")
	s.reach("not/yet/c/a.yaml=3")
	s.save("not/yet/c/a.yaml=4")
	s.expect("not/yet/c/a.yaml=4")
}

func TestAllowEmptyLetsTheLastFileGo(t *testing.T) {
	s := newScene(t, "c/a.yaml=1")
	s.watch(Options{AllowEmpty: true}, "c")
	s.next()
	s.remove("c/a.yaml")
	s.expect("-c/a.yaml")
}

// The two steps of such a save are taken here while the watcher holds its batch,
// so that the outcome does not depend on how fast the test runs.
func TestASaveThatMovesTheOldFileAwayIsNoDeletion(t *testing.T) {
	s := newScene(t, "c/a.yaml=1", "c/b.yaml=2")
	w := &Watcher{tree: newTree([]string{s.path("c")}, Options{}.withDefaults(), newWatches(nil, nil)), dirty: map[*entry]struct{}{}}
	look := func() { w.markAll(); w.refresh() }
	take := func() string { b, _ := w.tree.changes.take(w.tree.sources); return s.describe(b) }
	look()
	take()
	s.rename("c/a.yaml", "c/a.yaml~")
	start := time.Now()
	look()
	if wait := w.untilRemovalsStand(); wait < removalGrace-time.Since(start) && time.Since(start) < removalGrace {
		t.Errorf("the removal stands after %v", wait)
	}
	s.write("c/a.yaml=3")
	look()
	if wait, got := w.untilRemovalsStand(), take(); wait != 0 || got != "c/a.yaml=3" {
		t.Errorf("got %q after %v", got, wait)
	}
}

func TestAFileIsNotReadWhileItIsWritten(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells whether a file is open for writing")
	}
	s := newScene(t, "c/a.yaml=old", "c/other.yaml=0")
	s.watch(Options{}, "c")
	s.next()
	file, err := os.Create(s.path("c/a.yaml"))
	s.must(err)
	for i, part := range []string{"", "first,", "second"} {
		_, err = file.WriteString(part)
		s.must(err)
		// That another file gets through shows that this write has been seen.
		other := fmt.Sprint("c/other.yaml=", i+1)
		s.save(other)
		s.expect(other)
	}
	s.must(s.watcher.ReadNow(s.Context()))
	if s.expect("c/a.yaml!"); !errors.Is(s.last.Changed[0].Err, errUnfinished) {
		t.Errorf("reading now gave %v", s.last.Changed[0].Err)
	}
	s.must(file.Close())
	s.expect("c/a.yaml=first,second")
}

func TestAnEmptyFileIsDeliveredAndAnOversizedOneIsAnError(t *testing.T) {
	s := newScene(t, "c/a.yaml=1234")
	s.watch(Options{MaxFileSize: 4}, "c")
	s.expect("c/a.yaml=1234")
	s.save("c/a.yaml=")
	s.expect("c/a.yaml=")
	s.save("c/a.yaml=12345")
	if s.expect("c/a.yaml!"); !errors.Is(s.last.Changed[0].Err, ErrTooLarge) {
		t.Errorf("got %v, want %v", s.last.Changed[0].Err, ErrTooLarge)
	}
	s.save("c/a.yaml=1234")
	s.expect("c/a.yaml=1234")
	if err := tooLarge(4); !strings.HasSuffix(err.Error(), "--max-file-size") {
		t.Errorf("%q does not name the flag that sets the limit", err)
	}
}

func TestAGitCheckoutIsOneChange(t *testing.T) {
	s := newScene(t)
	git := func(args ...string) {
		cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "maintenance.auto=false"}, args...)...)
		cmd.Dir, cmd.Env = s.dir, []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("git %v: %v\n%s", args, err, output)
		}
	}
	git("init")
	for version := range 2 {
		s.remove("c")
		for i := range 300 {
			n := i + 50*version
			s.write(fmt.Sprintf("c/%d/%d.yaml=%d", n/20, n, version))
		}
		git("add", ".")
		git("commit", "-m", "version")
	}
	s.watch(Options{}, "c")
	s.next()
	git("checkout", "HEAD~")
	if s.next(); len(s.last.Changed) != 300 || len(s.last.Removed) != 50 {
		t.Errorf("the batch has %d changes and %d removals, want 300 and 50", len(s.last.Changed), len(s.last.Removed))
	}
}

func TestChangesWithoutEventsAreFound(t *testing.T) {
	for _, by := range []string{"rescan", "overflow", "ReadNow"} {
		t.Run(by, func(t *testing.T) {
			s := newScene(t, "c/a.yaml=1", "c/b.yaml=1")
			var opts Options
			if by == "rescan" {
				opts.Rescan = 10 * time.Millisecond
			}
			deaf, err := fsnotify.NewWatcher()
			s.must(err)
			defer deaf.Close()
			faults := make(chan error)
			s.watchWith(opts, []string{"c"}, func(ctx context.Context, handle func([]source.Batch)) { s.watcher.run(ctx, deaf, nil, faults, handle) })
			s.next()

			// Neither the size nor the time of modification gives this edit away.
			info, err := os.Stat(s.path("c/a.yaml"))
			s.must(err)
			s.write("c/a.yaml=2")
			s.must(os.Chtimes(s.path("c/a.yaml"), info.ModTime(), info.ModTime()))
			switch by {
			case "overflow":
				faults <- fsnotify.ErrEventOverflow
			case "ReadNow":
				if s.must(s.watcher.ReadNow(t.Context())); len(s.batches) == 0 {
					t.Error("ReadNow returned before the handler")
				}
			}
			s.expect("c/a.yaml=2")
		})
	}
}

func TestAnyEditsEndEqualToAScan(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newScene(t, "c/keep.yaml=x")
			s.watch(Options{}, "c")
			random := rand.New(rand.NewPCG(seed, 0))
			dir := func() string { return s.path([]string{"c/x", "c/y", "c/x/z", "c/y/z"}[random.IntN(4)]) }
			file := func() string { return filepath.Join(dir(), []string{"a.yaml", "b.yaml"}[random.IntN(2)]) }
			for round := range 4 {
				for step := range 25 {
					// Many of these fail, for want of what they act on.
					switch name := file(); random.IntN(8) {
					case 0:
						_ = os.RemoveAll(dir())
					case 1:
						_ = os.Rename(dir(), dir())
					case 2:
						_ = os.Rename(name, file())
					case 3:
						_ = os.Remove(name)
					default:
						s.write(fmt.Sprint(strings.TrimPrefix(name, s.dir), "=", round, ".", step))
					}
				}
				scan := &scene{TB: t, dir: s.dir, files: map[string]string{}}
				s.reach(strings.Fields(scan.describe(Scan([]string{s.path("c")}, Options{})))...)
			}
		})
	}
}

func TestScan(t *testing.T) {
	s := newScene(t, "c/a.yaml=1", "c/sub/b.yaml=2", "envoy.conf=3")
	read, write, err := os.Pipe()
	s.must(err)
	defer read.Close()
	_, err = write.WriteString("4")
	s.must(errors.Join(err, write.Close()))
	pipe := fmt.Sprint("/dev/fd/", read.Fd())

	got := s.describe(Scan([]string{s.path("c"), s.path("c/sub"), s.path("envoy.conf"), s.path("missing"), pipe}, Options{}))
	for _, want := range []string{"c/a.yaml=1 c/sub/b.yaml=2 envoy.conf=3", "(missing fails)", pipe + "=4"} {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, which lacks %q", got, want)
		}
	}
}

func TestAPathSpelledTwiceIsReadOnce(t *testing.T) {
	s := newScene(t, "c/a.yaml=1")
	batches := Scan([]string{s.path("c"), s.path("c") + "/", s.dir + "/./c"}, Options{})
	if len(batches) != 1 || len(batches[0].Changed) != 1 || batches[0].Err != nil {
		t.Errorf("got %+v", batches)
	}
}

// BenchmarkSave reports the time from a save to its batch, among few and many files.
func BenchmarkSave(b *testing.B) {
	for _, count := range []int{100, 10_000} {
		b.Run(fmt.Sprint("files=", count), func(b *testing.B) {
			s := newScene(b)
			for i := range count {
				s.write(fmt.Sprintf("c/%d.yaml=x", i))
			}
			s.watch(Options{}, "c")
			s.next()
			for i := 0; b.Loop(); i++ {
				b.StopTimer()
				time.Sleep(2 * burstGap)
				b.StartTimer()
				s.save(fmt.Sprint("c/0.yaml=", i))
				s.next()
			}
		})
	}
}
