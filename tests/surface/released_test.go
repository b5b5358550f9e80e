package surface_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// testdata/released has the records of the first release, and is never rewritten. The other tests
// hold today's records to the code.
func TestEverythingThatWasReleasedIsStillOffered(t *testing.T) {
	released, _ := filepath.Glob(filepath.Join("testdata", "released", "*.txt"))
	if len(released) != 6 {
		t.Fatalf("the release had 6 records, and there are %v", released)
	}
	for _, path := range released {
		today := linesOf(t, filepath.Join("records", filepath.Base(path)))
		for _, line := range linesOf(t, path) {
			if !slices.Contains(today, line) && !hasMoved(line, today) {
				t.Errorf("%s has lost: %s", filepath.Base(path), line)
			}
		}
	}
}

// moves gives the new place of each internal Go type whose JSON fields were released. The fields are
// promised, but not the name of the type that has them.
var moves = strings.NewReplacer(
	"pilot/internal/admin/api", "pilot/internal/api",
	"pilot/internal/kube", "pilot/internal/source/kube",
	"pilot/internal/rollout: Tally.", "pilot/internal/rollout/wave: Tally.",
	"pilot/internal/rollout: record.", "pilot/internal/fleet: format1.",
	"pilot/internal/rollout: revisionRecord.", "pilot/internal/fleet: format1.",
	"pilot/internal/rollout: pinRecord.", "pilot/internal/fleet: format1.",
	"pilot/internal/rollout: storedConfig.", "pilot/internal/fleet: format1.",
	"pilot/internal/rollout: rolloutRecord.", "pilot/internal/fleet: format1Rollout.",
	"pilot/internal/rollout: sharedPin.", "pilot/internal/fleet: secretPin.",
)

// hasMoved reports whether a JSON field is recorded at its new place, with the same name and options.
func hasMoved(line string, today []string) bool {
	moved := moves.Replace(line)
	if moved == line {
		return false
	}
	words := strings.Fields(moved) // package, field, Go type
	return slices.ContainsFunc(today, func(now string) bool { return strings.HasPrefix(now, words[0]+" "+words[1]+" ") })
}

func linesOf(t *testing.T, path string) []string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Collect(strings.Lines(string(content)))
}
