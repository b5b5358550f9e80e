package cli

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

func newEndpointCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "endpoint",
		Short: "Take hosts or zones out of rotation, and put them back",
		Long: `Drain endpoints whatever source they come from, with no edit of the config. A drain applies to every
revision at once, outlasts restarts, and is listed by pilot status.`,
		Example: `  pilot endpoint drain 10.0.3.7 --for 30m --reason "bad disk"
  pilot endpoint restore 10.0.3.7`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return usageError("say what to do: drain or restore") },
	}
	cmd.AddCommand(newDrainCommand(), newRestoreCommand())
	return cmd
}

func newDrainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain [ADDRESS]",
		Short: "Send no new request to a host or a zone",
		Long: `Take the endpoints that fit all of ADDRESS, --zone and --cluster out of rotation. ADDRESS is HOST:PORT,
or HOST for all its ports. Requests under way finish. Endpoints that appear later are drained too.

It fails if no endpoint fits, or if a cluster would be left with no usable one. Should that come about
later, the drain is suspended in that cluster for the time being. --force overrides all three.` + changeExitCodes,
		Example: `  pilot endpoint drain 10.0.3.7 --for 30m --reason "bad disk" && pilot wait
  pilot endpoint drain --zone eu-west-1b --cluster payments`,
	}
	flags, which := addChangeFlags(cmd), addEndpointFlags(cmd)
	lasting := cmd.Flags().Duration("for", 0, "restore them after this long (default: not until pilot endpoint restore)")
	force := cmd.Flags().Bool("force", false, "drain even the last endpoints of a cluster, or ones that have yet to appear")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := setAddress(which, args); err != nil {
			return err
		}
		request := api.DrainRequest{Endpoints: *which, Force: *force}
		switch {
		case which.Address == "" && which.Zone == "":
			return usageError("give an ADDRESS or a --zone")
		case *lasting > 0:
			request.For = lasting.String()
		case cmd.Flags().Changed("for"):
			return usageError("--for must be positive")
		}
		return flags.change(cmd, post("/drains", request))
	}
	return cmd
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [ADDRESS]",
		Short: "Put drained endpoints back in rotation",
		Long: `End each drain that was given this ADDRESS, --zone and --cluster. What you leave out may be anything,
so restoring a HOST ends its drains for every port and cluster. The drains that remain are printed.` + changeExitCodes,
		Example: `  pilot endpoint restore 10.0.3.7
  pilot endpoint restore --zone eu-west-1b`,
	}
	flags, which := addChangeFlags(cmd), addEndpointFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := setAddress(which, args); err != nil {
			return err
		}
		if *which == (api.Endpoints{}) {
			return usageError("give an ADDRESS, a --zone or a --cluster")
		}
		return flags.change(cmd, call{method: http.MethodDelete, route: "/drains"}.with("address", which.Address, "zone", which.Zone, "cluster", which.Cluster))
	}
	return cmd
}

func addEndpointFlags(cmd *cobra.Command) *api.Endpoints {
	var which api.Endpoints
	cmd.Args, cmd.ValidArgsFunction = cobra.MaximumNArgs(1), cobra.NoFileCompletions
	cmd.Flags().StringVar(&which.Zone, "zone", "", "only endpoints whose locality has this `ZONE`")
	cmd.Flags().StringVar(&which.Cluster, "cluster", "", "only endpoints of the cluster or assignment with this `NAME`")
	// An unset variable in a script must not widen the command.
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		for _, name := range []string{"zone", "cluster"} {
			if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
				return usageError("--%s is empty", name)
			}
		}
		return nil
	}
	return &which
}

func setAddress(which *api.Endpoints, args []string) error {
	for _, which.Address = range args {
		if _, _, err := revision.ParseAddress(which.Address); err != nil {
			return usageError("%w", err)
		}
	}
	return nil
}

func (s screen) drains(drains []api.Drain) {
	for _, d := range drains {
		text := d.Describe()
		switch reach := d.Reach; {
		case reach == nil:
		case reach.Endpoints == 0:
			text += " (no endpoint now)"
		default:
			text += fmt.Sprintf(" (%s in %s)", quantity(reach.Endpoints, "endpoint"), strings.Join(reach.Clusters, ", "))
		}
		if !d.Until.IsZero() {
			text += fmt.Sprintf(", for another %s", time.Until(d.Until).Round(time.Second))
		}
		if d.Force {
			text += ", forced"
		}
		s.line("%s   %s, %s", s.yellow("Drained"), text, describeAct(d.Act))
	}
}

func sameDrains(a, b api.Rollout) bool {
	return slices.EqualFunc(a.Drains, b.Drains, func(a, b api.Drain) bool { return a.Endpoints == b.Endpoints && a.Act.At.Equal(b.Act.At) })
}
