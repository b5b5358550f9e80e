package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// This file has the parts of pilot status that no one replica can tell.

// absentProxies returns the nodes that have left one replica and are on no other, newest first.
func absentProxies(ctx context.Context, replicas []*replica) []api.AbsentProxy {
	rosters, _ := askAll[api.Roster](ctx, replicas, get("/roster")) // earlier releases keep none
	var absent []api.AbsentProxy
	for _, roster := range rosters {
		absent = append(absent, roster.Value.Absent...)
	}
	skip := map[string]bool{}
	if len(absent) > 0 && len(replicas) > 1 {
		connected, missed := gather(replicas, func(r *replica) ([]string, error) { return connectedIDs(ctx, r) })
		if missed != nil {
			return nil // they may all be on the replica that did not answer
		}
		for _, ids := range connected {
			for _, id := range ids.Value {
				skip[id] = true
			}
		}
	}
	slices.SortStableFunc(absent, func(a, b api.AbsentProxy) int { return b.Since.Compare(a.Since) })
	return slices.DeleteFunc(absent, func(p api.AbsentProxy) bool {
		skipped := skip[p.ID]
		skip[p.ID] = true // an earlier absence from another replica adds nothing
		return skipped
	})
}

func connectedIDs(ctx context.Context, r *replica) ([]string, error) {
	roster, err := ask[api.Roster](ctx, r, get("/roster", "connected", "true"))
	if !isNoSuchRoute(err) {
		return roster.Connected, err
	}
	list, err := ask[api.ProxyList](ctx, r, get("/proxies", "limit", strconv.Itoa(noLimit)))
	for _, p := range list.Proxies {
		roster.Connected = append(roster.Connected, p.ID)
	}
	return roster.Connected, err
}

// A change reaches replicas at slightly different times, so a difference counts
// only if it is still there after this long.
const differenceLasts = 2 * time.Second

// liveDifferences warns of replicas that share no store and serve different
// endpoints or secrets. Replicas that share one watch for that themselves.
func liveDifferences(ctx context.Context, groups []*group) (warnings []api.Problem) {
	var replicas []*replica
	var first []answer[api.Fleet]
	for _, g := range groups {
		if g.fleet.Digests != nil {
			replicas, first = append(replicas, g.given[0]), append(first, answer[api.Fleet]{g.given[0].name, g.fleet})
		}
	}
	differing := slices.DeleteFunc([]string{"endpoint", "secret"}, func(t string) bool { return len(sidesOf(first, t)) < 2 })
	if len(differing) == 0 || !wake.Sleep(ctx, differenceLasts) {
		return nil
	}
	second, missed := askAll[api.Fleet](ctx, replicas, get("/fleet"))
	for _, t := range differing {
		// While endpoints churn, any two samples may differ. It takes a replica that stands still.
		still := func(a answer[api.Fleet]) bool {
			return slices.ContainsFunc(first, func(b answer[api.Fleet]) bool {
				return a.Replica == b.Replica && a.Value.Digests[t] == b.Value.Digests[t]
			})
		}
		if sides := sidesOf(second, t); missed == nil && len(sides) > 1 && slices.ContainsFunc(second, still) {
			warnings = append(warnings, api.Problem{
				Severity: "warning", Message: fmt.Sprintf("the replicas serve different %ss: %s", t, strings.Join(sides, " against ")),
				Suggestion: fmt.Sprintf("compare pilot get %ss on each", t),
			})
		}
	}
	return warnings
}

// sidesOf groups the names of replicas by their digest of one type.
func sidesOf(answers []answer[api.Fleet], typeName string) (sides []string) {
	places := map[string]int{}
	for _, a := range answers {
		if i, seen := places[a.Value.Digests[typeName]]; seen {
			sides[i] += ", " + a.Replica
		} else {
			places[a.Value.Digests[typeName]], sides = len(sides), append(sides, a.Replica)
		}
	}
	return sides
}

// members shows a fleet's store and replicas.
func (s screen) members(f api.Fleet) {
	if f.Store == nil {
		return
	}
	if f.Store.Error == "" {
		s.line("Store     %s: %s", f.Store.Name, s.green("reachable"))
	} else {
		s.line("Store     %s: %s: %s", f.Store.Name, s.red("out of reach"), f.Store.Error)
	}
	if len(f.Replicas) < 2 {
		return
	}
	var rows [][]string
	for _, m := range f.Replicas {
		state := s.green("ready")
		switch {
		case m.Gone:
			state = s.red("gone for " + age(m.Seen))
		case m.Draining:
			state = s.yellow("draining")
		case !m.Ready:
			state = s.yellow("not ready")
		}
		if m.Leader {
			state += ", leader"
		}
		rows = append(rows, []string{m.Name, state, m.Serving, m.Read, strconv.Itoa(m.Proxies), s.red(strings.Join(m.Differs, ", "))})
	}
	s.line("")
	s.table("REPLICA\tSTATE\tSERVING\tREAD\tPROXIES\tDIFFERS IN", rows)
}

func (s screen) absent(p api.AbsentProxy) {
	s.line("  %s, from %s, left %s ago", strings.TrimSuffix(p.ID+" ("+p.Cluster+")", " ()"), p.Address, age(p.Since))
}
