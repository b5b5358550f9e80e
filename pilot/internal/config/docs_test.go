package config_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

var yamlBlock = regexp.MustCompile("(?ms)^ *```ya?ml\n(.*?)^ *```")

// A sample must be valid by itself, or together with the others on its page.
// Only Kubernetes Services and Secrets may be left undefined.
func TestSamplesInTheDocs(t *testing.T) {
	checked := 0
	err := filepath.WalkDir(tools.Root(), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != tools.Root() && entry.IsDir() && (entry.Name()[0] == '.' || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(path) != ".md" {
			return err
		}
		var samples []source.Document
		page := harness.ReadFile(t, path)
		for _, at := range yamlBlock.FindAllStringSubmatchIndex(page, -1) {
			// Padded, so that a problem has the page's line number.
			above := strings.Count(page[:at[2]], "\n")
			sample := source.Document{Name: fmt.Sprintf("%s (sample at %d)", path, above), Data: []byte(strings.Repeat("\n", above) + page[at[2]:at[3]])}
			if file, problems := (config.Reader{}).Read(sample.Name, sample.Data); len(file.Groups) > 0 || problems.HasErrors() {
				samples = append(samples, sample)
			}
		}
		for _, sample := range samples {
			checked++
			if alone := sampleErrors(sample); alone != nil && sampleErrors(samples...) != nil {
				t.Error(alone)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Errorf("checked %d samples: %v", checked, err)
	}
}

var missingKubernetesSecret = regexp.MustCompile(`^secret "[a-z0-9-]+/[a-z0-9.-]+" is not defined`)

func sampleErrors(samples ...source.Document) error {
	opts := gate.Options{Secrets: revision.SecretPolicy{Open: true}, ExternalClusters: []string{"*.*:*"}}
	var problems config.Problems
	for _, p := range gate.Check(opts, samples).Problems {
		if !missingKubernetesSecret.MatchString(p.Message) {
			problems = append(problems, p)
		}
	}
	return problems.Err()
}
