package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// readExitCodes is the help of the commands that only read.
const readExitCodes = `

Exit codes: 0 if every replica answered, 1 if one did not or there is no such thing, 2 for wrong usage.`

type proxyFilter struct {
	state, cluster, search string
	limit                  int
}

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [PROXY]",
		Short: "Show who has the config, who refuses it, and what is held",
		Long: `Show the revision in service, the sources, the files that are held, refusals with their file
and line, what proxies lack, the proxies that have not come back, and those connected, problems
first. With a shared store, any replica answers for all. Given a node id, show that proxy type by type.` + readExitCodes,
		Example: `  pilot status
  pilot status --state refusing
  pilot status edge-7
  pilot status --server xdspilot-replicas.xdspilot -o json`,
		Args: cobra.MaximumNArgs(1),
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	var filter proxyFilter
	cmd.Flags().StringVar(&filter.state, "state", "", "list only the proxies that are refusing, lacking, stuck, pending or synced")
	cmd.Flags().StringVar(&filter.cluster, "cluster", "", "list only the proxies of this node cluster")
	cmd.Flags().StringVar(&filter.search, "search", "", "list only the proxies with this `TEXT` in their id, cluster, address, identity or revision")
	cmd.Flags().IntVar(&filter.limit, "limit", 20, "list at most this many proxies; 0 for all")
	completeFlag(cmd, "state", cobra.FixedCompletions(stringsOf(api.States()), cobra.ShellCompDirectiveNoFileComp))
	cmd.ValidArgsFunction = firstArgument(servers.completeProxies)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if filter.state != "" && !slices.Contains(api.States(), api.State(filter.state)) {
			return usageError("--state must be one of %v", api.States())
		}
		if filter.limit < 0 {
			return usageError("--limit must not be negative")
		}
		groups, err := servers.groups(cmd.Context())
		if err != nil {
			return err
		}
		replicas := membersOf(groups)
		if len(args) == 1 {
			return reportProxy(cmd, replicas, *format, args[0], screen.proxyStatus)
		}
		fleet, missed := askFleet(cmd, replicas, filter)
		if len(fleet.Replicas) == 0 {
			return missed
		}
		fleet.Problems = append(fleet.Problems, liveDifferences(cmd.Context(), groups)...)
		if missed == nil { // otherwise they may be on the replica that did not answer
			fleet.Absent = absentProxies(cmd.Context(), replicas)
		}
		return errors.Join(report(cmd, *format, fleet, func(s screen) { s.fleet(fleet, groups, len(replicas) > 1) }), excuseUnlisted(cmd, missed))
	}
	return cmd
}

// A fleet is the status of all replicas together.
type fleet struct {
	Counts api.Counts `json:"counts"`
	troubles
	api.ProxyList
	Absent   []api.AbsentProxy    `json:"absent,omitempty"`
	Replicas []answer[api.Status] `json:"replicas"`
}

const noLimit = 1 << 30

func askFleet(cmd *cobra.Command, replicas []*replica, filter proxyFilter) (fleet, error) {
	type both struct {
		status api.Status
		list   api.ProxyList
	}
	limit := cmp.Or(filter.limit, noLimit)
	answers, missed := gather(replicas, func(r *replica) (b both, err error) {
		if b.status, err = ask[api.Status](cmd.Context(), r, get("/status")); err != nil {
			return b, err
		}
		b.list, err = ask[api.ProxyList](cmd.Context(), r,
			get("/proxies", "state", filter.state, "cluster", filter.cluster, "q", filter.search, "limit", strconv.Itoa(limit)))
		return b, err
	})

	f := fleet{ProxyList: api.ProxyList{Proxies: []api.Proxy{}}}
	for _, a := range answers {
		status := a.Value.status
		f.Replicas = append(f.Replicas, answer[api.Status]{a.Replica, status})
		f.Counts.Merge(status.Proxies)
		f.add(status.Held, status.Refusals, status.Problems, status.Rollout)
		f.addLacks(status.Lacks)
		f.Matched += a.Value.list.Matched
		for _, p := range a.Value.list.Proxies {
			p.Replica = named(a.Replica, replicas)
			f.Proxies = append(f.Proxies, p)
		}
	}
	states := api.States()
	slices.SortStableFunc(f.Proxies, func(a, b api.Proxy) int {
		return cmp.Or(slices.Index(states, a.State)-slices.Index(states, b.State), strings.Compare(a.ID, b.ID))
	})
	f.Proxies = f.Proxies[:min(len(f.Proxies), limit)]
	return f, missed
}

func (s screen) fleet(f fleet, groups []*group, several bool) {
	for _, r := range f.Replicas {
		if several {
			s.line("%s", s.bold("Replica   "+r.Replica))
		}
		s.replica(r.Value)
		if several {
			s.line("")
		}
	}
	if several {
		s.line("In all    %s", s.counts(f.Counts))
	}
	for _, g := range groups {
		s.members(g.fleet)
	}
	s.troubles(f.troubles)
	section(s, "Were here, and have not come back", f.Absent, s.absent)

	switch {
	case len(f.Proxies) > 0:
		s.line("")
		s.proxies(f.Proxies)
	case f.Counts.Total > 0:
		s.line("\nNo proxy passes the filters.")
	}
	if more := f.Matched - len(f.Proxies); more > 0 {
		s.line("%s", s.dim(fmt.Sprintf("and %d more: narrow with --state, --cluster or --search, or list all with --limit 0", more)))
	}
}

func (s screen) replica(status api.Status) {
	if !status.Ready {
		s.line("%s %s", s.red("Not ready"), status.NotReady)
	}
	s.line("Revision  %s", s.rollout(status.Rollout))
	s.acts(status.Rollout)
	for _, source := range status.Sources {
		switch {
		case source.Stale:
			s.line("Source    %s: %s, its last state is served: %s", source.Name, s.yellow("stale"), source.Message)
		case source.Synced:
			s.line("Source    %s: %s", source.Name, s.green("synced"))
		default:
			s.line("Source    %s: %s: %s", source.Name, s.red("not synced"), source.Message)
		}
	}
	if c := status.Certificates; len(c.Next) > 0 {
		s.line("Expiry    %s, %s; certificates in service: %d", c.Next[0].NotAfter.Local().Format(time.DateTime), c.Next[0].Describe(), c.Total)
	}
	s.line("Proxies   %s", s.counts(status.Proxies))
	if len(status.Agents) > 0 {
		s.line("Versions  %s", s.agents(status.Agents))
	}
}

func (s screen) agents(agents []api.Agent) string {
	var parts []string
	for _, agent := range agents[:min(len(agents), shownTroubles)] {
		text := fmt.Sprintf("%s (%d)", agent.Name, agent.Count)
		if agent.Older {
			text = s.yellow(text)
		}
		parts = append(parts, text)
	}
	if more := len(agents) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(parts, ", ")
}

// reportProxy finds the streams of a node on any replica, and shows each.
func reportProxy(cmd *cobra.Command, replicas []*replica, format outputFormat, id string, show func(screen, api.ProxyDetail)) error {
	answers, missed := askAny[api.ProxyStreams](cmd.Context(), replicas, get("/proxy", "id", id))
	if len(answers) == 0 {
		return missed
	}
	var all api.ProxyStreams
	for _, a := range answers {
		for _, stream := range a.Value.Streams {
			stream.Replica = named(a.Replica, replicas)
			all.Streams = append(all.Streams, stream)
		}
	}
	return errors.Join(excuseUnlisted(cmd, missed), report(cmd, format, all, func(s screen) {
		for i, stream := range all.Streams {
			if i > 0 {
				s.line("")
			}
			show(s, stream)
		}
	}))
}

func (s screen) proxyStatus(p api.ProxyDetail) {
	for _, field := range [][2]string{
		{"Proxy", s.bold(p.ID)},
		{"State", strings.TrimSuffix(s.state(p.State, string(p.State))+": "+p.Detail, ": ")},
		{"Revision", revisionOf(p.Proxy)},
		{"Cluster", p.Cluster}, {"Locality", p.Locality}, {"Identity", p.Identity}, {"Agent", p.Agent},
		{"Stream", fmt.Sprintf("#%d, %s, from %s for %s", p.Stream, p.Protocol, p.Address, age(p.Connected))},
		{"Replica", p.Replica},
	} {
		if field[1] != "" {
			s.line("%-9s %s", field[0], field[1])
		}
	}
	var rows [][]string
	for _, t := range p.Types {
		var waits []string
		for _, ref := range t.WaitingOn {
			waits = append(waits, ref.Describe())
		}
		rows = append(rows, []string{t.Type, s.state(t.State, string(t.State)), t.Sent, t.Acked, strings.Join(waits, ", ")})
	}
	s.line("")
	s.table("TYPE\tSTATE\tSENT\tACKED\tWAITING ON", rows)

	t := troubles{Problems: p.Problems}
	for _, refusal := range p.Refusals {
		t.Refusals = append(t.Refusals, api.RefusalGroup{Refusal: refusal, Count: 1, Proxies: []string{p.ID}})
	}
	for _, lack := range p.Lacks {
		t.Lacks = append(t.Lacks, api.LackGroup{Lack: lack, Count: 1, Proxies: []string{p.ID}})
	}
	s.troubles(t)
	section(s, "Withheld", p.Withheld, func(w api.Withheld) { s.line("  %s: %s", w.Describe(), w.Reason) })
}
