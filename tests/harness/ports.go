package harness

import (
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
	"testing"
)

// Ports come from below the range that kernels pick from, so no outgoing
// connection can take one before its owner binds it.
const (
	firstPort = 20000
	portCount = 6000
)

// Port returns a free TCP port that is the test's until it ends, even while
// nothing listens on it. No other caller gets it, in any process.
func Port(t testing.TB) int {
	t.Helper()
	start := rand.IntN(portCount)
	for i := range portCount {
		port := firstPort + (start+i)%portCount
		// Whoever listens on a port's twin owns the port. The kernel releases
		// that lock however the process ends.
		twin, err := net.Listen("tcp", Loopback(port+portCount))
		if err != nil {
			continue
		}
		if isFree(port) {
			t.Cleanup(func() { _ = twin.Close() })
			return port
		}
		_ = twin.Close()
	}
	t.Fatal("no free port")
	return 0
}

func isFree(port int) bool {
	// A child forked meanwhile would keep the probe open until it execs.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	probe, err := net.Listen("tcp", Loopback(port))
	return err == nil && probe.Close() == nil
}

// Loopback returns the address of a port on 127.0.0.1.
func Loopback(port int) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
}

// Addr returns the loopback address of a new [Port].
func Addr(t testing.TB) string {
	t.Helper()
	return Loopback(Port(t))
}
