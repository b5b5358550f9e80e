// Package e2e_test drives the built pilot binary and the discovery library with
// real clients: Envoy and gRPC's own xDS clients.
package e2e_test

import (
	"os"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestMain(m *testing.M) {
	os.Exit(harness.Main(m))
}
