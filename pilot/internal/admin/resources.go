package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/diff"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

func (s *Server) resources(r *http.Request) (list api.ResourceList, err error) {
	query := r.URL.Query()
	typeName, name := query.Get("type"), query.Get("name")
	if typeName != "" && !slices.ContainsFunc(discovery.Types(), func(t discovery.Type) bool { return t.String() == typeName }) {
		return list, badRequest("type must be one of %v", discovery.Types())
	}
	wanted := func(k discovery.Key) bool {
		return (typeName == "" || k.Type.String() == typeName) && (name == "" || k.Name == name)
	}
	if id := query.Get("proxy"); id != "" {
		list, err = s.resourcesOf(id, wanted, typeName == "")
	} else {
		list, err = s.allResources(wanted)
	}
	if err == nil && name != "" && len(list.Resources) == 0 {
		err = notFound("no %s named %q is served", cmp.Or(typeName, "resource"), rollout.Printable(name))
	}
	return list, err
}

// resourcesOf lists the view of one proxy, whatever it has subscribed to. With all
// types, a virtual host that has joined its route configuration is listed only as a part of that.
func (s *Server) resourcesOf(id string, wanted func(discovery.Key) bool, allTypes bool) (api.ResourceList, error) {
	list := api.ResourceList{Resources: []api.Resource{}}
	streams, err := s.find(id)
	if err != nil || streams[0].Content == nil {
		return list, err
	}
	content := streams[0].Content
	list.Revision = streams[0].Revision
	for _, t := range discovery.Types() {
		for r := range content.Snapshot().All(t) {
			if !wanted(r.Key()) || allTypes && content.Joins(r.Key()) {
				continue
			}
			definitions := content.Definitions(r.Key())
			shown, err := resourceOf(r, definitions[0], definitions[1:])
			if err != nil {
				return list, err
			}
			for host := range content.Hosts(r.Key()) {
				shown.Hosts = append(shown.Hosts, diff.RefOf(content.Definitions(host.Key())[0]))
			}
			list.Resources = append(list.Resources, shown)
		}
	}
	return list, nil
}

// allResources lists what is served to anyone, under each match.
func (s *Server) allResources(wanted func(discovery.Key) bool) (api.ResourceList, error) {
	config, err := s.opts.Fleet.Config("")
	if err != nil {
		return api.ResourceList{}, err
	}
	type scoped struct {
		selector string
		key      discovery.Key
	}
	var order []scoped
	definitions := map[scoped][]revision.Entry{} // the one in effect first, then those that it overrides
	hosts := map[discovery.Key][]api.Ref{}
	for entry := range config.All() {
		if k := entry.Resource.Key(); k.Type == discovery.VirtualHost && wanted(check.RoutesOf(k.Name)) {
			hosts[check.RoutesOf(k.Name)] = append(hosts[check.RoutesOf(k.Name)], diff.RefOf(entry.Resource))
		}
		if id := (scoped{entry.Selector, entry.Resource.Key()}); wanted(id.key) {
			if definitions[id] == nil {
				order = append(order, id)
			}
			definitions[id] = append(definitions[id], entry)
		}
	}
	patched := map[scoped]revision.Case{}
	for c := range config.Patched() {
		if id := (scoped{c.Selector.ID, c.Result.Key()}); wanted(id.key) && c.Definition.Rank.Tier <= revision.Generated {
			if patched[id] = c; definitions[id] == nil {
				order = append(order, id)
			}
		}
	}

	list := api.ResourceList{Revision: config.Revision(), Resources: []api.Resource{}}
	for _, id := range order {
		c, isPatched := patched[id]
		if !isPatched {
			winner := definitions[id][0]
			c.Selector, c.Result = revision.NewSelector(config.Match(id.selector)), winner.Resource
			c.Definition.Resource, c.Definition.Rank.Priority = winner.Resource, winner.Priority
		}
		priority := c.Definition.Rank.Priority
		var overridden []*discovery.Resource
		for _, entry := range definitions[id] {
			overridden = append(overridden, entry.Resource)
		}
		for _, entry := range definitions[scoped{"", id.key}] {
			if id.selector != "" && (entry.Generated || entry.Priority <= priority) {
				overridden = append(overridden, entry.Resource)
			}
		}
		shown, err := resourceOf(c.Result, c.Definition.Resource, slices.DeleteFunc(overridden, func(r *discovery.Resource) bool { return r == c.Definition.Resource }))
		if err != nil {
			return list, err
		}
		if shown.Scope, shown.Priority = diff.Scope(id.selector, priority), priority; !c.Result.OnDemand() {
			shown.Hosts = hosts[id.key]
		}
		if id.selector != "" {
			if shown.Match, err = json.Marshal(c.Selector.Match); err != nil {
				return list, err
			}
		}
		list.Resources = append(list.Resources, shown)
	}
	return list, nil
}

// resourceOf shows r, which was made from a definition.
func resourceOf(r, definition *discovery.Resource, overridden []*discovery.Resource) (api.Resource, error) {
	body, err := diff.Body(r)
	if err != nil {
		return api.Resource{}, fmt.Errorf("%s: %w", r.Key(), err)
	}
	shown := api.Resource{Ref: diff.RefOf(definition), Version: r.Version(), Redacted: r.Sensitive(), Body: body}
	for _, patch := range revision.PatchesOf(r) {
		shown.Patches = append(shown.Patches, diff.RefOf(patch).Origin)
	}
	for _, other := range overridden {
		shown.Overrides = append(shown.Overrides, diff.RefOf(other))
	}
	return shown, nil
}
