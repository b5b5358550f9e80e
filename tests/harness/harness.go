// Package harness runs the real programs that end-to-end tests need: the pilot
// binary, Envoy, backends and traffic between them.
//
// Everything that it starts listens on loopback, ends with the test that
// started it, and has its output shown if that test fails. Helpers fail the
// test instead of returning errors, so call them from the test's goroutine.
// A package that uses the pilot binary calls [Main] from its TestMain.
package harness

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// Patience bounds every wait. It is generous because a passing test never
// spends it, and a busy machine must not fail one.
const Patience = 60 * time.Second

// buildDir holds the pilot binary for the length of [Main].
var buildDir string

// Main runs a package's tests, removes what was built for them, and returns
// the exit code.
func Main(m *testing.M) int {
	return withBuildDir(m.Run)
}

func withBuildDir(run func() int) int {
	var err error
	if buildDir, err = os.MkdirTemp("", "xdspilot-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(buildDir)
	return run()
}

// PilotBinary returns the path of the pilot binary: PILOT_BIN, or else one
// that it builds once for all tests of the package.
func PilotBinary(t testing.TB) string {
	t.Helper()
	path, err := buildPilot()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var buildPilot = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("PILOT_BIN"); path != "" {
		return path, nil
	}
	if buildDir == "" {
		return "", errors.New("to use the pilot binary, call harness.Main from TestMain")
	}
	path := filepath.Join(buildDir, "pilot")
	build := exec.Command("go", "build", "-o", path, "./cmd/pilot")
	build.Dir = tools.Root()
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build pilot: %w\n%s", err, out)
	}
	return path, nil
})

// RaceFlag returns the -race flag that PILOT_BIN was built with. A program that is built
// with the same finds its dependencies compiled already.
func RaceFlag() string {
	info, err := buildinfo.ReadFile(os.Getenv("PILOT_BIN"))
	return fmt.Sprint("-race=", err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

// Eventually calls check until it returns nil. After [Patience] it fails the
// test with what was awaited and the last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", Patience, what, err)
		}
		time.Sleep(pause)
	}
}

// Until is [Eventually] for a condition that has nothing to explain.
func Until(t testing.TB, what string, done func() bool) {
	t.Helper()
	Eventually(t, what, func() error {
		if !done() {
			return errors.New("it did not happen")
		}
		return nil
	})
}

// WriteFile creates or replaces a file in one step, as a careful editor does,
// so that no reader sees half of it. It makes missing directories.
func WriteFile(t testing.TB, path, content string) {
	t.Helper()
	dir, name := filepath.Split(path)
	draft := filepath.Join(dir, "."+name+".tmp")
	must(t, os.MkdirAll(dir, 0o700))
	must(t, os.WriteFile(draft, []byte(content), 0o600))
	must(t, os.Rename(draft, path))
}

// ReadFile returns the content of a file.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
