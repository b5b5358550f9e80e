// Package cli holds the commands of the pilot binary.
//
// Results go to standard output and errors to standard error. Every command exits with 0 on
// success, 1 on failure and 2 on wrong usage; a command with further codes lists them in its help.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

// Run runs the command that args name and returns its exit code. The first SIGINT or SIGTERM asks
// the command to stop; a second one ends the process.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	root := newRootCommand()
	root.SetArgs(append([]string{}, args...)) // cobra reads os.Args in place of nil
	root.SetOut(stdout)
	root.SetErr(stderr)
	markFailures(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok { // cobra refused the arguments before the command ran
		exit = &exitError{exitUsage, err}
	}
	if exit.err != nil {
		_, _ = fmt.Fprintf(stderr, "%s %v\n", paletteFor(stderr).red("error:"), err)
	}
	if exit.code == exitUsage {
		_, _ = fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return exit.code
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "pilot",
		Short: "An xDS server for Envoy fleets and proxyless gRPC",
		Long: `pilot serves Envoy config from files or Kubernetes to Envoy proxies and gRPC clients.
A bad edit is held while the last good config stays in service, and a good one reaches each
proxy in an order that fails no request.`,
		Example: `  pilot serve --config envoy.yaml
  pilot bootstrap envoy.yaml > bootstrap.yaml && envoy -c bootstrap.yaml --reject-unknown-dynamic-fields`,
		Version:       readBuildInfo().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	addGroup(root, "Start here:", newInitCommand(), newServeCommand(), newBootstrapCommand(), newStatusCommand())
	addGroup(root, "Write and check config:", newValidateCommand(), newDiffCommand(), newRouteCommand(), newSchemaCommand(), newImportCommand())
	addGroup(root, "Deploy a change:", newWaitCommand(), newRolloutCommand(), newApproveCommand())
	addGroup(root, "Find out what happened:", newGetCommand(), newWhyCommand(), newHistoryCommand(), newLogCommand())
	addGroup(root, "Handle an incident:", newRollbackCommand(), newFreezeCommand(), newUnfreezeCommand(), newEndpointCommand())
	root.AddCommand(newVersionCommand())
	return root
}

// addGroup adds commands under one heading of the help.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// An exitError ends a command with a chosen code. Without err, nothing more is printed.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// usageError reports arguments that make no sense together.
func usageError(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

// markFailures gives exitFailure to the plain errors of every command, which tells them from the
// errors that cobra makes for wrong usage.
func markFailures(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			err := run(cmd, args)
			if _, coded := errors.AsType[*exitError](err); err == nil || coded {
				return err
			}
			return &exitError{exitFailure, err}
		}
	}
	for _, sub := range cmd.Commands() {
		markFailures(sub)
	}
}
