// Package canary_test makes edits under traffic, on real Envoys and gRPC clients, and checks that
// the bad ones stop at their canaries and the good ones do not.
//
// By default it runs a short form. "make canary" runs all of it.
package canary_test

import (
	"flag"
	"os"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// full says that the machine is given over to these tests, so they may also hold it to a deadline.
var full = os.Getenv("CANARY_FULL") != ""

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the tests mostly wait; the command line still wins
	os.Exit(harness.Main(m))
}
