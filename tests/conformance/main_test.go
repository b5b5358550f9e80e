//go:build linux

// Package conformance_test runs the shipped manifests in a cluster with a
// simulated node: under the Gateway API's own conformance suite, and under
// traffic. It is a module of its own, to keep the suite's dependencies out of
// the product's.
package conformance_test

import (
	"flag"
	"os"
	"testing"

	"github.com/xdspilot/xdspilot/tests/conformance/bed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // the tests mostly wait; the command line still wins
	os.Exit(bed.Main(m))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
