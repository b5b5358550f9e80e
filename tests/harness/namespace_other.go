//go:build !linux

package harness

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// InNamespace skips the test: only Linux has network namespaces.
func InNamespace(t *testing.T, _ ...string) bool {
	t.Helper()
	tools.Unavailable(t, "only Linux has network namespaces")
	return false
}

// MainInNamespace runs no test: only Linux has network namespaces.
func MainInNamespace(*testing.M, ...string) int {
	fmt.Println("skipped: only Linux has network namespaces")
	return 0
}

func dieWithParent(*exec.Cmd) {}
