package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
)

const (
	exitTimeout = 3

	// Polling starts quickly, since most changes take milliseconds, and slows
	// down to spare a server with a large fleet.
	firstPoll, slowestPoll = 20 * time.Millisecond, 500 * time.Millisecond
)

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait",
		Short: "Wait until every proxy has the config, or say why not",
		Long: `Make each replica read its sources now, then wait until every connected proxy that the change
concerns has acknowledged it, through all waves of a rollout. This is the last line of a deploy script.

It fails at once if a file is held, a proxy refuses its config, a rollout has stopped, a rollback is
active, or a source or a replica is out of reach. Where the config takes time to get to the server,
as through git-sync or a ConfigMap, use --for: without it, the old config would pass.

Exit codes: 0 when all have it, 1 on a failure, 2 for wrong usage, 3 on --timeout.`,
		Example: `  cp -r config/. /etc/envoy/ && pilot wait
  kubectl apply -k . && pilot wait --for ./config --min-proxies 3 --timeout 10m`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	content := cmd.Flags().String("for", "", "first wait until every replica has accepted this `PATH|REVISION`")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "give up after this long; 0 for never")
	minProxies := cmd.Flags().Int("min-proxies", 0, "also wait until this many proxies are connected, over all replicas")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *timeout < 0 || *minProxies < 0 {
			return usageError("--timeout and --min-proxies must not be negative")
		}
		var want expectation
		if cmd.Flags().Changed("for") {
			var err error
			if want, err = expect(*content); err != nil {
				return err
			}
		}
		ctx := cmd.Context()
		if *timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, *timeout)
			defer cancel()
		}
		replicas, err := servers.replicas(ctx)
		if err != nil {
			return err
		}

		meter := meter{screen: screenOf(cmd.ErrOrStderr())}
		result, err := await(ctx, replicas, want, *minProxies, meter.show)
		meter.clear()
		if err == nil {
			// The revision settles by itself a little later, so a failure here loses nothing.
			_, _ = askAll[api.Rollout](ctx, replicas, call{method: "POST", route: "/settle", query: get("", "revision", result.Revision).query})
		}
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
			err = &exitError{exitTimeout, fmt.Errorf("timed out after %s: %s", *timeout, result.waitingFor)}
		}
		if result.Done = err == nil; err != nil {
			result.Error = err.Error()
		}
		if printErr := report(cmd, *format, result, func(s screen) { s.waitResult(result) }); printErr != nil {
			return printErr
		}
		return err
	}
	return cmd
}

// A waitResult is how far all replicas together have got.
type waitResult struct {
	Done     bool       `json:"done"`
	Error    string     `json:"error,omitempty"`
	Revision string     `json:"revision,omitempty"`
	Counts   api.Counts `json:"counts"`
	troubles
	Behind []api.Proxy `json:"behind,omitempty"`

	waitingFor string // empty once there is nothing
}

func await(ctx context.Context, replicas []*replica, want expectation, minProxies int, show func(string)) (waitResult, error) {
	followers := map[*replica]*follower{}
	for _, r := range replicas {
		followers[r] = &follower{replica: r, want: want}
	}
	result := waitResult{waitingFor: "no replica has answered"}
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		answers, missed := gather(replicas, func(r *replica) (standing, error) { return followers[r].poll(ctx) })
		if ctx.Err() != nil {
			return result, ctx.Err()
		}
		var failed error
		result, failed = sumUp(answers, replicas, minProxies)
		if err := errors.Join(failed, missed); err != nil || result.waitingFor == "" {
			return result, err
		}
		show(result.waitingFor)
		if !sleep(ctx, pause) {
			return result, ctx.Err()
		}
	}
}

func sumUp(answers []answer[standing], replicas []*replica, minProxies int) (result waitResult, err error) {
	var failures replicaErrors
	for _, a := range answers {
		progress, name := a.Value.progress, named(a.Replica, replicas)
		result.Counts.Merge(progress.Proxies)
		for _, p := range progress.Behind {
			p.Replica = name
			result.Behind = append(result.Behind, p)
		}
		switch revision := progress.Rollout.Serving; {
		case a.Value.failure != nil:
			failures = append(failures, replicaError{a.Replica, a.Value.failure})
			result.add(progress.Held, progress.Refusals, progress.Problems, progress.Rollout)
			result.addLacks(progress.Lacks)
		case result.waitingFor != "":
		case a.Value.waitingFor != "" && name != "":
			result.waitingFor = name + ": " + a.Value.waitingFor
		case a.Value.waitingFor != "":
			result.waitingFor = a.Value.waitingFor
		case result.Revision != "" && result.Revision != revision:
			result.waitingFor = fmt.Sprintf("%s serves revision %s, and another replica %s", a.Replica, revision, result.Revision)
		default:
			result.Revision = revision
		}
	}
	switch c := result.Counts; {
	case result.waitingFor != "":
	case c.Synced < c.Total:
		result.waitingFor = fmt.Sprintf("%d of %d proxies have acknowledged", c.Synced, c.Total)
	case c.Total < minProxies:
		result.waitingFor = fmt.Sprintf("%d proxies are connected, and --min-proxies is %d", c.Total, minProxies)
	}
	return result, failures.orNil()
}

func (s screen) waitResult(r waitResult) {
	switch {
	case r.Done && r.Counts.Total == 0:
		s.line("Revision %s is served, but %s.", r.Revision, s.yellow("no proxy is connected"))
	case r.Done:
		s.line("Revision %s: %s.", r.Revision, s.green(fmt.Sprintf("%d of %d proxies have acknowledged", r.Counts.Synced, r.Counts.Total)))
	case len(r.Held)+len(r.Refusals)+len(r.Lacks)+len(r.Problems) > 0:
		s.troubles(r.troubles)
	case len(r.Behind) > 0:
		s.proxies(r.Behind)
	}
}

// A meter shows progress: in place on a terminal, and elsewhere as a line for
// each change.
type meter struct {
	screen
	last string
}

func (m *meter) show(text string) {
	if text == m.last {
		return
	}
	if m.last = text; isTerminal(m.Writer) {
		// Wrapping is off meanwhile, or a long line could not be overwritten.
		_, _ = fmt.Fprintf(m, "\r\x1b[K\x1b[?7lWaiting: %s\x1b[?7h", text)
	} else {
		m.line("Waiting: %s", text)
	}
}

func (m *meter) clear() {
	if m.last != "" && isTerminal(m.Writer) {
		_, _ = fmt.Fprint(m, "\r\x1b[K")
	}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
