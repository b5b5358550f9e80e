package envoyconfig

import (
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/compile"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// standing is where one proxy is with one document.
type standing struct {
	pending bool
	refusal string
}

// audience is the Envoys that the newest config gives one view.
type audience struct {
	target discovery.Snapshot
	envoys int
}

// count sorts the proxies for each document that has something for them in the
// newest config, whether or not a wave or a rollback keeps it from them.
//
// All Envoys of a view start out as holding each of its documents, so only
// those that are behind cost more than a look at their status.
func count(latest *compile.Config, documents map[string][]*discovery.Resource, proxies []rollout.Proxy) map[string]Report {
	reports := map[string]Report{}
	audiences := map[compile.ViewKey]*audience{}
	for _, proxy := range proxies {
		key := latest.Key(compile.Client{Node: proxy.Node(), Identity: proxy.Identity()})
		a := audiences[key]
		if a == nil {
			a = &audience{target: latest.View(key).Snapshot()}
			audiences[key] = a
		}
		envoy := proxy.Subscription(discovery.Cluster).Wildcard() || proxy.Subscription(discovery.Listener).Wildcard()
		if envoy {
			a.envoys++
		}
		for name, s := range standings(proxy, envoy, a.target, latest.Revision()) {
			report := reports[name]
			if envoy {
				report.Holding--
			}
			switch {
			case s.refusal != "":
				report.Refusing++
				report.Refusal = max(report.Refusal, s.refusal)
			case s.pending:
				report.Pending++
			default:
				report.Holding++
			}
			reports[name] = report
		}
	}
	for name, resources := range documents {
		report := reports[name]
		for _, a := range audiences {
			inView := func(r *discovery.Resource) bool { return !r.Proxyless() && documentOf(a.target.Get(r.Key())) == name }
			if a.envoys > 0 && slices.ContainsFunc(resources, inView) {
				report.Holding += a.envoys
			}
		}
		reports[name] = report
	}
	return reports
}

// standings returns the documents that an Envoy is behind with. For a client
// that asks by name, it returns all those that it uses.
func standings(proxy rollout.Proxy, envoy bool, target discovery.Snapshot, revision string) map[string]standing {
	status := proxy.Status()
	upToDate := status.Synced() && proxy.Revision == revision
	if envoy && upToDate {
		return nil
	}
	documents := map[string]standing{}
	held := proxy.Held()
	note := func(r *discovery.Resource) {
		if name := documentOf(r); name != "" {
			documents[name] = standing{pending: documents[name].pending || !upToDate && !r.Equal(held.Get(r.Key()))}
		}
	}
	if envoy {
		for _, r := range held.Changes(target) {
			if r != nil && !r.Proxyless() && proxy.Subscription(r.Key().Type).Has(r.Key().Name) {
				note(r)
			}
		}
	} else {
		for _, t := range status.Types {
			for name := range proxy.Subscription(t.Type).Names() {
				note(target.Get(discovery.Key{Type: t.Type, Name: name}))
			}
		}
	}
	for _, refusal := range proxy.Refusals(status) {
		for _, suspect := range refusal.Suspects {
			// A document's name has no colon, and the line follows one.
			if name, _, _ := strings.Cut(suspect.Origin, ":"); documents[name].pending {
				documents[name] = standing{pending: true, refusal: refusal.Message}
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
