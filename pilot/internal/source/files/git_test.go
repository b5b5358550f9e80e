package files

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestOnlyARecentCheckoutNamesTheCommit(t *testing.T) {
	repo, linked := t.TempDir(), filepath.Join(t.TempDir(), "linked")
	git := func(args ...string) string {
		out, err := exec.Command("git", append([]string{"-C", repo, "-c", "user.name=test", "-c", "user.email=test@example.invalid"}, args...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("git %v: %v: %s", args, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	git("init", "--initial-branch", "main")
	git("commit", "--allow-empty", "--message", "first")
	git("worktree", "add", "-b", "other", linked)
	git("worktree", "add", "--detach", linked+"-detached") // as git-sync does
	for _, tree := range []string{repo, linked, linked + "-detached"} {
		if got, want := recentCommit(findGitDir(tree)), git("rev-parse", "--short=12", "HEAD"); got != want {
			t.Errorf("%s is at %q, want %q", tree, got, want)
		}
	}
	for _, name := range []string{"HEAD", "refs/heads/main"} {
		if err := os.Chtimes(filepath.Join(repo, ".git", name), time.Time{}, time.Now().Add(-time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	if got := recentCommit(findGitDir(repo)); got != "" {
		t.Errorf("an edit an hour after the checkout is put down to %s", got)
	}
}
