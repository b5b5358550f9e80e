package wave

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

var rewrite = flag.Bool("rewrite", false, "write what each scenario gives into its file")

// Each file in testdata is a series of commands, and after each "step" the
// outcome, indented. Lines that start with # are comments.
//
//	plan WAVES           begins a rollout, with a pause of 1m and a grace of 10s
//	see KEY=VALUE...     replaces the observation
//	gate ANSWER REASON   sets what an outside gate says
//	phase PHASE          is an operator's pause or resume
//	step [DURATION]      lets time pass, then calls Step
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob(filepath.Join("testdata", "*.txt"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			var got strings.Builder
			s := &scenario{T: t, now: time.Unix(0, 0).UTC()}
			for line := range strings.Lines(string(want)) {
				if !strings.HasPrefix(line, "  ") {
					got.WriteString(line + s.run(strings.Fields(line)))
				}
			}
			if *rewrite {
				s.must(os.WriteFile(file, []byte(got.String()), 0o644))
			} else if got.String() != string(want) {
				t.Errorf("the scenario now goes:\n%s", got.String())
			}
		})
	}
}

type scenario struct {
	*testing.T
	now     time.Time
	policy  Policy
	state   State
	seen    Observation
	outside Verdict
}

func (s *scenario) Name() string { return "outside" }

func (s *scenario) Judge(Situation) Verdict { return s.outside }

func (s *scenario) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scenario) run(words []string) (output string) {
	if len(words) == 0 || words[0] == "#" {
		return ""
	}
	switch args := words[1:]; words[0] {
	case "plan":
		s.policy = Policy{Pause: time.Minute, Grace: 10 * time.Second, Gates: []Gate{s}}
		s.must(s.policy.Waves.Set(args[0]))
		s.state, s.seen = State{Revision: "new", Phase: Progressing}, Observation{}
	case "see":
		s.see(args)
	case "gate":
		s.outside = Verdict{Answer: Answer(args[0]), Reason: strings.Join(args[1:], " ")}
	case "phase":
		s.state.Phase = Phase(args[0])
	case "step":
		for _, arg := range args {
			d, err := time.ParseDuration(arg)
			s.must(err)
			s.now = s.now.Add(d)
		}
		var effect Effect
		if s.state, effect = Step(s.policy, s.state, s.seen, s.now); effect != None {
			output = string(effect) + ": "
		}
		return strings.TrimSuffix(fmt.Sprintf("  %s%s in wave %d, %s", output, s.state.Phase, s.state.Wave, s.state.Why), ", ") + "\n"
	default:
		s.Fatalf("unknown command %q", words[0])
	}
	return ""
}

func (s *scenario) see(args []string) {
	fields := map[string]any{"AwaySince": s.now}
	for _, arg := range args {
		key, value, valued := strings.Cut(arg, "=")
		if n, err := strconv.Atoi(value); err == nil {
			fields[key] = n
		} else if fields[key] = value; !valued {
			fields[key] = true
		}
	}
	data, err := json.Marshal(fields)
	s.must(err)
	decoder := json.NewDecoder(strings.NewReader(string(data)))
	decoder.DisallowUnknownFields()
	s.seen = Observation{}
	s.must(decoder.Decode(&s.seen))
}
