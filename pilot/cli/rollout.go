package cli

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
)

// changeExitCodes is the help of the commands that act.
const changeExitCodes = `

It goes to every replica. Exit codes: 0 if all did it, 1 if any did not (the error names them),
2 for wrong usage.`

func newRolloutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Follow and steer the waves of a rollout",
		Long: `A server started with --rollout sends each revision in waves, and halts if a canary refuses it or
disconnects and stays away. Each replica runs the waves over its own proxies.`,
		Example: `  pilot rollout status
  pilot rollout pause`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usageError("say what to do: status, pause, resume or abort")
		},
	}
	cmd.AddCommand(
		newRolloutSubcommand("status", "Show how far the rollout is", "Show the wave that the rollout is in, and what it waits for or why it stopped."),
		newRolloutSubcommand("pause", "Begin no further wave",
			"Begin no further wave until pilot rollout resume, not even after a new edit. Canaries keep the\nrevision, and a refusal still halts it."),
		newRolloutSubcommand("resume", "Go on with a paused rollout, or retry a stopped one",
			"Go on with a paused rollout, or start a halted or aborted one again from its first wave."),
		newRolloutSubcommand("abort", "Return the canaries to the previous revision",
			"Return the canaries to the previous revision, which everyone keeps until the next edit or\npilot rollout resume."),
	)
	return cmd
}

func newRolloutSubcommand(name, short, long string) *cobra.Command {
	c, exitCodes := post("/rollout/"+name, nil), changeExitCodes
	if name == "status" {
		c, exitCodes = get("/rollout"), readExitCodes
	}
	cmd := &cobra.Command{
		Use: name, Short: short, Long: long + exitCodes,
		Example:           fmt.Sprintf("  pilot rollout %[1]s\n  pilot rollout %[1]s --server 10.0.0.1,10.0.0.2 -o json", name),
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		replicas, err := servers.replicas(cmd.Context())
		if err != nil {
			return err
		}
		answers, missed := askAll[api.Rollout](cmd.Context(), replicas, c)
		if c.method != http.MethodGet {
			missed = partly(len(answers), len(replicas), missed)
		}
		return errors.Join(reportRollouts(cmd, *format, replicas, answers), missed)
	}
	return cmd
}

// partly makes plain that a change has left the replicas at odds.
func partly(done, replicas int, missed error) error {
	if missed == nil || done == 0 {
		return missed
	}
	return fmt.Errorf("done on only %d of %d replicas; missed:\n%w", done, replicas, missed)
}

// perReplica is the JSON of the commands whose answers do not merge.
type perReplica[T any] struct {
	Replicas []answer[T] `json:"replicas"`
}

func reportRollouts(cmd *cobra.Command, format outputFormat, replicas []*replica, answers []answer[api.Rollout]) error {
	return report(cmd, format, perReplica[api.Rollout]{answers}, func(s screen) {
		var t troubles
		for _, a := range answers {
			text := s.rollout(a.Value)
			if a.Value.Phase == api.Complete && a.Value.Serving != "" {
				text += "; no rollout is under way"
			}
			if name := named(a.Replica, replicas); name != "" {
				s.line("%s: revision %s", name, text)
			} else {
				s.line("Revision %s", text)
			}
			t.add(nil, nil, nil, a.Value)
		}
		s.troubles(t)
	})
}
