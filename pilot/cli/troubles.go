package cli

import (
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// troubles collects what is wrong on several replicas, without duplicates.
type troubles struct {
	Held     []api.Document     `json:"held,omitempty"`
	Refusals []api.RefusalGroup `json:"refusals,omitempty"`
	Lacks    []api.LackGroup    `json:"lacks,omitempty"`
	Problems []api.Problem      `json:"problems,omitempty"`
}

func (t *troubles) addLacks(groups []api.LackGroup) {
	for _, group := range groups {
		if i := slices.IndexFunc(t.Lacks, func(g api.LackGroup) bool { return g.Lack == group.Lack }); i >= 0 {
			t.Lacks[i].Count += group.Count
			t.Lacks[i].Proxies = slices.Concat(t.Lacks[i].Proxies, group.Proxies)
		} else {
			t.Lacks = append(t.Lacks, group)
		}
	}
}

func (t *troubles) add(held []api.Document, refusals []api.RefusalGroup, problems []api.Problem, rollout api.Rollout) {
	for _, doc := range held {
		if !slices.ContainsFunc(t.Held, func(d api.Document) bool { return d.Name == doc.Name && slices.Equal(d.Problems, doc.Problems) }) {
			t.Held = append(t.Held, doc)
		}
	}
	for _, p := range problems {
		if !slices.Contains(t.Problems, p) {
			t.Problems = append(t.Problems, p)
		}
	}
	// After a halt the canary is back on the stable revision and no longer reports
	// its NACK, so that is taken from the rollout.
	if halt := rollout.Refusal; halt != nil && !slices.ContainsFunc(refusals, sameNACKAs(*halt)) {
		refusals = append(slices.Clone(refusals), *halt)
	}
	for _, group := range refusals {
		if i := slices.IndexFunc(t.Refusals, sameNACKAs(group)); i >= 0 {
			t.Refusals[i].Count += group.Count
			t.Refusals[i].Proxies = slices.Concat(t.Refusals[i].Proxies, group.Proxies)
		} else {
			t.Refusals = append(t.Refusals, group)
		}
	}
}

func sameNACKAs(a api.RefusalGroup) func(api.RefusalGroup) bool {
	return func(b api.RefusalGroup) bool {
		return a.Type == b.Type && a.Message == b.Message && slices.Equal(a.Resources, b.Resources)
	}
}

// shownTroubles keeps the text short when many things are wrong at once.
const shownTroubles = 10

func (s screen) troubles(t troubles) {
	section(s, "Held (the last good content stays in service)", t.Held, s.held)
	section(s, "Refused", t.Refusals, s.refusal)
	needed := func(g api.LackGroup) bool { return g.Needed }
	section(s, "Lacking", slices.DeleteFunc(slices.Clone(t.Lacks), func(g api.LackGroup) bool { return !needed(g) }), s.lack)
	section(s, "Asked for, and not found", slices.DeleteFunc(slices.Clone(t.Lacks), needed), s.lack)
	section(s, "Problems", t.Problems, func(p api.Problem) { s.line("  %s", s.problem(p)) })
}

func section[T any](s screen, title string, items []T, show func(T)) {
	if len(items) == 0 {
		return
	}
	s.heading(title)
	for _, item := range items[:min(len(items), shownTroubles)] {
		show(item)
	}
	if more := len(items) - shownTroubles; more > 0 {
		s.line("  and %d more, which -o json lists", more)
	}
}
