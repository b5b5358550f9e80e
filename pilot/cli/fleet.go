package cli

import (
	"context"
	"errors"
	"net/url"
	"slices"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// A group is the replicas that share a store, or one replica that shares none.
type group struct {
	fleet api.Fleet
	given []*replica // the addresses from --server that lead to it
	// selves[i] names the replica that answered at given[i]. Behind a load
	// balancer, the next request may go to another.
	selves []string
	// formers are the names that those had before they restarted.
	formers []string
}

// groupsOf asks each address which fleet it leads to. One that cannot say, such
// as an earlier release, is a group by itself.
func groupsOf(ctx context.Context, given []*replica) []*group {
	type discovered struct {
		replica *replica
		fleet   api.Fleet
	}
	answers, _ := gather(given, func(r *replica) (discovered, error) {
		fleet, err := ask[api.Fleet](ctx, r, get("/fleet"))
		if err != nil && !isNoSuchRoute(err) {
			failed := *r
			failed.failure = err // so that the command does not wait for it a second time
			r = &failed
		}
		return discovered{r, fleet}, nil
	})
	var groups []*group
	for _, a := range answers {
		fleet := a.Value.fleet
		i := slices.IndexFunc(groups, func(g *group) bool { return fleet.ID != "" && g.fleet.ID == fleet.ID })
		if i < 0 {
			i, groups = len(groups), append(groups, &group{fleet: fleet})
		}
		groups[i].given, groups[i].selves = append(groups[i].given, a.Value.replica), append(groups[i].selves, fleet.Self)
		groups[i].formers = append(groups[i].formers, fleet.Formerly)
	}
	return groups
}

// unlisted returns the replicas of the fleet that no address led to. One that is
// shutting down is left out, since its proxies are moving to the others.
func (g *group) unlisted() []api.Member {
	return slices.DeleteFunc(slices.Clone(g.fleet.Replicas), func(m api.Member) bool {
		return g.fleet.ID == "" || slices.Contains(g.selves, m.Name) || slices.Contains(g.formers, m.Name) || m.Draining
	})
}

// members returns every replica of the group. A replica of a fleet is asked by
// name, so that it does not matter which one an address leads to.
func (g *group) members() []*replica {
	if g.fleet.ID == "" {
		return g.given
	}
	byName := func(name string, via *replica) *replica {
		r := *via
		r.name, r.member = name, name
		return &r
	}
	var members []*replica
	unlisted := g.unlisted()
	allListed := !slices.ContainsFunc(unlisted, func(m api.Member) bool { return !m.Gone })
	for i, name := range g.selves {
		if slices.Index(g.selves, name) < i {
			continue
		}
		r := byName(name, g.given[i])
		if allListed { // so there is no load balancer, and an address is a fair name
			r.name = g.given[i].name
		}
		if g.fleet.Store != nil && g.fleet.Store.Error != "" { // nothing can be passed on, so take whichever answers
			r = r.anyMember()
		}
		members = append(members, r)
	}
	for _, m := range unlisted {
		r := byName(m.Name, g.given[0])
		r.unlisted = true
		members = append(members, r)
	}
	return members
}

// memberPath is the part of a URL that picks one replica of a fleet.
func memberPath(name string) string {
	if name == "" {
		return ""
	}
	return "/replicas/" + url.PathEscape(name)
}

func membersOf(groups []*group) (members []*replica) {
	for _, g := range groups {
		members = append(members, g.members()...)
	}
	return members
}

// groups finds the fleets that --server leads to.
func (f *serverFlags) groups(ctx context.Context) ([]*group, error) {
	given, err := f.replicas(ctx)
	return groupsOf(ctx, given), err
}

// members returns the replicas that --server names, and the others of their fleets.
func (f *serverFlags) members(ctx context.Context) ([]*replica, error) {
	groups, err := f.groups(ctx)
	return membersOf(groups), err
}

// excuseUnlisted turns the failures of replicas that --server did not name into
// a warning. A command that reads still has the answers of all that it was given.
func excuseUnlisted(cmd *cobra.Command, missed error) error {
	failures, _ := errors.AsType[replicaErrors](missed)
	var excused, others replicaErrors
	for _, failure := range failures {
		if failure.unlisted && !isNotFound(failure.err) {
			excused = append(excused, failure)
		} else {
			others = append(others, failure)
		}
	}
	if len(excused) > 0 {
		warn(cmd, "this leaves out %v", excused)
	}
	return others.orNil()
}

func warn(cmd *cobra.Command, format string, args ...any) {
	s := screenOf(cmd.ErrOrStderr())
	s.line(s.yellow("warning:")+" "+format, args...)
}
