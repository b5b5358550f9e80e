// Package command is the command line of pilot-load.
//
// The report goes to standard output and progress to standard error. The exit
// code is 0 if every proxy ended with the right content, 1 if not or if the run
// could not be made, and 2 for a mistake in the arguments.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/tests/load"
)

// A failure is an error that is not the arguments' fault.
type failure struct{ error }

// Run runs pilot-load and returns its exit code.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	cmd := newRootCommand()
	cmd.AddCommand(newGenerateCommand())
	cmd.SetArgs(args)
	cmd.SetOut(stdout)
	cmd.SetErr(stderr)
	err := cmd.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "pilot-load:", err)
	if errors.As(err, &failure{}) {
		return 1
	}
	fmt.Fprintln(stderr, "Run 'pilot-load --help' for usage.")
	return 2
}

func newRootCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:   "pilot-load",
		Short: "Connect simulated proxies to an xDS server",
		Long: `Connect simulated proxies to any xDS server, over ADS. Report how long they take
to sync and to follow changes, and check that each ends with the right content:
that of --mesh, or else what the server gives a new proxy with the same node.`,
		Example: `  # Time 1,000 Envoys syncing with a running server
  pilot-load --server 127.0.0.1:15010 --proxies 1000

  # Change 20 endpoints a second, with two reconnect storms
  pilot-load generate /tmp/mesh
  pilot serve --config /tmp/mesh &
  pilot-load --proxies 1000 --mesh /tmp/mesh --churn 20 --duration 30s --storms 2

  # Make the changes your own way
  pilot-load --churn 1 --duration 1m --change-command './scale.sh $CHANGE'`,
		Args:              cobra.NoArgs,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.check(); err != nil {
				return err
			}
			r, err := start(&s)
			if err != nil {
				return failure{err}
			}
			defer r.close()

			stopProgress := r.showProgress(cmd.ErrOrStderr())
			err = r.exercise(cmd.Context())
			stopProgress()

			if err := errors.Join(err, r.report(err).write(cmd.OutOrStdout(), s.output)); err != nil {
				return failure{err}
			}
			return nil
		},
	}
	s.addFlags(cmd)
	return cmd
}

func newGenerateCommand() *cobra.Command {
	var opts load.MeshOptions
	cmd := &cobra.Command{
		Use:   "generate DIR",
		Short: "Write a synthetic config for a server to serve",
		Long:  "Write a synthetic config into DIR, as files named mesh-*.json. They replace those of an earlier run.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := opts.Validate(); err != nil {
				return err
			}
			if _, err := load.NewMesh(args[0], opts); err != nil {
				return failure{err}
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Wrote %d services to %s\n", opts.Services, args[0])
			return nil
		},
	}
	addMeshFlags(cmd, &opts)
	return cmd
}
