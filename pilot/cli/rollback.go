package cli

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
)

func newRollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback [REVISION]",
		Short: "Serve an earlier revision, until the next edit",
		Long: `Serve everyone an earlier revision, by default the one that pilot history marks as previous. Proxies
move in the same order as for any edit, and keep today's endpoints and secrets. No file is changed.
The rollback survives a restart, and lasts until --clear or an edit that makes a new revision.` + changeExitCodes,
		Example: `  pilot rollback
  pilot rollback 3f9a
  pilot rollback --clear`,
		Args: cobra.MaximumNArgs(1),
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	end := cmd.Flags().Bool("clear", false, "end the rollback, and serve what the sources hold")
	cmd.ValidArgsFunction = firstArgument(servers.completeRevisions)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *end && len(args) > 0 {
			return usageError("--clear takes no revision")
		}
		if len(args) > 0 && args[0] == "" {
			return usageError("the revision is empty")
		}
		replicas, err := servers.replicas(cmd.Context())
		if err != nil {
			return err
		}
		var (
			answers []answer[api.Rollout]
			missed  error
		)
		if *end {
			answers, missed = askAll[api.Rollout](cmd.Context(), replicas, call{method: http.MethodDelete, route: "/rollback"})
		} else {
			answers, missed = rollBack(cmd.Context(), replicas, args)
		}
		return errors.Join(reportRollouts(cmd, *format, replicas, answers), partly(len(answers), len(replicas), missed))
	}
	return cmd
}

// followDelay is how long a replica that lacks a revision is given to get it
// from the rollback that another has put in the Kubernetes cluster.
const followDelay = 2 * time.Second

func rollBack(ctx context.Context, replicas []*replica, args []string) ([]answer[api.Rollout], error) {
	var request api.RollbackRequest
	if len(args) > 0 {
		request.Revision = args[0]
	} else {
		// Their histories may differ, and all must go to the same revision.
		histories, _ := askAll[api.History](ctx, replicas, get("/history")) // a failure shows again below
		request.Revision = mergeHistories(histories).Previous
	}
	return gather(replicas, func(r *replica) (api.Rollout, error) {
		for deadline := time.Now().Add(followDelay); ; {
			state, err := ask[api.Rollout](ctx, r, post("/rollback", request))
			if !isNotFound(err) || len(replicas) == 1 || time.Now().After(deadline) || !sleep(ctx, followDelay/10) {
				return state, err
			}
		}
	})
}
