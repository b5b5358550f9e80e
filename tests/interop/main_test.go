// Package interop_test runs gRPC's own xDS clients and servers against the server, in four languages.
// Go and Python always run. "make interop" adds Java and Node, and prints the results as a table.
package interop_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// podNetwork is local in the tests' own network namespace, since Kubernetes refuses loopback
// addresses in slices.
const podNetwork = "10.244.0.0/16"

// full is set by "make interop".
var full = os.Getenv("INTEROP") != ""

type language struct {
	name    string
	command func(*testing.T) *exec.Cmd
}

var languages = []language{{"Go", goDriver}, {"Python", pythonDriver}, {"Java", javaDriver}, {"Node", nodeDriver}}

func TestMain(m *testing.M) {
	if os.Getenv(goDriverVariable) != "" {
		runGoDriver()
		return
	}
	if !full {
		languages = languages[:2]
	}
	_ = flag.Set("test.parallel", "4") // the tests mostly wait; the command line still wins
	code := harness.MainInNamespace(m, podNetwork)
	if full && len(results.cells) > 0 { // only the process inside has any
		fmt.Print(results.String())
	}
	os.Exit(code)
}

func inEachLanguage(t *testing.T, test func(*testing.T, language)) {
	t.Helper()
	for _, l := range languages {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			test(t, l)
		})
	}
}

// A row is one thing that each language is put through.
type row string

const (
	byCertificate row = "Logs in by certificate"
	byToken       row = "Logs in by token"
	routeMoves    row = "Route moves under busy calls"
	canary        row = "A weighted canary"
	mutualTLS     row = "mTLS on and off, live"
	wrongIdentity row = "A server with the wrong identity"
	refusal       row = "A refusal"
	death         row = "A replica's death"
	unready       row = "An unready replica"
	rules         row = "The table of rules"
)

var rows = []row{byCertificate, byToken, routeMoves, canary, mutualTLS, wrongIdentity, refusal, death, unready, rules}

type table struct {
	mu    sync.Mutex
	cells map[row]map[string]string // by language
	notes []string
}

var results = table{cells: map[row]map[string]string{}}

// set fills a cell, unless the test has failed. The note, if any, says why the language falls short.
func (r *table) set(t *testing.T, what row, l language, text, note string) {
	t.Helper()
	t.Logf("%s: %s", what, text)
	r.mu.Lock()
	defer r.mu.Unlock()
	if t.Failed() {
		return
	}
	if note != "" {
		if !slices.Contains(r.notes, note) {
			r.notes = append(r.notes, note)
		}
		text += fmt.Sprintf(" [%d]", slices.Index(r.notes, note)+1)
	}
	if r.cells[what] == nil {
		r.cells[what] = map[string]string{}
	}
	r.cells[what][l.name] = text
}

func (r *table) String() string {
	var b strings.Builder
	line := func(first string, cell func(language) string) {
		b.WriteString("| " + first)
		for _, l := range languages {
			b.WriteString(" | " + cell(l))
		}
		b.WriteString(" |\n")
	}
	line("", func(l language) string { return l.name })
	line("---", func(language) string { return "---" })
	for _, what := range rows {
		line(string(what), func(l language) string {
			if text, passed := r.cells[what][l.name]; passed {
				return text
			}
			return "FAILED, or not run"
		})
	}
	b.WriteString("\n")
	for i, note := range r.notes {
		fmt.Fprintf(&b, "%d. %s\n", i+1, note)
	}
	return b.String()
}
