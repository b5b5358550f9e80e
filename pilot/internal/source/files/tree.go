package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// tree mirrors what is below the paths, so that one entry can be looked at again
// without the others.
type tree struct {
	sources     []*watchedPath
	maxFileSize int64
	watches     *watches // nil for a scan that is made once
	changes     changes
	// unfinished has the files that were being written when last looked at.
	unfinished map[*entry]struct{}
	// impatient reports such a file as an error, where a batch cannot wait for it any longer.
	impatient bool
}

// watchedPath is one of the paths that were given.
type watchedPath struct {
	path   string // as given
	abs    string
	root   *entry
	files  int              // delivered, and not removed
	faults map[*entry]error // directories that are missing or cannot be listed
	health string           // its error, as last delivered
	gitDir string           // of the repository that it lies in, if any
}

// entry is a name in a directory, or one of the paths.
type entry struct {
	source *watchedPath
	parent *entry
	name   string // for documents and messages
	// real is the path with all links resolved. via lists real and each link that
	// was followed to it, since a change to any of those can change this entry.
	real     string
	via      []string
	children map[string]*entry // nil unless it is a directory
	stamp    stamp             // of a file, when last read
	written  time.Time         // when an event last told of a write in place
	dropped  bool
}

func (e *entry) mayBeDir() bool { return e.children != nil || e.parent != nil && !isConfigName(e.name) }

func newTree(paths []string, opts Options, w *watches) *tree {
	t := &tree{
		maxFileSize: opts.MaxFileSize,
		watches:     w,
		changes:     changes{allowEmpty: opts.AllowEmpty, delivered: map[string]digest{}, pending: map[string]change{}},
		unfinished:  map[*entry]struct{}{},
	}
	for _, path := range paths {
		abs, err := filepath.Abs(path)
		if err != nil {
			abs = path // with no working directory, it will be reported as missing
		}
		if slices.ContainsFunc(t.sources, func(s *watchedPath) bool { return s.abs == abs }) {
			continue
		}
		s := &watchedPath{path: path, abs: abs, faults: map[*entry]error{}}
		s.root = &entry{source: s, name: filepath.Clean(path)}
		t.sources = append(t.sources, s)
	}
	return t
}

// fault returns one of the path's errors, or nil. The choice is stable, so that status does not flicker.
func (s *watchedPath) fault() error {
	var first *entry
	for e := range s.faults {
		if first == nil || e.name < first.name {
			first = e
		}
	}
	return s.faults[first]
}

// visit brings an entry, and all below it, up to date. With reread, a file is
// read even if its size and times are as they were.
func (t *tree) visit(e *entry, reread bool) {
	if e.dropped {
		return
	}
	isRoot := e.parent == nil
	dir, rest := string(filepath.Separator), e.source.abs
	if !isRoot {
		dir, rest = e.parent.real, filepath.Base(e.name)
	}
	found := resolve(dir, rest, t.watches)
	e.real = found.real
	t.watches.relink(e, found.via)
	if _, failed := e.source.faults[e]; failed {
		delete(e.source.faults, e)
		t.changes.lastRemoval = time.Now() // its files get a new grace period in which to return
	}
	delete(t.unfinished, e)
	if isRoot && t.watches != nil {
		e.source.gitDir = findGitDir(e.real)
	}

	switch {
	case !isRoot && !found.linked && errors.Is(found.err, fs.ErrNotExist):
		t.drop(e)
	case found.err != nil && (isRoot || e.children != nil || !found.linked && !isConfigName(e.name)):
		t.fail(e, found.err)
	case found.err == nil && found.info.IsDir():
		t.visitDir(e)
	case isRoot || isConfigName(e.name):
		t.dropChildren(e)
		t.visitFile(e, found, reread)
	case found.linked:
		t.dropChildren(e) // the link itself stays watched, as it may lead to a directory later
	default:
		t.drop(e)
	}
}

func (t *tree) visitDir(e *entry) {
	for above := e.parent; above != nil; above = above.parent {
		if above.real == e.real {
			t.dropChildren(e) // it links to a directory above it, whose files are read already
			return
		}
	}
	if e.children == nil {
		t.forgetFile(e)
		e.children = map[string]*entry{}
	}
	t.watches.add(e.real) // before listing, so that no new file slips between
	listing, err := os.ReadDir(e.real)
	if err != nil {
		t.fail(e, err)
		return
	}
	for _, item := range listing {
		if !item.Type().IsRegular() || isConfigName(item.Name()) {
			t.child(e, item.Name())
		}
	}
	for _, child := range e.children {
		t.visit(child, false)
	}
}

// child returns the entry for a name in a directory, or nil if it is not wanted.
func (t *tree) child(dir *entry, base string) *entry {
	if e := dir.children[base]; e != nil || isIgnoredName(base) {
		return e
	}
	e := &entry{source: dir.source, parent: dir, name: filepath.Join(dir.name, base)}
	// A path given inside another keeps its files, or they would be read twice.
	for _, s := range t.sources {
		if s.root.name == e.name || s != dir.source && s.abs == filepath.Join(dir.real, base) {
			return nil
		}
	}
	dir.children[base] = e
	return e
}

func (t *tree) visitFile(e *entry, found resolution, reread bool) {
	var data []byte
	err := found.err
	switch {
	case err != nil:
		err = fmt.Errorf("cannot read the file: %w", cause(err))
		if found.linked {
			err = fmt.Errorf("the link leads to %s: %w", found.real, cause(found.err))
		}
		e.stamp = stamp{}
	case !found.info.Mode().IsRegular():
		err, e.stamp = errors.New("not a regular file"), stamp{}
	case !reread && e.stamp == stampOf(found.info):
		return
	default:
		data, e.stamp, err = readFile(e.real, t.maxFileSize, e.written, t.watches != nil)
	}
	if errors.Is(err, errUnfinished) {
		t.unfinished[e] = struct{}{}
		if !t.impatient {
			t.changes.keep(e.name)
			return
		}
	}
	t.changes.put(e.source, e.name, data, err)
}

// fail records that a directory or a path cannot be read. What it held counts
// as removed, which takes effect only if it is still missing after the fault.
func (t *tree) fail(e *entry, err error) {
	e.source.faults[e] = fmt.Errorf("%s: %w", e.name, cause(err))
	t.forgetFile(e)
	for _, child := range e.children {
		t.drop(child)
	}
}

func (t *tree) drop(e *entry) {
	t.dropChildren(e)
	t.forgetFile(e)
	t.watches.relink(e, nil)
	delete(e.source.faults, e)
	delete(e.parent.children, filepath.Base(e.name))
	e.dropped = true
}

func (t *tree) dropChildren(e *entry) {
	for _, child := range e.children {
		t.drop(child)
	}
	e.children = nil
}

func (t *tree) forgetFile(e *entry) {
	e.stamp = stamp{}
	delete(t.unfinished, e)
	t.changes.remove(e.source, e.name)
}

// cause strips the operation and the path from an error, since the message names the path already.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
