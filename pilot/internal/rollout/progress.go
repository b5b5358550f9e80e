package rollout

import (
	"cmp"
	"fmt"
	"maps"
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
	targets := map[revision.ViewKey]*revision.View{}
	withheld := map[revision.ViewKey]map[discovery.Key]string{} // with the reason
	demands := map[demand]int{}
	for _, proxy := range proxies {
		a := demand{view: latest.Key(revision.Client{Node: proxy.Node(), Identity: proxy.Identity()})}
		if _, ok := targets[a.view]; !ok {
			view := latest.View(a.view)
			targets[a.view], withheld[a.view] = view, map[discovery.Key]string{}
			for _, w := range view.Withheld() {
				withheld[a.view][w.Key] = w.Reason
			}
		}
		for _, t := range discovery.Types() {
			a.asks[t] = proxy.Subscription(t)
		}
		if a.isEnvoy() {
			demands[a]++
		}
		for name, s := range standings(proxy, &a, targets[a.view].Snapshot(), latest.Revision()) {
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
			if slices.ContainsFunc(resources, func(r *discovery.Resource) bool { return a.wants(target.Carrier(r)) }) {
				report.Applied += envoys
			}
			if len(withheld[a.view]) > 0 {
				report.Withheld = max(report.Withheld, a.withheldOf(resources, target, withheld[a.view]))
			}
		}
		reports[name] = report
	}
	return reports
}

// withheldOf describes something that these Envoys need of a document and that the secret policy
// keeps from them: a listener or cluster of the document, or whatever one of its resources refers to.
func (a *demand) withheldOf(resources []*discovery.Resource, view *revision.View, withheld map[discovery.Key]string) string {
	for _, r := range resources {
		needed, sent := r.References(), view.Carrier(r)
		if _, isWithheld := withheld[r.Key()]; isWithheld && slices.Contains(view.Definitions(r.Key()), r) {
			needed, sent = []discovery.Key{r.Key()}, r
		}
		for _, key := range needed {
			if reason, isWithheld := withheld[key]; isWithheld && a.wants(sent) {
				return fmt.Sprintf("%s %q is withheld from a proxy: %s", key.Type, key.Name, reason)
			}
		}
	}
	return ""
}

// NoteUnfinished marks the documents whose newest content is not in the revision that the fleet
// serves, with the phase of the rollout and the reason for it.
func NoteUnfinished(progress map[string]source.Progress, serving, latest *revision.Config, phase, why string) {
	if serving.Revision() == latest.Revision() {
		return
	}
	for change := range serving.Changes(latest) {
		changed := cmp.Or(change.Patch, change.New, change.Old)
		name := documentOf(changed)
		if p, known := progress[name]; known && !changed.Key().Type.Live() {
			p.Stopped, p.StoppedWhy = phase, why
			progress[name] = p
		}
	}
}

// ChangedDocuments returns, in order, the documents in which two revisions differ.
func ChangedDocuments(from, to *revision.Config) []string {
	documents := map[string]bool{}
	for change := range from.Changes(to) {
		if changed := cmp.Or(change.Patch, change.New, change.Old); !changed.Key().Type.Live() {
			documents[documentOf(changed)] = true
		}
	}
	delete(documents, "")
	return slices.Sorted(maps.Keys(documents))
}

// standings returns the documents that an Envoy is behind with. For a client
// that asks by name, it returns all those that it uses.
func standings(proxy Proxy, a *demand, target discovery.Snapshot, latest string) map[string]standing {
	status := proxy.Status()
	upToDate := status.Synced() && proxy.Revision == latest
	if a.isEnvoy() && upToDate {
		return nil
	}
	documents := map[string]standing{}
	has := proxy.Held()
	note := func(r *discovery.Resource) {
		if r == nil {
			return
		}
		if !a.isEnvoy() {
			for part := range revision.Parts(r, nil) {
				name := documentOf(part)
				documents[name] = standing{pending: documents[name].pending}
			}
		}
		if held := has.Get(r.Key()); !upToDate && !r.Equal(held) {
			for part := range revision.Parts(r, held) {
				documents[documentOf(part)] = standing{pending: true}
			}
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
	delete(documents, "") // what no document has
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
