package files

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks bounds the links on one path, as Linux does.
const maxLinks = 40

// resolution is where a path leads.
type resolution struct {
	real   string   // the path without links, as far as it exists
	via    []string // each link that was followed, then real
	linked bool
	info   fs.FileInfo
	err    error
}

// resolve follows rest from dir, which is free of links. It differs from
// filepath.EvalSymlinks in naming, and watching, each link that it passes: a
// ConfigMap or git-sync changes everything by swapping one of them.
func resolve(dir, rest string, w *watches) resolution {
	var r resolution
	parts := strings.Split(rest, string(filepath.Separator))
	for {
		r.real = filepath.Join(dir, parts[0])
		r.info, r.err = os.Lstat(r.real)
		isLink := r.err == nil && r.info.Mode()&fs.ModeSymlink != 0
		if r.err == nil && !isLink && len(parts) > 1 {
			dir, parts = r.real, parts[1:]
			continue
		}
		if w.add(filepath.Dir(r.real)) {
			continue // look again, since it may have changed before the watch began
		}
		r.via = append(r.via, r.real)
		if !isLink {
			return r
		}
		r.linked = true
		var target string
		if target, r.err = os.Readlink(r.real); r.err != nil {
			return r
		}
		if len(r.via) > maxLinks {
			r.err = syscall.ELOOP
			return r
		}
		if filepath.IsAbs(target) {
			dir = string(filepath.Separator)
		}
		parts = append(strings.Split(target, string(filepath.Separator)), parts[1:]...)
	}
}
