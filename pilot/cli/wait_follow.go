package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// An expectation is the content of --for and --only. The zero value expects nothing.
type expectation struct {
	name  string              // as given
	files *api.PreviewRequest // nil if name is a revision
	only  []string
}

func expect(name string) (expectation, error) {
	isPath, err := arePaths(name)
	if err != nil || !isPath {
		return expectation{name: name}, err
	}
	request, err := readPreview(name, math.MaxInt32) // the server has the limit
	return expectation{name: name, files: &request}, err
}

// A follower follows a change through one replica: its arrival, its rollout and
// its acknowledgement.
type follower struct {
	*replica
	want expectation

	arrived bool
	// since is a time, on the replica's clock, by which the change was in service.
	// Proxies need not have ACKed later changes. It is zero until a reload sets it.
	since time.Time
	// late says that the change may have been sent only after since, because it had
	// yet to arrive or went in waves. Once it is out, since must be taken again.
	late bool

	preview   *api.Diff
	previewed string // the revision that the replica had read at the time
}

// A standing is the result of one poll of one replica.
type standing struct {
	progress   api.Progress
	waitingFor string // what it waits for, other than ACKs
	failure    error
}

// poll returns an error if the replica cannot be asked.
func (f *follower) poll(ctx context.Context) (s standing, err error) {
	since := f.since
	if since.IsZero() {
		reloaded, err := ask[api.Reloaded](ctx, f.replica, post("/reload", nil))
		if err != nil {
			return s, err
		}
		since = reloaded.At
	}
	progress := get("/progress", "since", since.Format(time.RFC3339Nano))
	progress.query["only"] = f.want.only
	if !f.arrived && f.want.files != nil {
		progress = progress.with("live", "true")
	}
	if s.progress, err = ask[api.Progress](ctx, f.replica, progress); err != nil {
		return s, err
	}
	rollout := s.progress.Rollout

	if !f.arrived {
		// Until the expected content has arrived nothing counts as a failure, since
		// that content may be the fix.
		if !s.progress.Ready && (f.want.name != "" || len(s.progress.Held) == 0) {
			s.waitingFor = "the server is not ready: " + s.progress.NotReady
			return s, nil
		}
		if err := f.checkArrival(ctx, &s); err != nil || s.failure != nil || s.waitingFor != "" {
			return s, err
		}
		f.arrived, f.late = true, f.want.name != ""
	}

	switch s.failure = failureIn(s.progress); {
	case s.failure != nil:
	case rollout.Phase != api.Complete:
		s.waitingFor = fmt.Sprintf("rollout %s: %s", rollout.Phase, waveOf(rollout))
		f.late = true
	case f.late:
		f.late, f.since = false, time.Time{}
		return f.poll(ctx)
	}
	f.since = since
	return s, nil
}

// checkArrival sets s.waitingFor or s.failure if the replica has not accepted the expected content.
func (f *follower) checkArrival(ctx context.Context, s *standing) error {
	latest := s.progress.Rollout.Latest
	read := cmp.Or(s.progress.Rollout.Read, latest) // an earlier release has only the latest
	arrived := strings.HasPrefix(latest, f.want.name)
	if f.want.files != nil {
		// The content is there once applying it would change nothing. Endpoints
		// and secrets are no part of a revision, so they are checked apart.
		if f.preview == nil || f.previewed != read || f.liveDiffers(s.progress) {
			preview, err := ask[api.Diff](ctx, f.anyMember(), post("/preview", f.want.files))
			if err != nil {
				return err
			}
			localize(&preview, f.want.name)
			f.preview, f.previewed = &preview, read
		}
		if hasErrors(f.preview.Problems) {
			s.progress = api.Progress{Proxies: s.progress.Proxies, Problems: f.preview.Problems}
			s.failure = fmt.Errorf("%s is invalid, so it will be held", f.want.name)
			return nil
		}
		// The expected files are valid, so a held file at their path must be an older version.
		outdated := func(doc api.Document) bool {
			return doc.Name == f.preview.Replaces || strings.HasPrefix(doc.Name, f.preview.Replaces+"/")
		}
		arrived = f.preview.To == read && !f.liveDiffers(s.progress) && !slices.ContainsFunc(s.progress.Held, outdated)
	}

	switch held := s.progress.Held; {
	case arrived:
	case slices.ContainsFunc(held, func(doc api.Document) bool { return doc.NeedsApproval }):
		s.failure = errors.New("an edit is held until pilot approve")
	case len(held) > 0:
		s.waitingFor = fmt.Sprintf("%s has not been accepted; the server has revision %s, and holds %s", f.want.name, latest, held[0].Name)
	default:
		s.waitingFor = fmt.Sprintf("%s has not been accepted; the server has revision %s", f.want.name, latest)
	}
	return nil
}

// liveDiffers reports whether the replica lacks endpoints or secrets of the expected files.
func (f *follower) liveDiffers(progress api.Progress) bool {
	d := f.preview
	if d.Live != "" && progress.Live != "" { // the preview may be another replica's
		return d.Live != progress.Live
	}
	return slices.ContainsFunc(discovery.Types(), func(t discovery.Type) bool {
		return t.Live() && slices.ContainsFunc(d.Changes, func(c api.Change) bool { return c.Type == t.String() })
	})
}

// failureIn returns an error for anything that more waiting will not fix.
func failureIn(p api.Progress) error {
	stale := slices.IndexFunc(p.Sources, func(s api.Source) bool { return s.Stale && !s.Unused })
	switch r := p.Rollout; {
	case len(p.Unmatched) > 0:
		return fmt.Errorf("the server has no document at %s; for one that was deleted, give its directory", p.Unmatched[0])
	case len(p.Skipped) > 0:
		return fmt.Errorf("nothing of a file is served: %s", p.Skipped[0])
	case len(p.Held) > 0:
		return fmt.Errorf("%s is held%s", p.Held[0].Name, firstError(p.Held[0].Problems))
	case stale >= 0:
		return fmt.Errorf("source %s cannot be read: %s", p.Sources[stale].Name, p.Sources[stale].Message)
	case r.Phase == api.RolledBack:
		return fmt.Errorf("a rollback to revision %s is active, so %s is not served", r.Serving, r.Latest)
	case r.Phase == api.Frozen && r.Freeze != nil:
		return fmt.Errorf("revision %s waits for pilot unfreeze: frozen %s", r.Latest, describeAct(*r.Freeze))
	case r.Refusal != nil:
		return fmt.Errorf("the rollout of revision %s %s: %s", r.Latest, r.Phase, refused(*r.Refusal))
	case r.Phase == api.Halted || r.Phase == api.Aborted:
		return fmt.Errorf("the rollout of revision %s %s: %s", r.Latest, r.Phase, r.Message)
	case hasErrors(p.Problems):
		return fmt.Errorf("some proxies cannot be served%s", firstError(p.Problems))
	case len(p.Refusals) > 0 && r.Phase == api.Complete: // else the rollout may be bringing the fix
		return errors.New(refused(p.Refusals[0]))
	case len(p.Lacks) > 0 && p.Lacks[0].Needed && r.Phase == api.Complete:
		return errors.New(lacked(p.Lacks[0]))
	case len(p.Incomplete) > 0 && r.Phase == api.Complete:
		return fmt.Errorf("not all of the config is in effect%s", firstError(p.Incomplete))
	}
	return nil
}

func firstError(problems []api.Problem) string {
	for _, p := range problems {
		if p.Severity == "error" {
			return ": " + screen{}.problem(p)
		}
	}
	return ""
}

func refused(group api.RefusalGroup) string {
	what := "a " + group.Type + " update"
	if len(group.Resources) == 1 {
		what = group.Resources[0].Describe()
	}
	return fmt.Sprintf("%s refused %s", group.Proxies[0], what)
}
