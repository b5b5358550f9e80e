// Command pilot-load connects simulated proxies to an xDS server and reports how it copes.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/xdspilot/xdspilot/tests/load/command"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := command.Run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(code)
}
