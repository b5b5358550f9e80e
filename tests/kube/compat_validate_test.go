package kube_test

import (
	"path/filepath"
	"strings"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// expectKubectlWarning checks that only validate --kube warns of a value that kubectl would change.
func (s *space) expectKubectlWarning() {
	file := filepath.Join(s.t.TempDir(), "versioned.yaml")
	harness.WriteFile(s.t, file, `apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata: {name: versioned}
spec:
  match: {metadata: {release: 1.10}}
  resources: []
`)
	if out := harness.RunPilot(s.t, "validate", file).OK(s.t); strings.Contains(out, "kubectl") {
		s.t.Errorf("a file is not read by kubectl:\n%s", out)
	}
	expectContains(s.t, harness.RunPilot(s.t, append([]string{"validate", file}, s.flags()...)...).OK(s.t), "versioned.yaml:5", "warning", "kubectl")
}
