//go:build !linux

package conformance_test

import (
	"testing"

	"github.com/xdspilot/xdspilot/tests/tools"
)

func TestConformance(t *testing.T) {
	tools.Unavailable(t, "cannot run a cluster: only Linux has network namespaces")
}
