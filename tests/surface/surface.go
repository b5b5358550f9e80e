// Package surface compares what the project promises to its users with the
// files that record it, so that no name changes by accident.
//
// `make surface` rewrites those files. A line that it removes from the records
// folder is a broken promise, and needs a reason in review.
package surface

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// Record fails the test unless the named record holds exactly these lines, in any order.
func Record(t *testing.T, name string, lines []string) {
	t.Helper()
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	Generated(t, "tests/surface/records/"+name+".txt", strings.Join(lines, "\n")+"\n")
}

// Generated fails the test unless the file, named from the root of the checkout, holds content.
func Generated(t *testing.T, name, content string) {
	t.Helper()
	path := filepath.Join(tools.Root(), name)
	if os.Getenv("UPDATE_SURFACE") != "" {
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	recorded, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if string(recorded) != content {
		t.Errorf("%s is out of date. If the change is meant, run `make surface`.\n%s%s", name,
			onlyIn("gone: ", string(recorded), content), onlyIn("new:  ", content, string(recorded)))
	}
}

func onlyIn(prefix, text, other string) string {
	others := slices.Collect(strings.Lines(other))
	var result strings.Builder
	for line := range strings.Lines(text) {
		if !slices.Contains(others, line) {
			result.WriteString(prefix + line)
		}
	}
	return result.String()
}
