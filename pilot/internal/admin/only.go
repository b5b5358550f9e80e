package admin

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A focus is the documents that a request for progress is limited to. It lasts for that request.
// What is wrong elsewhere is left out, unless it keeps those documents from a proxy.
type focus struct {
	paths []string
	known map[string]bool // whether each document is among them

	wanted *revision.Config // what proxies should have of them
	views  map[revision.ViewKey]*revision.View
}

func newFocus(paths []string) *focus {
	f := &focus{known: map[string]bool{}, views: map[revision.ViewKey]*revision.View{}}
	for _, path := range paths {
		f.paths = append(f.paths, filepath.Clean(path))
	}
	return f
}

// isAt reports whether a document is path or lies below it. The caller may know only how that ends.
func isAt(document, path string) bool {
	if filepath.IsAbs(path) {
		document, _ = filepath.Abs(document) // without a working directory, nothing fits
		_, inside := below(path, document)
		return inside
	}
	return strings.Contains("/"+document+"/", "/"+path+"/")
}

func (f *focus) has(document string) bool {
	has, known := f.known[document]
	if !known {
		has = document != "" && slices.ContainsFunc(f.paths, func(path string) bool { return isAt(document, path) })
		f.known[document] = has
	}
	return has
}

func (f *focus) owns(r *discovery.Resource) bool {
	return r != nil && f.has(config.OriginOf(r).Address().File)
}

// brings reports whether r has a part from the documents that other lacks. Either may be nil.
func (f *focus) brings(r, other *discovery.Resource) bool {
	for part := range revision.Parts(r, other) {
		if f.owns(part) {
			return true
		}
	}
	return false
}

// unmatched returns the paths that have no document.
func (f *focus) unmatched(documents []source.Verdict) []string {
	return slices.DeleteFunc(slices.Clone(f.paths), func(path string) bool {
		return slices.ContainsFunc(documents, func(d source.Verdict) bool { return isAt(d.Name, path) })
	})
}

// skipped returns the documents that are named themselves, and that were passed over as no Envoy config.
func (f *focus) skipped(documents []source.Verdict) (problems []string) {
	for _, d := range documents {
		named := slices.ContainsFunc(f.paths, func(path string) bool { return isAt(d.Name, path) && filepath.Base(path) == filepath.Base(d.Name) })
		if named && !d.Held && d.Resources == 0 && len(d.Problems) > 0 {
			problems = append(problems, d.Problems[0].Error())
		}
	}
	return problems
}

// narrowRollout returns the rollout as complete if the revision in service has the documents as this
// replica has read them.
func (s *Server) narrowRollout(f *focus, state api.Rollout) api.Rollout {
	serving, err := s.opts.Fleet.Config(state.Serving)
	if err != nil {
		return state
	}
	read, err := s.opts.Fleet.Config(state.Read)
	if err != nil {
		return state
	}
	f.wanted = read
	for change := range serving.Changes(read) {
		if f.owns(change.Old) || f.owns(change.New) || f.owns(change.Patch) {
			return state
		}
	}
	f.wanted = serving
	return api.Rollout{Phase: api.Complete, Latest: state.Latest, Serving: state.Serving, Read: state.Read}
}

// narrowStream judges a stream that is in trouble by the documents alone.
func (f *focus) narrowStream(s stream) stream {
	if f.wanted == nil || s.Content == nil || s.state == api.Synced || s.state == api.Pending && !s.Content.Problems().HasErrors() {
		return s
	}
	key := f.wanted.Key(revision.Client{Node: s.Node(), Identity: s.Identity()})
	if f.views[key] == nil {
		f.views[key] = f.wanted.View(key)
	}
	view := f.views[key]

	behind, refused := false, false
	for has, wants := range s.Held().Changes(view.Snapshot()) {
		// A proxy that lacks a listener does not ask for what is behind it.
		blocks := has == nil && wants.Key().Type == discovery.Listener && f.isBehind(view, wants)
		if r := cmp.Or(wants, has); s.isSent(r) && !awaitsDemand(r, has) && (blocks || f.brings(wants, has) || f.brings(has, wants)) {
			behind = true
			refused = refused || s.Fallback || slices.ContainsFunc(s.status.Types, func(t discovery.TypeStatus) bool {
				return t.Refusal != nil && slices.ContainsFunc(t.Refusal.Resources, func(suspect *discovery.Resource) bool { return suspect.Key() == r.Key() })
			})
		}
	}
	if !refused {
		s.nacks = nil
	}
	s.lacks = slices.DeleteFunc(slices.Clone(s.lacks), func(lack api.Lack) bool { return !lack.Needed || !f.needs(view, lack.Ref) })
	switch {
	case len(s.nacks) > 0:
		s.state = api.Refusing
	case len(s.lacks) > 0:
		s.state = api.Lacking
	case behind:
		s.state = api.Pending
	default:
		s.state = api.Synced
	}
	return s
}

// isBehind reports whether a route configuration of a listener has a part from the documents.
func (f *focus) isBehind(view *revision.View, listener *discovery.Resource) bool {
	return slices.ContainsFunc(listener.References(), func(k discovery.Key) bool {
		return k.Type == discovery.Route && f.brings(view.Snapshot().Get(k), nil)
	})
}

// awaitsDemand reports whether r is of a type that a proxy asks for by other means than its name, and
// may never want.
func awaitsDemand(r, held *discovery.Resource) bool {
	return held == nil && (r.Key().Type == discovery.VirtualHost || r.Key().Type == discovery.LocalityEndpoint)
}

// needs reports whether the documents define a resource, or refer to it.
func (f *focus) needs(view *revision.View, ref api.Ref) bool {
	is := func(k discovery.Key) bool { return k.Name == ref.Name && k.Type.String() == ref.Type }
	for _, t := range discovery.Types() {
		if k := (discovery.Key{Type: t, Name: ref.Name}); is(k) && slices.ContainsFunc(view.Definitions(k), f.owns) {
			return true
		}
	}
	for _, r := range (discovery.Snapshot{}).Changes(view.Apart()) {
		if slices.ContainsFunc(r.References(), is) && f.brings(r, nil) {
			return true
		}
	}
	return false
}

// narrowProblems drops the other documents that are held. The error of a view stays
// while that keeps the documents from a proxy.
func (f *focus) narrowProblems(p *api.Progress) {
	p.Held = slices.DeleteFunc(p.Held, func(d api.Document) bool { return !f.has(d.Name) })
	if p.Proxies.Synced == p.Proxies.Total {
		p.Problems = slices.DeleteFunc(p.Problems, func(problem api.Problem) bool { return !f.has(problem.File) })
	}
}
