package surface_test

import (
	"os"
	"path/filepath"
	"regexp"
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
		today := promisesIn(t, filepath.Join("records", filepath.Base(path)))
		for promise, lines := range promisesIn(t, path) {
			if len(today[promise]) < len(lines) {
				t.Errorf("%s has lost %d of: %q", filepath.Base(path), len(lines)-len(today[promise]), lines)
			}
		}
	}
}

// internalField matches the record of a JSON field, and captures the field's name and options.
var internalField = regexp.MustCompile(`^pilot/internal/\S+: \w+\.(\S*) `)

// promisesIn returns the lines of a record by what they promise. That is the whole line, except for
// the JSON of stored data and config: the Go types that hold it are free to move and to be renamed,
// so only the field is promised. Fixtures of the release show that such data still opens.
func promisesIn(t *testing.T, path string) map[string][]string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	promises := map[string][]string{}
	for line := range strings.Lines(string(content)) {
		promise := line
		if match := internalField.FindStringSubmatch(line); match != nil && !strings.HasPrefix(line, "pilot/internal/admin/api:") {
			promise = match[1]
		}
		promises[promise] = append(promises[promise], line)
	}
	return promises
}
