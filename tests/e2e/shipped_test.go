package e2e_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/tools"
)

func shipped(t *testing.T, path string) string {
	t.Helper()
	return harness.ReadFile(t, filepath.Join(tools.Root(), path))
}

func TestTheSystemdUnitRestartsAfterACrash(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	dir.write("a.yaml", conf.Cluster("a"))
	p := harness.StartPilot(t, "--config", dir.root)
	p.Signal(syscall.SIGQUIT) // Go's runtime then ends the program as it does for a panic
	crashed := strconv.Itoa(p.Wait())

	settings, section := map[string]string{}, ""
	for line := range strings.Lines(shipped(t, "deploy/systemd/xdspilot.service")) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
			section = line
		} else if name, value, ok := strings.Cut(line, "="); ok {
			settings[section+name] = value
		}
	}
	if settings["[Service]Restart"] != "always" || slices.Contains(strings.Fields(settings["[Service]RestartPreventExitStatus"]), crashed) {
		t.Errorf("the unit does not restart after exit code %s", crashed)
	}
	if settings["[Unit]StartLimitIntervalSec"] != "0" {
		t.Error("the unit gives up after a few restarts")
	}
}

func TestTheDockerfileNeedsNoBuildKit(t *testing.T) {
	t.Parallel()
	buildKitOnly := regexp.MustCompile(`\b(BUILD|TARGET)(PLATFORM|OS|ARCH|VARIANT)\b|--(mount|link|chmod|network|parents|exclude)\b|<<|# *syntax *=`)
	if found := buildKitOnly.FindAllString(shipped(t, "Dockerfile"), -1); found != nil {
		t.Errorf("only BuildKit knows %q", found)
	}
}

func TestEveryEnvoyCommandLineRejectsUnknownFields(t *testing.T) {
	t.Parallel()
	texts := map[string]string{
		"pilot --help": harness.RunPilot(t, "--help").OK(t),
		"pilot init":   harness.RunPilot(t, "init", t.TempDir()).OK(t),
		"README.md":    shipped(t, "README.md"),
	}
	for _, dir := range []string{"deploy", "docs", "examples", "scripts"} {
		err := fs.WalkDir(os.DirFS(tools.Root()), dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				texts[path] = shipped(t, path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}

	// A line of a shell, or a container's list of arguments.
	command := regexp.MustCompile(`\benvoy[}"]* (-\S+ )*(-c|--config-path|--config-yaml) .*|(\n +- .*)*\n +- --config-path(\n +(- |#).*)*`)
	found := 0
	for name, text := range texts {
		for _, line := range command.FindAllString(text, -1) {
			if found++; !strings.Contains(line, "--reject-unknown-dynamic-fields") {
				t.Errorf("%s: %s", name, line)
			}
		}
	}
	if found < 6 {
		t.Errorf("only %d command lines were found", found)
	}
}
