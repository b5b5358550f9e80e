package discovery

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// unreadyLimit is how long a gRPC client waits for a view that has not been set. After 15 s
// of silence on an open stream, it would conclude that its listener does not exist.
const unreadyLimit = 5 * time.Second

var errUnready = status.Error(codes.Unavailable, "the xDS server has no config to serve yet")

// awaitView takes the place of plan while there is no view. Its error ends the stream, so that
// a gRPC client keeps what it has and tries again, or tries the next server in its bootstrap.
// An Envoy may wait for any time.
func (m *machine) awaitView(now, connected time.Time) error {
	m.now, m.wakeAt = now, time.Time{}
	answered := slices.ContainsFunc(m.watches[:], func(w *watch) bool { return w != nil && w.sentNonce != 0 })
	if !m.grpc || answered || m.waitUntil(connected.Add(unreadyLimit)) {
		return nil
	}
	return errUnready
}
