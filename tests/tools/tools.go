// Package tools finds the real programs that tests run.
//
// A test whose program is missing is skipped with the reason, except in CI
// (CI=true), where it fails. scripts/install-tools installs every one of them.
package tools

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Find returns the path of the named program. It looks at the program's own
// variable (ENVOY_BIN, CHROMIUM_BIN or KUBEBUILDER_ASSETS), then on PATH, then
// in the checkout's .tools/bin.
func Find(tb testing.TB, name string) string {
	tb.Helper()
	var candidates []string
	switch name {
	case "envoy":
		if path := fromVariable(tb, "ENVOY_BIN"); path != "" {
			return path
		}
	case "chromium":
		if path := fromVariable(tb, "CHROMIUM_BIN"); path != "" {
			return path
		}
		candidates = []string{"chromium", "chromium-browser", "google-chrome"}
	case "etcd", "kube-apiserver", "kube-controller-manager", "kubectl":
		if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
			candidates = []string{filepath.Join(dir, name)}
		}
	}
	candidates = append(candidates, name, filepath.Join(Root(), ".tools", "bin", name), filepath.Join("/usr/sbin", name))
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Unavailable(tb, "%s is not installed; `make test-tools` installs it", name)
	return ""
}

// fromVariable fails on a wrong path: whoever set it wants that very program tested.
func fromVariable(tb testing.TB, variable string) string {
	tb.Helper()
	value := os.Getenv(variable)
	if value == "" {
		return ""
	}
	path, err := exec.LookPath(value)
	if err != nil {
		tb.Fatalf("%s: %v", variable, err)
	}
	return path
}

// Unavailable ends a test that cannot run on this machine: it fails in CI, and is skipped elsewhere.
func Unavailable(tb testing.TB, format string, args ...any) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatalf(format, args...)
	}
	tb.Skipf(format, args...)
}

// Root returns the directory of the checkout.
func Root() string { return root }

// root is found at the start, since a test may change its working directory.
var root = func() string {
	dir, _ := os.Getwd() // on an error the search fails, and so does whatever needs a file of the checkout
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, ".ci", "run")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}()
