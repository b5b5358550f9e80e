package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/admin"
	"github.com/xdspilot/xdspilot/pilot/internal/admin/diff"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source/files"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway"
)

const exitDifferent = 3

func newDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff PATH | REVISION [REVISION] | PATH PATH",
		Short: "Show what a change would do, field by field",
		Long: `With one path, have the server check it and show what applying it would change, how many connected
proxies that reaches, and which listeners would drain. Nothing is applied. The path stands for the
served file or directory of the same path, or else for the one with the most alike file names.

With revisions, compare those; the second defaults to the one being served. With two paths, compare
them offline. Only then may they hold Gateway API manifests.

Exit codes: 0 on success, 1 if the config is invalid or a replica did not answer, 2 for wrong usage,
and with --exit-code, 3 if there are differences.`,
		Example: `  pilot diff ./config
  pilot diff 3f9a 8c41
  pilot diff --exit-code release-1/ release-2/`,
		Args: cobra.RangeArgs(1, 2),
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	exitCode := cmd.Flags().Bool("exit-code", false, "exit with 3 if there are differences")
	var reading readerFlags
	reading.register(cmd.Flags())
	var offline offlineFlags
	offline.register(cmd.Flags())
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if revisions, directive := servers.completeRevisions(cmd, args, typed); typed != "" && len(revisions) > 0 {
			return revisions, directive
		}
		return nil, cobra.ShellCompDirectiveDefault
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		paths, err := arePaths(args...)
		if err != nil {
			return err
		}
		var result *api.Diff
		if paths && len(args) == 2 {
			result, err = diffOffline(reading, offline, args[0], args[1])
		} else {
			result, err = diffOnServers(cmd, servers, reading.limits.FileBytes, args, paths)
		}
		if result == nil {
			return err
		}
		err = errors.Join(err, report(cmd, *format, result, func(s screen) { s.diff(*result) }))
		switch {
		case hasErrors(result.Problems):
			return errors.Join(errors.New("the config is invalid, and a server would hold it"), err)
		case err == nil && *exitCode && len(result.Changes) > 0:
			return &exitError{code: exitDifferent}
		}
		return err
	}
	return cmd
}

// arePaths tells paths from revisions, which are hexadecimal.
func arePaths(args ...string) (paths bool, err error) {
	for i, arg := range args {
		_, err := os.Stat(arg)
		switch {
		case err != nil && (arg == "" || strings.Trim(arg, "0123456789abcdef") != ""):
			return false, usageError("%q is neither a revision nor a path: %w", arg, errors.Unwrap(err))
		case i > 0 && paths != (err == nil):
			return false, usageError("give two paths or two revisions, not one of each")
		}
		paths = err == nil
	}
	return paths, nil
}

func hasErrors(problems []api.Problem) bool {
	return slices.ContainsFunc(problems, func(p api.Problem) bool { return p.Severity == "error" })
}

func diffOffline(reading readerFlags, offline offlineFlags, fromPath, toPath string) (*api.Diff, error) {
	reader, err := reading.reader()
	if err != nil {
		return nil, err
	}
	opts := gate.Options{Reader: &reader, Secrets: revision.SecretPolicy{Open: true}}
	var sides [2]gate.Result
	for i, path := range []string{fromPath, toPath} {
		docs, unread := scanDocuments([]string{path}, reader)
		if err := unread.Err(); err != nil {
			return nil, err
		}
		in, err := offline.input(opts, docs)
		if err != nil {
			return nil, err
		}
		sides[i] = offline.noteUnchecked(gate.Check(in.opts, in.withSecrets))
		if sides[i].Problems = append(in.Problems, sides[i].Problems...); sides[i].Config == nil {
			return &api.Diff{Changes: []api.Change{}, Problems: admin.Problems(sides[i].Problems)}, nil
		}
	}
	result, err := diff.Configs(sides[0].Config, sides[1].Config, true)
	if err != nil {
		return nil, err
	}
	result.Problems = admin.Problems(append(sides[1].Problems, diff.InPlace(sides[0].Config, sides[1].Config)...))
	return &result, nil
}

func diffOnServers(cmd *cobra.Command, servers *serverFlags, maxFileSize int, args []string, isPath bool) (*api.Diff, error) {
	c := get("/diff", "from", args[0], "to", strings.Join(args[1:], ""))
	if isPath {
		request, err := readPreview(args[0], maxFileSize)
		if err != nil {
			return nil, err
		}
		c = post("/preview", request)
	}
	replicas, err := servers.members(cmd.Context())
	if err != nil {
		return nil, err
	}
	all := len(replicas)
	if isPath { // files can be too large to pass on through the store
		replicas = slices.DeleteFunc(replicas, func(r *replica) bool { return r.unlisted })
		for i, r := range replicas {
			replicas[i] = r.anyMember()
		}
	}
	answers, missed := askAll[api.Diff](cmd.Context(), replicas, c)
	if len(answers) == 0 {
		return nil, missed
	}
	result := mergeDiffs(cmd, answers, len(answers) < all)
	if isPath {
		localize(result, args[0])
	}
	return result, excuseUnlisted(cmd, missed)
}

// mergeDiffs returns the first replica's diff, with the reach of all.
func mergeDiffs(cmd *cobra.Command, answers []answer[api.Diff], partial bool) *api.Diff {
	warnOfDisagreement(cmd, answers, func(d api.Diff) string { return d.From })
	result := &answers[0].Value
	if result.Reach == nil {
		return result
	}
	result.Reach.Partial = partial
	for _, a := range answers[1:] {
		if reach := a.Value.Reach; reach != nil {
			result.Reach.Proxies += reach.Proxies
			result.Reach.Connected += reach.Connected
			result.Reach.Examples = append(result.Reach.Examples, reach.Examples...)
		}
	}
	slices.Sort(result.Reach.Examples)
	return result
}

// readPreview reads a file or a directory for a server to try.
func readPreview(path string, maxFileSize int) (request api.PreviewRequest, err error) {
	if request.Path, err = filepath.Abs(path); err != nil {
		return request, err
	}
	batch := files.Scan([]string{path}, files.Options{MaxFileSize: int64(maxFileSize)})[0]
	if batch.Err != nil {
		return request, batch.Err
	}
	if gateway.Translate(batch.Changed, false).Found {
		return request, usageError("%s has Gateway API manifests, which are compared offline: give the old path and the new one", path)
	}
	for _, doc := range batch.Changed {
		name, err := filepath.Rel(path, doc.Name)
		if err = cmp.Or(doc.Err, err); err != nil {
			return request, fmt.Errorf("%s: %w", doc.Name, err)
		}
		request.Files = append(request.Files, api.File{Name: filepath.ToSlash(name), Data: doc.Data})
	}
	return request, nil
}

// localize points positions at the caller's files, which the server has read
// under the names of its own.
func localize(result *api.Diff, path string) {
	move := func(position *string) {
		rest, ok := strings.CutPrefix(*position, result.Replaces)
		if ok && result.Replaces != "" && (rest == "" || rest[0] == '/' || rest[0] == ':') {
			*position = filepath.Clean(path) + rest
		}
	}
	for i := range result.Problems {
		move(&result.Problems[i].File)
	}
	for i := range result.Changes {
		if result.Changes[i].Op != "removed" {
			move(&result.Changes[i].Origin)
		}
	}
}

func (s screen) diff(d api.Diff) {
	for _, p := range d.Problems {
		s.line("%s", s.problem(p))
	}
	if hasErrors(d.Problems) {
		return
	}
	if len(d.Changes) == 0 {
		s.line("No differences.")
		return
	}
	ops := map[string]int{}
	var drains []string
	for _, change := range d.Changes {
		s.change(change)
		ops[change.Op]++
		if change.Drains == "listener" {
			drains = append(drains, change.Name)
		} else if change.Drains != "" {
			drains = append(drains, change.Name+" (only the filter chains that change)")
		}
	}

	s.line("%d added, %d changed, %d removed.", ops["added"], ops["changed"], ops["removed"])
	if d.From != d.To {
		s.line("Revision %s becomes %s.", d.From, d.To)
	}
	if d.Replaces != "" {
		s.line("Compared with %s on the server.", d.Replaces)
	}
	if d.Reach != nil {
		s.line("Reaches %d of %d connected proxies.", d.Reach.Proxies, d.Reach.Connected)
		if len(d.Reach.Examples) > 0 {
			s.line("  %s", someOf(d.Reach.Examples, d.Reach.Proxies))
		}
		if d.Reach.Partial {
			s.line("  %s", s.yellow("The proxies of some replicas are not counted."))
		}
	}
	if len(drains) == 0 {
		s.line("No listener drains.")
	} else {
		s.line("%s %s", s.yellow("Listeners that drain:"), strings.Join(drains, ", "))
	}
	for _, port := range d.ClosedPorts {
		s.line("%s %s, for listener %s. Connections that arrive then may fail.", s.yellow("A port closes for a moment:"), port.Address, port.Listener)
	}
}

func (s screen) change(change api.Change) {
	title := change.Op + " " + change.Describe()
	if change.Scope != "" {
		title += " for " + change.Scope
	}
	s.line("%s", s.bold(title))
	side := func(sign string, paint func(string) string, value json.RawMessage) {
		if value == nil {
			return
		}
		text, err := toYAML(value)
		if err != nil {
			text = string(value)
		}
		for line := range strings.SplitSeq(text, "\n") {
			s.line("  %s", paint(sign+" "+line))
		}
	}
	for _, field := range change.Fields {
		if field.MovedFrom != "" {
			s.line("  %s moves to %s", field.MovedFrom, field.Path)
		} else if field.Path != "" {
			s.line("  %s", field.Path)
		}
		side(" ", s.yellow, field.Item)
		side("-", s.red, field.Old)
		side("+", s.green, field.New)
	}
	s.line("")
}
