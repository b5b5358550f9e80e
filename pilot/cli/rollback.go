package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

func newRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback [REVISION]",
		Short: "Serve an earlier revision, until the next edit",
		Long: `Serve everyone an earlier revision, by default the last good one, which pilot history marks as
previous. Proxies move in the same order as for any edit, and keep today's endpoints and secrets. No
file is changed. The rollback survives a restart, and lasts until --clear or an edit that makes a new
revision. With --hold it outlasts edits too, so that another commit cannot bring the bad config back.` + changeExitCodes,
		Example: `  pilot rollback --dry-run
  pilot rollback --hold --reason "checkout answers 503"
  pilot rollback 3f9a
  pilot rollback --clear`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := addChangeFlags(cmd)
	end := cmd.Flags().Bool("clear", false, "end the rollback, and serve what the sources hold")
	force := cmd.Flags().Bool("force", false, "with --clear, do so even if that revision was halted, refused or marked bad, or its fix is held")
	hold := cmd.Flags().Bool("hold", false, "keep the rollback through later edits, until --clear")
	dryRun := cmd.Flags().Bool("dry-run", false, "show what would change and whom it reaches, and change nothing")
	cmd.ValidArgsFunction = firstArgument(flags.completeRevisions)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := api.RollbackRequest{Revision: strings.Join(args, ""), Hold: *hold}
		switch {
		case *end && (len(args) > 0 || *hold):
			return usageError("--clear takes no revision, and no --hold")
		case *force && !*end:
			return usageError("--force goes with --clear")
		case len(args) > 0 && args[0] == "":
			return usageError("the revision is empty")
		case *end && !*dryRun:
			return flags.change(cmd, call{method: http.MethodDelete, route: "/rollback"}.with("force", fmt.Sprint(*force)))
		}
		ctx := cmd.Context()
		groups, err := flags.groups(ctx)
		if err != nil {
			return err
		}
		if *end {
			return previewRollback(cmd, *flags.format, groups, func(r *replica) (api.Diff, error) { return diffToLatest(ctx, r) })
		}
		if request.Revision == "" {
			request.Revision = previousOf(ctx, groups)
		}
		if *dryRun {
			return previewRollback(cmd, *flags.format, groups, func(r *replica) (api.Diff, error) { return diffToTarget(ctx, r, request.Revision) })
		}
		return flags.changeBy(cmd, groups, func(r *replica) (api.Rollout, error) {
			return rollBack(ctx, r, flags.signed(post("/rollback", request)), len(groups) > 1)
		})
	}
	return cmd
}

// previousOf picks one revision for all replicas, whose histories may differ
// unless they share a store.
func previousOf(ctx context.Context, groups []*group) string {
	var given []*replica
	for _, g := range groups {
		given = append(given, g.given...)
	}
	histories, _ := askAll[api.History](ctx, given, get("/history")) // a failure shows again in the rollback
	return mergeHistories(histories).Previous
}

// rollBack tries again for a moment if the replica lacks the revision and there
// are others. Earlier releases pass it on through a Kubernetes Secret.
func rollBack(ctx context.Context, r *replica, c call, amongOthers bool) (api.Rollout, error) {
	for deadline := time.Now().Add(followDelay); ; {
		state, err := ask[api.Rollout](ctx, r, c)
		if hasCode(err, http.StatusBadRequest) && strings.Contains(err.Error(), `unknown field "hold"`) {
			return state, errors.New("it is an earlier release, which has no --hold, so it has not rolled back")
		}
		if !isNotFound(err) || !amongOthers || time.Now().After(deadline) || !wake.Sleep(ctx, followDelay/10) {
			return state, err
		}
	}
}

func diffToTarget(ctx context.Context, r *replica, revision string) (api.Diff, error) {
	d, err := ask[api.Diff](ctx, r, get("/rollback", "revision", revision))
	switch {
	case !isNoSuchRoute(err):
		return d, err
	case revision == "":
		return d, errors.New("history has no earlier revision")
	}
	return ask[api.Diff](ctx, r, get("/diff", "to", revision)) // an earlier release
}

func diffToLatest(ctx context.Context, r *replica) (api.Diff, error) {
	state, err := ask[api.Rollout](ctx, r.anyMember(), get("/rollout"))
	if err != nil {
		return api.Diff{}, err
	}
	if state.Phase != api.RolledBack {
		return api.Diff{}, errors.New("no rollback is active")
	}
	return ask[api.Diff](ctx, r, get("/diff", "to", state.Latest))
}

func previewRollback(cmd *cobra.Command, format outputFormat, groups []*group, compare func(*replica) (api.Diff, error)) error {
	answers, missed := gather(membersOf(groups), compare)
	if len(answers) == 0 {
		return missed
	}
	result := mergeDiffs(cmd, answers, missed != nil)
	return errors.Join(excuseUnlisted(cmd, missed), report(cmd, format, result, func(s screen) {
		s.diff(*result)
		s.line("This was a dry run, and changed nothing.")
	}))
}
