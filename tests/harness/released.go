package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// ReleasedCommit is the first release, from which every later one must be able to upgrade.
const ReleasedCommit = "c62af51"

var errNoHistory = errors.New("this checkout lacks commit " + ReleasedCommit + ": fetch its history, or set PILOT_RELEASED_BIN")

// ReleasedBinary returns the path of the first release's pilot: PILOT_RELEASED_BIN, or else one
// that it builds from git's history, once for all tests of the package.
func ReleasedBinary(t testing.TB) string {
	t.Helper()
	path, err := buildReleased()
	if errors.Is(err, errNoHistory) {
		tools.Unavailable(t, "%v", err)
	}
	must(t, err)
	return path
}

var buildReleased = sync.OnceValues(func() (string, error) { return BuildReleased(buildDir) })

// BuildReleased is [ReleasedBinary] for a program that is no test. It builds in buildDir.
func BuildReleased(buildDir string) (string, error) {
	if path := os.Getenv("PILOT_RELEASED_BIN"); path != "" {
		return path, nil
	}
	if buildDir == "" {
		return "", errors.New("to use the released binary, call harness.Main from TestMain")
	}
	source := filepath.Join(buildDir, "released")
	archive, binary := source+".tar", filepath.Join(source, "pilot-"+ReleasedCommit)
	run := func(dir, program string, args ...string) error {
		cmd := exec.Command(program, args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
		return nil
	}
	if err := run(tools.Root(), "git", "archive", "--prefix=released/", "--output", archive, ReleasedCommit); err != nil {
		return "", errors.Join(errNoHistory, err)
	}
	if err := run(buildDir, "tar", "-xf", archive); err != nil {
		return "", err
	}
	return binary, run(source, "go", "build", RaceFlag(), "-buildvcs=false", "-o", binary, "./cmd/pilot")
}

// WritingFixtures reports whether tests are asked to have the released binary write their fixtures
// anew. Fixtures are never written by a later one.
func WritingFixtures() bool { return os.Getenv("WRITE_RELEASED_FIXTURES") != "" }
