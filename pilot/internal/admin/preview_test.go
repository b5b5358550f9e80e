package admin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

func TestWhatPreviewedFilesReplace(t *testing.T) {
	// A server is written as "root: document document; root: document".
	const tree = "/etc/a: /etc/a/x.yaml /etc/a/sub/y.yaml /etc/a/sub/z.yaml; /etc/b: /etc/b/x.yaml /etc/b/w.yaml"
	for name, test := range map[string]struct{ server, path, files, want string }{
		"the same path":           {tree, "/etc/b", "x.yaml", "put [/etc/b/x.yaml] remove [/etc/b/w.yaml]"},
		"a checkout of one root":  {tree, "/src", "x.yaml w.yaml new.yaml", "put [/etc/b/x.yaml /etc/b/w.yaml /etc/b/new.yaml] remove []"},
		"a subdirectory":          {tree, "/src", "y.yaml", "put [/etc/a/sub/y.yaml] remove [/etc/a/sub/z.yaml]"},
		"an ambiguous directory":  {tree, "/src", "x.yaml", "cannot tell which"},
		"a file by its name":      {tree, "/src/y.yaml", ".", "put [/etc/a/sub/y.yaml] remove []"},
		"a file by its directory": {tree, "/src/b/x.yaml", ".", "put [/etc/b/x.yaml] remove []"},
		"an ambiguous file":       {tree, "/src/x.yaml", ".", "could stand for"},
		"a new file":              {tree, "/src/new.yaml", ".", "put [/etc/a/new.yaml] remove []"},
		"the one served file":     {"envoy.yaml: envoy.yaml", "/src/next.yaml", ".", "put [envoy.yaml] remove []"},
		"the working directory":   {".: x.yaml y.yaml", "/src", "x.yaml", "put [x.yaml] remove [y.yaml]"},
		"all files renamed":       {"conf: conf/x.yaml", "/src", "y.yaml", "put [conf/y.yaml] remove [conf/x.yaml]"},
	} {
		var known inventory
		for path := range strings.SplitSeq(test.server, "; ") {
			root, docs, _ := strings.Cut(path, ": ")
			known.roots = append(known.roots, root)
			for doc := range strings.FieldsSeq(docs) {
				known.docs = append(known.docs, source.Verdict{Kind: filesKind, Part: root, Name: doc})
			}
		}
		request := api.PreviewRequest{Path: test.path}
		for file := range strings.FieldsSeq(test.files) {
			request.Files = append(request.Files, api.File{Name: file})
		}

		batch, _, err := known.batchFor(request)
		var put []string
		for _, doc := range batch.Changed {
			put = append(put, doc.Name)
		}
		if got := fmt.Sprint("put ", put, " remove ", batch.Removed, err); !strings.Contains(got, test.want) {
			t.Errorf("%s: %s; want %s", name, got, test.want)
		}
	}
}
