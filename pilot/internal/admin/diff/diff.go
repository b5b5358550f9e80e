// Package diff shows resources, and the changes between configs, to people.
//
// A change to a sensitive value is reported, but the value never is.
package diff

import (
	"cmp"
	"fmt"
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// Configs compares what is written in two configs, with or without their
// endpoints and secrets. The changes are sorted by type and name.
func Configs(from, to *revision.Config, live bool) (api.Diff, error) {
	var changes []revision.Change
	added := map[discovery.Key]*discovery.Resource{}
	for change := range from.Changes(to) {
		if live || !keyOf(change).Type.Live() || change.Patch != nil {
			changes = append(changes, change)
		}
		if change.Old == nil {
			added[change.New.Key()] = change.New
		}
	}
	slices.SortStableFunc(changes, func(a, b revision.Change) int {
		return cmp.Or(cmp.Compare(keyOf(a).Type, keyOf(b).Type), cmp.Compare(keyOf(a).Name, keyOf(b).Name))
	})

	result := api.Diff{From: from.Revision(), To: to.Revision(), Changes: []api.Change{}, ClosedPorts: closedPorts(from, to)}
	for _, change := range changes {
		fields, err := fieldChanges(change.Old, change.New)
		if err != nil {
			return api.Diff{}, fmt.Errorf("%s: %w", keyOf(change), err)
		}
		shown := api.Change{
			Ref: RefOf(cmp.Or(change.New, change.Old)), Op: "changed",
			Scope: Scope(change.Selector, change.Priority), Fields: fields,
			// A resource whose match or priority changes is removed and added.
			Drains: drains(change.Old, cmp.Or(change.New, added[keyOf(change)])),
		}
		if change.Patch != nil {
			shown.Origin = config.OriginOf(change.Patch).String()
		}
		switch {
		case change.Old == nil:
			shown.Op = "added"
		case change.New == nil:
			shown.Op = "removed"
		}
		result.Changes = append(result.Changes, shown)
	}
	return result, nil
}

// InPlace lists the changes that a running Envoy would refuse, although it
// could start with either config.
func InPlace(from, to *revision.Config) (problems config.Problems) {
	for change := range from.Changes(to) {
		problems = append(problems, check.InPlace(change.Old, change.New)...)
	}
	problems.Sort()
	return problems
}

// closedPorts compares view by view, since a port can pass from a listener of
// one selector to a listener of another.
func closedPorts(from, to *revision.Config) (closed []api.ClosedPort) {
	for _, side := range []*revision.Config{from, to} {
		for view := range side.Views() {
			for _, port := range discovery.ClosedPorts(from.View(view.Key()).Snapshot(), to.View(view.Key()).Snapshot()) {
				if shown := api.ClosedPort(port); !slices.Contains(closed, shown) {
					closed = append(closed, shown)
				}
			}
		}
	}
	return closed
}

func keyOf(change revision.Change) discovery.Key { return cmp.Or(change.New, change.Old).Key() }

// Scope describes an EnvoyConfig's match and priority.
func Scope(selector string, priority int) string {
	switch {
	case priority == 0:
		return selector
	case selector == "":
		return fmt.Sprintf("priority %d", priority)
	}
	return fmt.Sprintf("%s, priority %d", selector, priority)
}

// drains says which connections Envoy drains when a listener is replaced. If
// only filter chains or their matcher differ, it keeps those of the chains that
// stay the same.
func drains(before, after *discovery.Resource) string {
	old := listenerOf(before)
	if old == nil || before.Proxyless() || before.Equal(after) {
		return ""
	}
	now := listenerOf(after)
	if now == nil {
		return "listener"
	}
	oldChains, newChains := takeChains(old), takeChains(now)
	if !proto.Equal(old, now) {
		return "listener"
	}
	for _, chain := range oldChains {
		if !slices.ContainsFunc(newChains, func(c *listenerv3.FilterChain) bool { return proto.Equal(c, chain) }) {
			return "filter chains"
		}
	}
	return ""
}

func listenerOf(r *discovery.Resource) *listenerv3.Listener {
	if r == nil || r.Key().Type != discovery.Listener {
		return nil
	}
	m, _ := r.Message() // fieldChanges has decoded it already
	listener, _ := m.(*listenerv3.Listener)
	return listener
}

func takeChains(l *listenerv3.Listener) []*listenerv3.FilterChain {
	chains := l.FilterChains
	if l.DefaultFilterChain != nil {
		chains = append(chains, l.DefaultFilterChain)
	}
	l.FilterChains, l.DefaultFilterChain, l.FilterChainMatcher = nil, nil, nil
	return chains
}
