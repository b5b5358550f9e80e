package admin

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// maxPreview leaves room for the largest default config file, in base64.
const maxPreview = 96 << 20

// filesKind is the kind of source whose parts are paths.
const filesKind = "files"

// preview compares what is served with what would be if some files were applied.
func (s *Server) preview(r *http.Request) (api.Diff, error) {
	served, err := s.opts.Fleet.Config("")
	if err != nil {
		return api.Diff{}, err
	}
	done, err := s.awaitPreviewTurn(r)
	if err != nil {
		return api.Diff{}, err
	}
	defer done()
	var request api.PreviewRequest
	if err := decode(r, maxPreview, &request); err != nil {
		return api.Diff{}, err
	}
	if i := slices.IndexFunc(request.Files, func(f api.File) bool { return !filepath.IsLocal(f.Name) }); i >= 0 {
		return api.Diff{}, badRequest("file name %q must be relative, and stay below the path", request.Files[i].Name)
	}

	known := inventory{docs: s.opts.Gate.Documents()}
	sources := s.opts.Gate.Status().Sources
	kind := sources[0].Kind
	for _, part := range sources {
		if part.Kind == filesKind {
			kind, known.roots = filesKind, append(known.roots, part.Name)
		}
	}
	batch, replaces, err := known.batchFor(request)
	if err != nil {
		return api.Diff{}, err
	}
	result := s.opts.Gate.Try(kind, batch)
	answer := api.Diff{From: served.Revision(), Changes: []api.Change{}}
	if result.Config != nil {
		answer, err = s.compare(served, result.Config, true)
		answer.Live = writtenLiveDigest(result.Config)
	}
	answer.Replaces, answer.Problems = replaces, Problems(result.Problems)
	return answer, err
}

// awaitPreviewTurn lets one preview run at a time, since each makes a copy of the config gate's index.
func (s *Server) awaitPreviewTurn(r *http.Request) (done func(), err error) {
	select {
	case s.previewing <- struct{}{}:
		return func() { <-s.previewing }, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

// writtenLiveDigest stands for the endpoints and secrets that documents define.
// It leaves out discovered ones, which may change at any moment.
func writtenLiveDigest(config *revision.Config) string {
	hash := sha256.New()
	for entry := range config.All() {
		if !entry.Generated && entry.Resource.Key().Type.Live() {
			_, _ = fmt.Fprintln(hash, entry.Selector, entry.Priority, entry.Resource.Version())
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// An inventory is what a server reads: its --config paths and its documents.
type inventory struct {
	roots []string
	docs  []source.Verdict
}

// batchFor returns the change that applying the files would be, and the served
// path that they replace.
func (in inventory) batchFor(request api.PreviewRequest) (batch source.Batch, place string, err error) {
	if len(in.roots) == 0 {
		return in.objectsBatch(request), "", nil
	}
	root, place, err := in.placeOf(request)
	if err != nil {
		return batch, "", err
	}
	batch.Part = root
	given := map[string]bool{}
	for _, file := range request.Files {
		name := filepath.Join(place, file.Name)
		given[name] = true
		batch.Changed = append(batch.Changed, source.Document{Name: name, Data: file.Data})
	}
	for _, doc := range in.docs {
		if _, inside := below(place, doc.Name); inside && doc.Kind == filesKind && doc.Part == root && !given[doc.Name] {
			batch.Removed = append(batch.Removed, doc.Name)
		}
	}
	return batch, place, nil
}

// placeOf finds the served file or directory that the caller's stands for. The
// caller usually has a checkout of the config, in another place.
func (in inventory) placeOf(request api.PreviewRequest) (root, place string, err error) {
	for _, root := range in.roots {
		if absolute, err := filepath.Abs(root); err == nil {
			if rest, inside := below(absolute, request.Path); inside {
				return root, filepath.Join(root, rest), nil
			}
		}
	}
	if len(request.Files) == 1 && request.Files[0].Name == "." {
		return in.placeOfFile(request.Path)
	}

	// Otherwise choose the served directory that has the most of these file names.
	votes := map[[2]string]int{}
	byBase := map[string][]string{}
	for _, file := range request.Files {
		byBase[filepath.Base(file.Name)] = append(byBase[filepath.Base(file.Name)], file.Name)
	}
	best, tied := 0, false
	for _, doc := range in.docs {
		for _, name := range byBase[filepath.Base(doc.Name)] {
			dir, ends := strings.CutSuffix("./"+doc.Name, "/"+name)
			dir = filepath.Clean(strings.TrimPrefix(dir, "./"))
			if _, inside := below(doc.Part, dir); !ends || !inside {
				continue
			}
			candidate := [2]string{doc.Part, dir}
			if votes[candidate]++; votes[candidate] >= best {
				best, tied, root, place = votes[candidate], votes[candidate] == best, doc.Part, dir
			}
		}
	}
	switch {
	case best > 0 && !tied:
		return root, place, nil
	case len(in.roots) == 1:
		return in.roots[0], filepath.Clean(in.roots[0]), nil
	}
	return "", "", badRequest("cannot tell which of %s the directory stands for", strings.Join(in.roots, ", "))
}

// placeOfFile finds the document whose path ends most like path. Failing that,
// the file replaces the one file that is served, or else is a new one.
func (in inventory) placeOfFile(path string) (root, place string, err error) {
	var alike []source.Verdict
	best := 1
	for _, doc := range in.docs {
		switch n := commonEnding(doc.Name, path); {
		case doc.Kind != filesKind || n < best:
		case n == best:
			alike = append(alike, doc)
		default:
			best, alike = n, []source.Verdict{doc}
		}
	}
	root = in.roots[0]
	switch {
	case len(alike) > 1:
		return "", "", badRequest("the file could stand for %s or %s: give its directory instead", alike[0].Name, alike[1].Name)
	case len(alike) == 1:
		return alike[0].Part, alike[0].Name, nil
	case len(in.roots) == 1 && slices.ContainsFunc(in.docs, func(d source.Verdict) bool { return d.Name == filepath.Clean(root) }):
		return root, filepath.Clean(root), nil
	}
	return root, filepath.Join(root, filepath.Base(path)), nil
}

// objectsBatch is for a server that reads only Kubernetes. As with kubectl
// apply, each EnvoyConfig replaces the object of its name, and none is deleted.
func (in inventory) objectsBatch(request api.PreviewRequest) source.Batch {
	batch := source.Batch{}
	for _, file := range request.Files {
		name := filepath.Join(request.Path, file.Name)
		batch.Changed = append(batch.Changed, source.Document{Name: name, Data: file.Data})
		read, _ := new(check.Reader).Read(name, file.Data) // the gate reports the problems
		for _, group := range read.Groups {
			for _, doc := range in.docs {
				if group.Name != "" && strings.HasSuffix("/"+doc.Name, filepath.Join("/", group.Namespace, group.Name)) {
					batch.Removed = append(batch.Removed, doc.Name)
				}
			}
		}
	}
	return batch
}

// below returns the rest of path, if that is dir or lies in it.
func below(dir, path string) (rest string, inside bool) {
	rest, err := filepath.Rel(dir, path)
	return rest, err == nil && filepath.IsLocal(rest)
}

// commonEnding counts the last elements that two paths share.
func commonEnding(a, b string) (n int) {
	as, bs := strings.Split(a, "/"), strings.Split(b, "/")
	for n < min(len(as), len(bs)) && as[len(as)-1-n] == bs[len(bs)-1-n] {
		n++
	}
	return n
}
