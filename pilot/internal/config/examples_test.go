package config

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// envoyExamples returns Envoy's own example configs by path.
func envoyExamples(t *testing.T) map[string][]byte {
	t.Helper()
	root := filepath.Join(tools.Root(), "..", "shared", "envoy-examples")
	if _, err := os.Stat(root); err != nil {
		t.Skipf("Envoy's examples are not here: %v", err)
	}
	files := map[string][]byte{}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && filepath.Ext(path) == ".yaml" {
			files[path], err = os.ReadFile(path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func TestEnvoyExamplesReadAndPrintBack(t *testing.T) {
	for path, data := range envoyExamples(t) {
		file, problems := Reader{Checker: Rules}.Read(path, data)
		for _, p := range problems {
			t.Error(p.Detail())
		}
		if len(file.Groups) != 1 {
			t.Fatalf("%s has %d groups, want 1", path, len(file.Groups))
		}
		for _, r := range file.Groups[0].Resources {
			m, err := r.Message()
			if err != nil {
				t.Fatal(err)
			}
			printed, err := MarshalResource(m)
			if err != nil {
				t.Fatal(err)
			}
			again, problems := Reader{Checker: Rules}.Read("printed.yaml", printed)
			if len(problems) > 0 || !again.Groups[0].Resources[0].Equal(r) {
				t.Errorf("%s: %s does not read back (%v):\n%s", path, r.Key(), problems, printed)
			}
		}
	}
}
