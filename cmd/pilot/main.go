// Command pilot is an xDS server for Envoy fleets and proxyless gRPC, and the tools to operate it.
package main

import (
	"context"
	"os"

	"github.com/xdspilot/xdspilot/pilot/cli"
)

func main() {
	os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdout, os.Stderr))
}
