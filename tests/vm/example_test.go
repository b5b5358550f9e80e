package vm_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")

// The example has fixed ports, so it runs in a network namespace, and the page edits it, so it is a copy.
func TestTheExampleDoesWhatItsPageSays(t *testing.T) {
	t.Parallel()
	if !harness.InNamespace(t) {
		return
	}
	root := t.TempDir()
	must(t, os.CopyFS(filepath.Join(root, "examples", "vm"), os.DirFS(filepath.Join(tools.Root(), "examples", "vm"))))
	bin := filepath.Join(root, "bin")
	must(t, os.Mkdir(bin, 0o700))
	must(t, os.Symlink(harness.PilotBinary(t), filepath.Join(bin, "pilot")))
	for _, program := range []string{"envoy", "consul", "openssl", "curl"} {
		must(t, os.Symlink(tools.Find(t, program), filepath.Join(bin, program)))
	}
	shell := func(line string) *exec.Cmd {
		cmd := exec.Command("bash", "-c", line)
		cmd.Dir, cmd.Env = root, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "HOME=" + root}
		return cmd
	}
	fleet := harness.Start(t, shell("exec examples/vm/run"))
	t.Cleanup(func() {
		if code := fleet.Stop(); code != 0 {
			t.Errorf("the example ended with %d", code)
		}
	})
	fleet.Await("the fleet to run", func() error { return hasOutput(harness.Result{Stdout: fleet.Logs()}, 0, "The fleet is running") })

	_, page, _ := strings.Cut(harness.ReadFile(t, filepath.Join(tools.Root(), "docs", "vm-fleet.md")), "## Things to try")
	checked := 0
	for _, block := range shellBlock.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[1]) {
			_, says, isCheck := strings.Cut(strings.TrimSpace(line), " # ")
			if !isCheck {
				harness.Run(t, shell(line)).OK(t)
				continue
			}
			checked++
			fleet.Await(fmt.Sprintf("%q", line), func() error {
				result := harness.Run(t, shell(line))
				return hasOutput(result, result.Code, says)
			})
		}
	}
	if checked == 0 {
		t.Error("the page has nothing to try")
	}
}
