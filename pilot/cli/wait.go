package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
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

It fails at once if a file is held, a patch does not apply, a proxy refuses its config or lacks
something that it needs, a rollout has stopped, a rollback or a freeze keeps the config back, or a
source or a replica is out of reach. Where the config takes time to get to the server, as through
git-sync or a ConfigMap, use --for: without it, the old config would pass.

With --only, what is wrong in other files is no failure, unless it keeps the named ones from a proxy.

Exit codes: 0 when all have it, 1 on a failure, 2 for wrong usage, 3 on --timeout.`,
		Example: `  cp -r config/. /etc/envoy/ && pilot wait
  kubectl apply -k . && pilot wait --for ./config --min-proxies 3 --timeout 10m
  cp shop.yaml /etc/envoy/teams/ && pilot wait --only teams/shop.yaml`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	content := cmd.Flags().String("for", "", "first wait until every replica has accepted this `PATH|REVISION`")
	only := cmd.Flags().StringArray("only", nil, "wait only for the file, directory or EnvoyConfig at this `PATH`, or whose path ends so; repeatable")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "give up after this long; 0 for never")
	minProxies := cmd.Flags().Int("min-proxies", 0, "also wait until this many proxies are connected, over all replicas")
	allowed := cmd.Flags().Int("allow-unreachable", 0, "go on without this many replicas that do not answer; their proxies are not checked")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *timeout < 0 || *minProxies < 0 || *allowed < 0 {
			return usageError("--timeout, --min-proxies and --allow-unreachable must not be negative")
		}
		var want expectation
		if cmd.Flags().Changed("for") {
			var err error
			if want, err = expect(*content); err != nil {
				return err
			}
		}
		if want.only = *only; slices.Contains(want.only, "") {
			return usageError("--only is empty")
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
		w := waiter{given: replicas, want: want, minProxies: *minProxies, allowed: *allowed}
		result, err := w.await(ctx, meter.show)
		meter.clear()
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
	// Unreachable names the replicas that --allow-unreachable excused.
	Unreachable []string `json:"unreachable,omitempty"`

	waitingFor string // empty when the wait is over
}

// A waiter follows a change through all replicas.
type waiter struct {
	given      []*replica
	want       expectation
	minProxies int
	allowed    int // how many replicas may be unreachable

	followers map[string]*follower
}

func (w *waiter) await(ctx context.Context, show func(string)) (waitResult, error) {
	w.followers = map[string]*follower{}
	result := waitResult{waitingFor: "no replica has answered"}
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		// Replicas may join or leave during a long rollout.
		groups := groupsOf(ctx, w.given)
		replicas := membersOf(groups)
		answers, missed := w.poll(ctx, replicas)
		if ctx.Err() != nil {
			return result, ctx.Err()
		}
		var failed error
		result, failed = sumUp(answers, replicas, w.minProxies)
		result.Unreachable, missed = w.excuse(missed, len(answers))
		if err := errors.Join(failed, missed); err != nil {
			return result, err
		}
		if result.waitingFor == "" {
			if w.want.only == nil { // otherwise another team's deploy may be half done
				settle(ctx, groups, result.Revision)
			}
			return result, nil
		}
		show(result.waitingFor)
		if slices.ContainsFunc(replicas, func(r *replica) bool { return r.unlisted }) {
			pause = max(pause, slowestPoll/2) // each poll costs writes to the store
		}
		if !wake.Sleep(ctx, pause) {
			return result, ctx.Err()
		}
	}
}

func (w *waiter) poll(ctx context.Context, replicas []*replica) ([]answer[standing], error) {
	id := func(r *replica) string { return cmp.Or(r.member, r.name) }
	for _, r := range replicas {
		if w.followers[id(r)] == nil {
			w.followers[id(r)] = &follower{want: w.want}
		}
		w.followers[id(r)].replica = r
	}
	return gather(replicas, func(r *replica) (standing, error) {
		f := w.followers[id(r)]
		s, err := f.poll(ctx)
		if err != nil {
			*f = follower{want: w.want} // if it comes back, it has restarted
		}
		return s, err
	})
}

// excuse takes from missed the replicas that have left their fleet in good
// order, and the unreachable ones if there are few enough.
func (w *waiter) excuse(missed error, answered int) (unreachable []string, err error) {
	failures, _ := errors.AsType[replicaErrors](missed)
	if answered == 0 {
		return nil, missed
	}
	failures = slices.DeleteFunc(failures, func(e replicaError) bool { return hasCode(e.err, http.StatusGone) })
	var addresses, members int
	for _, failure := range failures {
		switch {
		case !isUnreachable(failure.err):
			return nil, failures
		case failure.unlisted:
			members++
		default:
			addresses++
		}
		unreachable = append(unreachable, failure.replica)
	}
	// A replica that is down can show twice: by its address, and by its name in the fleet.
	if max(addresses, members) > w.allowed {
		return nil, fmt.Errorf("%w\n--allow-unreachable %d would go on without them", failures, max(addresses, members))
	}
	return unreachable, nil
}

// settle tells the replicas that the deploy is whole, so that it counts in their
// history at once. It would after a few seconds anyway, so a failure is ignored.
func settle(ctx context.Context, groups []*group, revision string) {
	inParallel(groups, func(g *group) error {
		_, err := ask[api.Rollout](ctx, g.given[0], post("/settle", nil).with("revision", revision))
		return err
	})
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
			failures = append(failures, replicaError{replica: a.Replica, err: a.Value.failure})
			result.add(progress.Held, progress.Refusals, slices.Concat(progress.Problems, progress.Incomplete), progress.Rollout)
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
	if len(r.Unreachable) > 0 {
		s.line("%s %s", s.yellow("Not checked, since they do not answer:"), strings.Join(r.Unreachable, ", "))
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
