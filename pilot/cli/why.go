package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why PROXY",
		Short: "Show a proxy's recent pushes, and what caused each",
		Long: `Show the recent pushes to a proxy, newest first, each with the change that caused it. DEBOUNCE is
how long the change waited for others to join it, QUEUE how long it then waited its turn, and
ANSWER how long the proxy took to accept or refuse it.` + readExitCodes,
		Example: `  pilot why edge-7
  pilot why '#42' -o json     # one stream, by the number that pilot status PROXY shows`,
		Args: cobra.ExactArgs(1),
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	cmd.ValidArgsFunction = firstArgument(servers.completeProxies)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		replicas, err := servers.members(cmd.Context())
		if err != nil {
			return err
		}
		return reportProxy(cmd, replicas, *format, args[0], screen.pushes)
	}
	return cmd
}

func (s screen) pushes(p api.ProxyDetail) {
	s.line("%s", strings.TrimSpace(fmt.Sprintf("%s, stream #%d %s", s.bold(p.ID), p.Stream, p.Replica)))
	if len(p.Pushes) == 0 {
		s.line("Nothing has been sent to it: %s.", p.Detail)
		return
	}
	elapsed := func(ms float64) string {
		if ms == 0 {
			return "-"
		}
		return fmt.Sprintf("%.1fms", ms)
	}
	var rows [][]string
	for _, push := range p.Pushes {
		outcome := push.Outcome
		if outcome == "refused" {
			outcome = s.red(outcome)
		}
		rows = append(rows, []string{
			push.At.Local().Format("Jan _2 15:04:05.000"), push.Type, strconv.Itoa(push.Resources), strconv.Itoa(push.Bytes),
			elapsed(push.DebouncedMs), elapsed(push.QueuedMs), elapsed(push.AnsweredMs), outcome, strings.Join(push.Reasons, "; "),
		})
	}
	s.table("TIME\tTYPE\tRESOURCES\tBYTES\tDEBOUNCE\tQUEUE\tANSWER\tOUTCOME\tCAUSE", rows)
}
