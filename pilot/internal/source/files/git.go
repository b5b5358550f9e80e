package files

import (
	"os"
	"path/filepath"
	"strings"
	"time"
)

// staleGitLock is the age past which git's lock is taken for that of a crash, or
// of a commit that waits for its message.
const staleGitLock = 10 * time.Second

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
