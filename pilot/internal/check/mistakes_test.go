package check_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// A mistake is a case of testdata/mistakes/edits.txt.
type mistake struct {
	name, text string
	wantError  string // empty if it must be accepted
	wantLine   int
}

func loadMistakes(t *testing.T) []mistake {
	t.Helper()
	ca := harness.NewCA(t)
	cert := ca.Issue("db.example.com")
	expand := strings.NewReplacer(
		"$CERT", strconv.Quote(cert.CertPEM),
		"$KEY", strconv.Quote(cert.KeyPEM),
		"$OTHER_KEY", strconv.Quote(ca.Issue("other").KeyPEM),
		"$T", "type.googleapis.com/envoy.extensions")
	base := "\n" + harness.ReadFile(t, "testdata/mistakes/base.yaml")

	mistakes := []mistake{{name: "none", text: base}}
	for _, edit := range strings.Split(harness.ReadFile(t, "testdata/mistakes/edits.txt"), "\n=== ")[1:] {
		lines := strings.Split(strings.TrimSuffix(edit, "\n"), "\n")
		m, before, after := mistake{name: lines[0]}, "\n", "\n"
		for _, line := range lines[1:] {
			if want, ok := strings.CutPrefix(line, "error: "); ok {
				m.wantError = want
				continue
			}
			if line[0] != '+' {
				before += line[1:] + "\n"
			}
			if line[0] != '-' {
				after += line[1:] + "\n"
			}
		}
		if n := strings.Count(base, before); n != 1 {
			t.Fatalf("%s: the edit fits the base in %d places", m.name, n)
		}
		m.text = expand.Replace(strings.Replace(base, before, after, 1))
		m.wantLine = 1 + slices.IndexFunc(strings.Split(m.text, "\n"), func(line string) bool { return strings.HasSuffix(line, "#!") })
		mistakes = append(mistakes, m)
	}
	return mistakes
}

// validate runs what "pilot validate" runs.
func validate(name, text string) config.Problems {
	opts := gate.Options{Secrets: revision.SecretPolicy{Open: true}}
	return gate.Check(opts, []source.Document{{Name: name, Data: []byte(text)}}).Problems
}

func (m mistake) caught(problems config.Problems) bool {
	return slices.ContainsFunc(problems, func(p config.Problem) bool {
		return p.Severity == config.Error && p.Line == m.wantLine && strings.Contains(p.Error(), m.wantError)
	})
}

func TestMistakesAreReportedAtTheirLine(t *testing.T) {
	for _, m := range loadMistakes(t) {
		problems := validate("envoy.yaml", m.text)
		if m.wantError == "" && problems.HasErrors() || m.wantError != "" && !m.caught(problems) {
			t.Errorf("%s: want %q at line %d, got %v", m.name, m.wantError, m.wantLine, problems.Err())
		}
		for _, p := range problems {
			if p.Severity == config.Error && p.Line != m.wantLine && !strings.Contains(m.name, "swapped") {
				t.Errorf("%s: one mistake gave a second error: %v", m.name, p)
			}
		}
	}
}

func TestMistakesAgreeWithEnvoy(t *testing.T) {
	envoy, mistakes := tools.Find(t, "envoy"), loadMistakes(t)
	var refused, caught atomic.Int64
	t.Run("each", func(t *testing.T) {
		for _, m := range mistakes {
			t.Run(m.name, func(t *testing.T) {
				t.Parallel()
				// This mode opens no socket.
				cmd := exec.CommandContext(t.Context(), envoy, "--mode", "validate", "--concurrency", "1", "-l", "critical", "-c", "envoy.yaml")
				cmd.Dir = t.TempDir()
				if err := os.WriteFile(filepath.Join(cmd.Dir, "envoy.yaml"), []byte(m.text), 0o600); err != nil {
					t.Fatal(err)
				}
				result, problems := harness.Run(t, cmd), validate("envoy.yaml", m.text)
				switch {
				case result.Code == 0 && problems.HasErrors():
					t.Errorf("Envoy accepts what we refuse: %v", problems.Err())
				case result.Code != 0 && m.caught(problems):
					refused.Add(1)
					caught.Add(1)
				case result.Code != 0:
					refused.Add(1)
					t.Logf("missed: %.300s", result.Stderr)
				}
			})
		}
	})
	t.Logf("Envoy refuses %d of %d configs; we catch %d of those at the right line", refused.Load(), len(mistakes), caught.Load())
	if refused.Load() < 40 || caught.Load()*10 < refused.Load()*9 {
		t.Error("want at least 40 refused, and 90% of them caught")
	}
}

func TestBuiltMessagesGetTheProblemsOfWrittenOnes(t *testing.T) {
	compared := 0
	for _, m := range loadMistakes(t) {
		file, written := check.Reader{}.Read("envoy.yaml", []byte(m.text))
		if _, notation := (config.Reader{}).Read("envoy.yaml", []byte(m.text)); len(notation) > 0 {
			continue
		}
		var want, got []string
		for _, p := range written {
			want = append(want, p.Message)
		}
		for _, r := range file.Groups[0].Resources {
			message, err := r.Message()
			if err != nil {
				t.Fatal(err)
			}
			_, problems := check.Built(message, nil)
			for _, p := range problems {
				got = append(got, p.Message)
			}
		}
		compared += len(want)
		if slices.Sort(want); !slices.Equal(want, slices.Sorted(slices.Values(got))) {
			t.Errorf("%s: written, it gets %q; built, %q", m.name, want, got)
		}
	}
	if compared < 40 {
		t.Errorf("only %d problems were compared", compared)
	}
}
