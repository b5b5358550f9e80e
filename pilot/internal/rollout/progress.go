package rollout

import (
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// standing is where one proxy is with one document.
type standing struct {
	pending bool
	refusal string
}

// A demand is a view of the newest config, and what a proxy subscribes to in it.
type demand struct {
	view revision.ViewKey
	asks [maxTypes]discovery.Subscription // by type
}

// maxTypes is a bound, as the length of an array must be.
const maxTypes = 16

func (a *demand) isEnvoy() bool {
	return a.asks[discovery.Cluster].Wildcard() || a.asks[discovery.Listener].Wildcard()
}

func (a *demand) wants(r *discovery.Resource) bool {
	return r != nil && Covers(a.asks[r.Key().Type], r)
}

// Progress counts the proxies for each document that has something for them in the
// newest config, whether or not a wave or a rollback keeps it from them.
//
// All Envoys of one demand start out as having each of its documents, so only
// those that are behind cost more than a look at their status.
func Progress(latest *revision.Config, documents map[string][]*discovery.Resource, proxies []Proxy) map[string]source.Progress {
	reports := map[string]source.Progress{}
	targets := map[revision.ViewKey]discovery.Snapshot{}
	demands := map[demand]int{}
	for _, proxy := range proxies {
		a := demand{view: latest.Key(revision.Client{Node: proxy.Node(), Identity: proxy.Identity()})}
		if _, ok := targets[a.view]; !ok {
			targets[a.view] = latest.View(a.view).Snapshot()
		}
		for _, t := range discovery.Types() {
			a.asks[t] = proxy.Subscription(t)
		}
		if a.isEnvoy() {
			demands[a]++
		}
		for name, s := range standings(proxy, &a, targets[a.view], latest.Revision()) {
			report := reports[name]
			if a.isEnvoy() {
				report.Applied--
			}
			switch {
			case s.refusal != "":
				report.Refusing++
				report.Refusal = max(report.Refusal, s.refusal)
			case s.pending:
				report.Pending++
			default:
				report.Applied++
			}
			reports[name] = report
		}
	}
	for name, resources := range documents {
		report := reports[name]
		for a, envoys := range demands {
			target := targets[a.view]
			if slices.ContainsFunc(resources, func(r *discovery.Resource) bool { return a.wants(r) && documentOf(target.Get(r.Key())) == name }) {
				report.Applied += envoys
			}
		}
		reports[name] = report
	}
	return reports
}

// standings returns the documents that an Envoy is behind with. For a client
// that asks by name, it returns all those that it uses.
func standings(proxy Proxy, a *demand, target discovery.Snapshot, revision string) map[string]standing {
	status := proxy.Status()
	upToDate := status.Synced() && proxy.Revision == revision
	if a.isEnvoy() && upToDate {
		return nil
	}
	documents := map[string]standing{}
	has := proxy.Held()
	note := func(r *discovery.Resource) {
		if name := documentOf(r); name != "" {
			documents[name] = standing{pending: documents[name].pending || !upToDate && !r.Equal(has.Get(r.Key()))}
		}
	}
	if a.isEnvoy() {
		for _, r := range has.Changes(target) {
			if a.wants(r) {
				note(r)
			}
		}
	} else {
		for _, t := range status.Types {
			for name := range a.asks[t.Type].Names() {
				note(target.Get(discovery.Key{Type: t.Type, Name: name}))
			}
		}
	}
	for _, refusal := range proxy.Refusals(status) {
		for _, suspect := range refusal.Suspects {
			for name, s := range documents {
				// An origin is the document's name, and then a line or a field.
				if s.pending && (strings.HasPrefix(suspect.Origin, name+":") || strings.HasPrefix(suspect.Origin+" ", name+" ")) {
					documents[name] = standing{pending: true, refusal: refusal.Message}
				}
			}
		}
	}
	return documents
}

// documentOf returns the document that r, which may be nil, was written in.
func documentOf(r *discovery.Resource) string {
	if r == nil || config.OriginOf(r) == nil {
		return ""
	}
	return config.OriginOf(r).File
}
