package cli

import (
	"net/http"

	"github.com/spf13/cobra"
)

func newFreezeCommand() *cobra.Command {
	return newChangeCommand(post("/freeze", nil), &cobra.Command{
		Use:   "freeze",
		Short: "Serve no new revision until pilot unfreeze",
		Long: `Keep the revision that is in service. Edits are still read and checked, but they wait, and pilot wait
fails on them. Endpoints and secrets still flow, and pilot rollback still works.`,
		Example: `  pilot freeze --reason "incident 4711"`,
	})
}

func newUnfreezeCommand() *cobra.Command {
	return newChangeCommand(call{method: http.MethodDelete, route: "/freeze"}, &cobra.Command{
		Use:     "unfreeze",
		Short:   "End a freeze",
		Long:    `End a freeze. The newest revision that waited for it is served, in waves if there are any.`,
		Example: `  pilot unfreeze --reason "incident 4711 is over"`,
	})
}
