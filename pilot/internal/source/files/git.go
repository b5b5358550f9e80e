package files

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// staleGitLock is the age past which git's lock is taken for that of a crash, or
// of a commit that waits for its message.
const staleGitLock = 10 * time.Second

const (
	// recentCheckout is how long after HEAD has moved a change of files is put down to that.
	recentCheckout = 10 * time.Second
	shortCommit    = 12
)

// findGitDir returns the git directory of the work tree that path lies in.
func findGitDir(path string) string {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		gitDir := filepath.Join(path, ".git")
		info, err := os.Stat(gitDir)
		if err != nil {
			continue
		}
		if !info.Mode().IsRegular() {
			return gitDir
		}
		// In a linked work tree or a submodule, .git names the directory.
		text, _ := os.ReadFile(gitDir)
		if gitDir = strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:")); filepath.IsAbs(gitDir) {
			return gitDir
		}
		return filepath.Join(path, gitDir)
	}
	return ""
}

// gitIsBusy reports whether git is rewriting the source's work tree. It holds
// this lock from the first file to the last, however slow the machine.
func (s *watchedPath) gitIsBusy() bool {
	if s.gitDir == "" {
		return false
	}
	info, err := os.Stat(filepath.Join(s.gitDir, "index.lock"))
	return err == nil && time.Since(info.ModTime()).Abs() < staleGitLock
}

// recentCommit returns the commit that the work tree has just been moved to, if it has. An older
// HEAD says nothing about an edit, which may not have been committed.
func recentCommit(gitDir string) string {
	if gitDir == "" {
		return ""
	}
	read := func(name string) string {
		text, _ := os.ReadFile(name) // without it, the commit is unknown
		return strings.TrimSpace(string(text))
	}
	moved := func(name string) bool {
		info, err := os.Stat(name)
		return err == nil && time.Since(info.ModTime()).Abs() < recentCheckout
	}
	headFile := filepath.Join(gitDir, "HEAD")
	commit, recent := read(headFile), moved(headFile)
	if branch, ok := strings.CutPrefix(commit, "ref: "); ok {
		// A linked work tree shares the branches of the repository that commondir names.
		branchFile := filepath.Join(gitDir, read(filepath.Join(gitDir, "commondir")), branch)
		commit, recent = read(branchFile), recent || moved(branchFile)
	}
	if _, err := hex.DecodeString(commit); err != nil || !recent || len(commit) < shortCommit {
		return ""
	}
	return commit[:shortCommit]
}
