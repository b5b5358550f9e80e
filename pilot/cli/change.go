package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/user"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// changeExitCodes ends the help of the commands that change something.
const changeExitCodes = `

Replicas that share a store all follow it, whichever one is asked. Without a store it goes to each
--server. Exit codes: 0 if all replicas have it, 1 if any does not (the error names them), 2 for
wrong usage.`

// changeFlags are the flags of every command that changes something.
type changeFlags struct {
	*serverFlags
	format *outputFormat
	reason reasonFlag
}

func addChangeFlags(cmd *cobra.Command) *changeFlags {
	f := &changeFlags{serverFlags: addServerFlags(cmd), format: addOutputFlag(cmd)}
	cmd.Flags().Var(&f.reason, "reason", "say why, for pilot log")
	return f
}

type reasonFlag string

func (r *reasonFlag) String() string { return string(*r) }
func (r *reasonFlag) Type() string   { return "TEXT" }

func (r *reasonFlag) Set(text string) error {
	if len(text) > api.MaxReason {
		return fmt.Errorf("must be at most %d bytes", api.MaxReason)
	}
	*r = reasonFlag(strings.TrimSpace(text))
	return nil
}

// signed adds who gives a command, and why. They go in the query, which an
// earlier release ignores, whereas it refuses a body with unknown fields.
func (f *changeFlags) signed(c call) call {
	return c.with("user", localUser(), "reason", string(f.reason))
}

// localUser is for a server that has no verified identity of the caller.
func localUser() string {
	name := os.Getenv("SUDO_USER")
	if current, err := user.Current(); name == "" && err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // the name alone will do
	return strings.Trim(name+"@"+host, "@")
}

// change sends a command to the replicas, and reports the state that it leaves them in.
func (f *changeFlags) change(cmd *cobra.Command, c call) error {
	groups, err := f.groups(cmd.Context())
	if err != nil {
		return err
	}
	return f.changeBy(cmd, groups, func(r *replica) (api.Rollout, error) { return ask[api.Rollout](cmd.Context(), r, f.signed(c)) })
}

func (f *changeFlags) changeBy(cmd *cobra.Command, groups []*group, send func(*replica) (api.Rollout, error)) error {
	var (
		answers          []answer[api.Rollout]
		missed, silent   replicaErrors
		total, reachable int
		shared           bool
	)
	outcomes := inParallel(groups, func(g *group) outcome { return g.change(cmd.Context(), send) })
	for i, o := range outcomes {
		answers, total = append(answers, o.answers...), total+len(o.answers)+len(o.missed)
		if groups[i].given[0].failure != nil {
			silent = append(silent, o.missed...)
			continue
		}
		missed, shared = append(missed, o.missed...), o.shared
		reachable++
	}
	// If all that answered are one fleet, those that did not are taken to be of it too.
	if reachable == 1 && shared && len(silent) > 0 {
		warn(cmd, "the fleet's store has the change, and these will follow it when they are back:\n%v", silent)
		silent = nil
	}
	return errors.Join(reportRollouts(cmd, *f.format, total > 1, answers), partly(len(answers), total, slices.Concat(missed, silent).orNil()))
}

// An outcome is what a command did to one group.
type outcome struct {
	answers []answer[api.Rollout]
	missed  replicaErrors
	shared  bool // the store has it
}

// change gives a command to one replica of the group, since a second promote
// would skip another wave. Only if the store did not get it do all need it.
func (g *group) change(ctx context.Context, send func(*replica) (api.Rollout, error)) (o outcome) {
	first, err := send(g.given[0])
	storeAway := first.Unshared > 0 || hasCode(err, http.StatusServiceUnavailable)
	o.shared = g.fleet.ID != "" && err == nil && !storeAway
	var missed error
	o.answers, missed = gather(g.given, func(r *replica) (api.Rollout, error) {
		switch {
		case r != g.given[0] && storeAway:
			return send(r)
		case r != g.given[0] && err == nil:
			return awaitFollowing(ctx, r, first), nil
		}
		return first, err
	})
	o.missed, _ = errors.AsType[replicaErrors](missed)

	inStore := func(a answer[api.Rollout]) bool { return a.Value.Unshared == 0 }
	if first.Unshared > 0 && !slices.ContainsFunc(o.answers, inStore) {
		for _, m := range g.unlisted() {
			o.missed = append(o.missed, replicaError{replica: m.Name, err: errors.New("the store is out of reach, so give each replica's own address as --server")})
		}
	}
	return o
}

// followDelay is how long a replica is given to learn from the store what another has done.
const followDelay = 2 * time.Second

// awaitFollowing returns a replica's state once it matches another's, so that a
// script's next command finds the change in force at every address.
func awaitFollowing(ctx context.Context, r *replica, want api.Rollout) api.Rollout {
	ctx, cancel := context.WithTimeout(ctx, followDelay)
	defer cancel()
	for last := want; ; {
		state, err := ask[api.Rollout](ctx, r, get("/rollout"))
		if err != nil {
			return last
		}
		last = state
		follows := state.Phase == want.Phase && state.Serving == want.Serving && (state.Freeze == nil) == (want.Freeze == nil) && sameDrains(state, want)
		if follows || !wake.Sleep(ctx, firstPoll) {
			return last
		}
	}
}

// partly makes plain that a change has left the replicas at odds.
func partly(done, replicas int, missed error) error {
	if missed == nil || done == 0 {
		return missed
	}
	return fmt.Errorf("done on only %d of %d replicas; missed:\n%w", done, replicas, missed)
}
