package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func newApproveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve [DOCUMENT...]",
		Short: "Let through an edit that is held for removing too much",
		Long: `An edit that removes a large share of a view's clusters or listeners is held, in case it is an
accident. This lets it through: for the documents named as pilot status names them, or for all that
wait. A later edit needs an approval of its own. It fails if no replica had anything waiting.` + changeExitCodes,
		Example: `  pilot approve
  pilot approve /etc/envoy/clusters.yaml`,
	}
	flags := addChangeFlags(cmd)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return suggest(cmd, flags.serverFlags, get("/status"), typed, func(status api.Status) (names []string) {
			for _, doc := range status.Held {
				if doc.NeedsApproval {
					names = append(names, doc.Name)
				}
			}
			return names
		})
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		replicas, err := flags.replicas(cmd.Context())
		if err != nil {
			return err
		}
		answers, missed := askAll[api.Approved](cmd.Context(), replicas, flags.signed(post("/approve", api.ApproveRequest{Documents: args})))
		approved := 0
		for _, a := range answers {
			approved += len(a.Value.Documents)
		}
		if approved == 0 && missed == nil {
			return errors.New("nothing is waiting for approval; pilot status says why anything else is held")
		}
		err = report(cmd, *flags.format, perReplica[api.Approved]{answers}, func(s screen) {
			for _, a := range answers {
				where := ""
				if len(replicas) > 1 {
					where = " on " + a.Replica
				}
				if len(a.Value.Documents) == 0 {
					s.line("Nothing was waiting%s", where)
				}
				for _, name := range a.Value.Documents {
					s.line("Approved %s%s", name, where)
				}
			}
		})
		return errors.Join(err, partly(len(answers), len(replicas), missed))
	}
	return cmd
}
