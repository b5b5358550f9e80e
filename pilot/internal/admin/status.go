package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// These limits keep a response small, however many proxies and problems there are.
const (
	maxListed   = 10  // examples of one thing
	maxProblems = 100 // distinct NACKs, or warnings
)

func firstOf[T any](items []T, limit int) []T { return items[:min(len(items), limit)] }

func warning(format string, args ...any) api.Problem {
	return api.Problem{Severity: string(config.Warning), Message: fmt.Sprintf(format, args...)}
}

// notReady says why the server is not ready, or returns "" if it is.
func (s *Server) notReady() string {
	if s.opts.Draining() {
		return "shutting down"
	}
	why := s.opts.Fleet.NotReady()
	if why == "" {
		return "" // without asking the config gate, which a large edit can keep busy
	}
	return cmp.Or(s.opts.Gate.Status().Reason, why)
}

// Status returns the server at a glance.
func (s *Server) Status() api.Status {
	gate, all := s.opts.Gate.Status(), s.surveyed()
	progress, views := s.progressOf(gate, all), s.opts.Fleet.Views()
	status := api.Status{
		Version: s.opts.Version, Started: s.started, Ready: progress.Ready, NotReady: progress.NotReady,
		Proxies: progress.Proxies, Views: len(views), Rollout: progress.Rollout,
		Sources: progress.Sources, Documents: gate.Total, Held: progress.Held, Refusals: progress.Refusals,
		Lacks: progress.Lacks, Agents: all.agents, Shares: all.shares(),
	}
	var expiries []api.Problem
	status.Certificates, expiries = summarizeCertificates(s.certificatesInService(), time.Now())
	status.Rollout.Drains = s.opts.Fleet.Drains()
	incomplete := s.incomplete(gate, func(string) bool { return true })
	status.Problems = slices.Concat(progress.Problems, incomplete, expiries, s.stateWarnings(), agentWarnings(status.Agents), drainWarnings(status.Rollout.Drains))
	replicas := s.opts.Fleet.Fleet()
	status.Fleet = s.describeFleet(replicas.Fleet)
	for _, message := range firstOf(slices.Concat(replicas.Warnings, gate.Warnings), maxProblems) {
		status.Problems = append(status.Problems, warning("%s", message))
	}
	for _, view := range views {
		if len(status.Problems) >= maxProblems {
			break
		}
		if message := rollout.Shortfall(view); message != "" {
			status.Problems = append(status.Problems, warning("%s", message))
		}
	}
	for _, doc := range gate.Documents {
		if !doc.Held && len(status.Problems) < maxProblems {
			status.Problems = append(status.Problems, Problems(slices.DeleteFunc(slices.Clone(doc.Problems), func(p config.Problem) bool {
				return slices.Contains(doc.Lacking, p)
			}))...)
		}
	}
	if served, err := s.opts.Fleet.Config(""); err == nil {
		status.Resources = map[string]int{}
		for _, t := range discovery.Types() {
			if n := served.Len(t); n > 0 {
				status.Resources[t.String()] = n
			}
		}
	}
	return status
}

func (s *Server) stateWarnings() (warnings []api.Problem) {
	if s.opts.Store == nil {
		return nil
	}
	state := s.opts.Store.Status()
	warn := func(message string) {
		warnings = append(warnings, api.Problem{Severity: string(config.Warning), File: state.Path, Message: message})
	}
	if state.Error != "" {
		warn("the state is not being saved: " + state.Error)
	}
	for _, name := range state.SetAside {
		warn("a corrupt state file was set aside: " + name)
	}
	return warnings
}

func (s *Server) progress(r *http.Request) (api.Progress, error) {
	since := time.Unix(1<<40, 0) // every change counts
	if text := r.URL.Query().Get("since"); text != "" {
		var err error
		if since, err = time.Parse(time.RFC3339Nano, text); err != nil {
			return api.Progress{}, badRequest("since must be a time such as 2006-01-02T15:04:05Z")
		}
	}
	// The rollout must be read before the proxies. In the other order it could
	// complete in between, and proxies that still have the old revision would be
	// reported as synced under a complete rollout.
	state := s.opts.Fleet.State()
	all, gate := s.surveyed(), s.opts.Gate.Status()
	progress, noted := s.progressOf(gate, all), all.noted
	only, counts := newFocus(r.URL.Query()["only"]), func(string) bool { return true }
	if only.paths != nil {
		state, counts = s.narrowRollout(only, state), only.has
		noted = make([]*stream, len(all.noted))
		for i, s := range all.noted {
			noted[i] = new(only.narrowStream(*s))
		}
		progress.Refusals, progress.Lacks = groupNACKs(noted), groupLacks(noted)
	}
	progress.Proxies, progress.Behind = countAt(since, noted, all.counts.Total-len(noted))
	progress.Rollout, progress.Incomplete = state, s.incomplete(gate, counts)
	if only.paths != nil {
		only.narrowProblems(&progress)
		documents := s.opts.Gate.Documents()
		progress.Unmatched, progress.Skipped = only.unmatched(documents), only.skipped(documents)
	}
	if r.URL.Query().Has("live") {
		if read, err := s.opts.Fleet.Config(state.Read); err == nil {
			progress.Live = writtenLiveDigest(read)
		}
	}
	return progress, nil
}

// countAt counts some streams by their state at a time, with so many others that are synced. It also
// returns a few that are behind, the stuck ones first.
func countAt(at time.Time, streams []*stream, others int) (api.Counts, []api.Proxy) {
	counts := api.Counts{Total: others, Synced: others}
	var stuck, pending []api.Proxy
	for _, s := range streams {
		state := s.stateAt(at)
		switch counts.Add(state); {
		case state == api.Stuck && len(stuck) < maxListed:
			stuck = append(stuck, s.summary())
		case state == api.Pending && len(pending) < maxListed:
			pending = append(pending, s.summary())
		}
	}
	return counts, firstOf(append(stuck, pending...), maxListed)
}

func (s *Server) progressOf(gate gate.Status, all *summary) api.Progress {
	progress := api.Progress{NotReady: s.notReady(), Rollout: s.opts.Fleet.State(), Proxies: all.counts, Refusals: all.nacks, Lacks: all.lacks}
	progress.Ready = progress.NotReady == ""
	for _, source := range gate.Sources {
		progress.Sources = append(progress.Sources, api.Source{
			Name: source.Name, Kind: source.Kind, Synced: source.Synced,
			Stale: source.Synced && source.Error != "", Message: source.Error, Unused: source.Unused,
		})
	}
	for _, doc := range gate.Documents {
		if doc.Held {
			progress.Held = append(progress.Held, documentOf(doc))
		}
	}
	for _, view := range s.opts.Fleet.Views() {
		if len(progress.Problems) < maxProblems {
			progress.Problems = append(progress.Problems, Problems(view.Problems())...)
		}
	}
	return progress
}

// incomplete lists, as errors, what some of the accepted documents ask for and proxies go without.
func (s *Server) incomplete(gate gate.Status, counts func(document string) bool) []api.Problem {
	var found config.Problems
	add := func(problems config.Problems) {
		for _, p := range problems {
			// A view finds again most of what the config gate has.
			known := func(other config.Problem) bool { return other.Position == p.Position && other.Path == p.Path }
			if p.Severity = config.Error; len(found) < maxProblems && counts(p.File) && !slices.ContainsFunc(found, known) {
				found = append(found, p)
			}
		}
	}
	for _, doc := range gate.Documents {
		add(doc.Lacking)
	}
	for _, view := range s.opts.Fleet.Views() {
		add(view.Ignored())
	}
	return Problems(found)
}

// groupNACKs merges equal NACKs from different proxies, and puts the most common first.
func groupNACKs(streams []*stream) []api.RefusalGroup {
	type sameness struct{ typeName, message, suspects string }
	var groups []api.RefusalGroup
	places := map[sameness]int{}
	known := map[*rollout.Refusal]int{} // proxies often share one value, which is then located only once
	for _, s := range streams {
		for _, r := range s.nacks {
			i, ok := known[r]
			if !ok {
				located := s.located(r)
				key := sameness{r.Type, r.Message, located.Suspects.String()}
				if i, ok = places[key]; !ok {
					i = len(groups)
					groups = append(groups, api.RefusalGroup{Refusal: located.Shown()})
				}
				places[key], known[r] = i, i
			}
			groups[i].Count++
			groups[i].Proxies = withExample(groups[i].Proxies, s.id())
		}
	}
	slices.SortFunc(groups, func(a, b api.RefusalGroup) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Message, b.Message))
	})
	return firstOf(groups, maxProblems)
}

// withExample adds an id to a short list. It keeps the first ids in sorted
// order, so that the list does not change from one request to the next.
func withExample(ids []string, id string) []string {
	if at, listed := slices.BinarySearch(ids, id); !listed && at < maxListed {
		return firstOf(slices.Insert(ids, at, id), maxListed)
	}
	return ids
}

func documentOf(doc source.Verdict) api.Document {
	return api.Document{
		Name: doc.Name, Kind: doc.Kind, Resources: doc.Resources,
		Held: doc.Held, HeldSince: doc.Since, NeedsApproval: doc.NeedsApproval,
		Problems: Problems(firstOf(doc.Problems, maxProblems)),
	}
}

// Problems returns problems as the API gives them.
func Problems(problems config.Problems) []api.Problem {
	var shown []api.Problem
	for _, p := range problems {
		shown = append(shown, api.Problem{
			Severity: string(p.Severity), File: p.File, Line: p.Line, Column: p.Column,
			Path: p.Path, Message: p.Message, Suggestion: p.Suggestion,
		})
	}
	return shown
}

func (s *Server) reload(r *http.Request) (api.Reloaded, error) {
	err := s.opts.Reload(r.Context())
	return api.Reloaded{At: time.Now()}, err
}
