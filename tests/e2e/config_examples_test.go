package e2e_test

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// The examples name outside hosts and bind every address, so they run where
// there is only loopback, and one after another.
func TestEnvoysOwnExamplesAreServed(t *testing.T) {
	t.Parallel()
	root := filepath.Join(tools.Root(), "..", "shared", "envoy-examples")
	if _, err := os.Stat(root); err != nil {
		t.Skipf("Envoy's examples are not here: %v", err)
	}
	envoy := tools.Find(t, "envoy")
	if !harness.InNamespace(t) {
		return
	}

	served := 0
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		// The files of this one belong together, and hold no bootstrap.
		together := entry.Name() == "dynamic-config-fs"
		if !together && filepath.Ext(path) != ".yaml" {
			return nil
		}
		t.Run(path[len(root)+1:], func(t *testing.T) {
			resources := configValidate(t, 0, path).Resources
			var file []string
			if !together {
				file = []string{path}
				alone := harness.Run(t, exec.CommandContext(t.Context(), envoy, "--mode", "validate", "-l", "critical", "-c", path))
				if alone.Code != 0 {
					t.Logf("valid, but this Envoy cannot load it by itself: %.300s", alone.Stderr)
					return
				}
			}
			pilot := harness.StartPilot(t, "--config", path)
			proxy := harness.StartEnvoy(t, configBootstrap(t, pilot, file...))
			proxy.AwaitStat("listener_manager.total_listeners_active", resources["listener"])
			proxy.AwaitStatAtLeast("cluster_manager.active_clusters", resources["cluster"]+1)
			if routes := proxy.Stats(`\.rds\..*\.config_reload$`); len(routes) != resources["route"] || proxy.Rejections() > 0 {
				t.Errorf("Envoy refused %d updates; of %d routes it has %v", proxy.Rejections(), resources["route"], routes)
			}
			served++
		})
		if together {
			return fs.SkipDir
		}
		return nil
	})
	t.Logf("Envoy ran %d examples from the server", served)
	if err != nil || served == 0 {
		t.Errorf("no example was served: %v", err)
	}
}

// configVerdict is the output of "pilot validate -o json".
type configVerdict struct {
	Valid            bool
	Revision         string
	Resources        map[string]int
	Errors, Warnings int
	Problems         []struct {
		Severity, File, Path, Message, Suggestion, Source string
		Line, Column                                      int
	}
}

func configValidate(t *testing.T, wantCode int, args ...string) configVerdict {
	t.Helper()
	result := harness.RunPilot(t, append([]string{"validate", "-o", "json"}, args...)...)
	var verdict configVerdict
	if err := json.Unmarshal([]byte(result.Stdout), &verdict); err != nil || result.Code != wantCode || verdict.Valid != (wantCode == 0) {
		t.Fatalf("validate exited with %d, want %d: %s%s", result.Code, wantCode, result.Stdout, result.Stderr)
	}
	return verdict
}

func configBootstrap(t *testing.T, pilot *harness.Pilot, args ...string) string {
	t.Helper()
	return harness.RunPilot(t, append([]string{"bootstrap", "--xds-addr", pilot.XDSAddr}, args...)...).OK(t)
}
