// Package check holds the rules that a resource must pass before it is served.
package check

import (
	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Reader reads config files and checks what they hold.
type Reader = config.Reader

// GRPC says what a gRPC client would refuse or skip in a resource that its listener leads to.
func GRPC(r *discovery.Resource, listeners ...string) config.Problems {
	return config.CheckGRPC(r, listeners...)
}
