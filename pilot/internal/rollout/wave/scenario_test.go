package wave

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

var rewrite = flag.Bool("rewrite", false, "write what each scenario gives into its file")

// Each file in testdata is a series of commands, and after each "step" the
// outcome, indented. Lines that start with # are comments.
//
//	plan WAVES                  begins a rollout, with a pause of 1m and a grace of 10s
//	report REPLICA KEY=VALUE... is that replica's report on the present round; see [scenario.report]
//	drop REPLICA                ends its lease
//	gate ANSWER REASON          sets what an outside gate says
//	do pause|resume|promote|freeze|unfreeze|override
//	step [DURATION]             lets time pass, then calls Step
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
	frozen  bool
	reports map[string]Report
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
		s.state = State{ID: s.state.ID + 1, Revision: "new", Plan: s.policy.Waves, Phase: Progressing}
		s.reports, s.outside = map[string]Report{}, Verdict{Answer: Pass}
	case "report":
		s.reports[args[0]] = s.report(args[0], args[1:])
	case "drop":
		delete(s.reports, args[0])
	case "gate":
		s.outside = Verdict{Answer: Answer(args[0]), Reason: strings.Join(args[1:], " ")}
	case "do":
		map[string]func(){
			"pause":    func() { s.state.Phase = Paused },
			"resume":   func() { s.state.Phase = Progressing },
			"promote":  func() { s.state.Promoted = true },
			"freeze":   func() { s.frozen = true },
			"unfreeze": func() { s.frozen = false },
			"override": func() { s.state.Overridden = []string{s.Name()} },
		}[args[0]]()
	case "step":
		for _, arg := range args {
			d, err := time.ParseDuration(arg)
			s.must(err)
			s.now = s.now.Add(d)
		}
		return s.step()
	default:
		s.Fatalf("unknown command %q", words[0])
	}
	return ""
}

func (s *scenario) step() string {
	seen := Observation{Frozen: s.frozen}
	for _, replica := range slices.Sorted(maps.Keys(s.reports)) {
		seen.Reports = append(seen.Reports, s.reports[replica])
	}
	result := Step(s.policy, s.state, seen, s.now)
	stored, err := json.Marshal(result.State) // as between two leaders
	s.must(err)
	s.state = State{}
	s.must(json.Unmarshal(stored, &s.state))

	output := fmt.Sprintf("  %s in wave %d\n", cmp.Or(string(result.Effect), string(s.state.Phase)), s.state.Wave)
	if result.Effect == Grow {
		for _, c := range s.state.Canaries {
			output += strings.TrimSuffix(fmt.Sprintf("    canary %s on %s", c.ID, c.Replica), " on ") + "\n"
		}
		for _, share := range s.state.Shares {
			output += fmt.Sprintf("    and the lowest %.0f%% by rank\n", float64(share.UpTo)/math.MaxUint64*100)
		}
	}
	for _, v := range result.Verdicts {
		output += fmt.Sprintf("    %s: %s: %s\n", v.Gate, v.Answer, v.Reason)
	}
	return output
}

// report reads these keys, most of which take node ids:
//
//	next      could become canaries; "more" counts further ones, and "other" those that the wave does not select
//	acked     are canaries that have acknowledged; "sent" have not yet
//	nack      has refused; "left" has disconnected by itself
//	starting  has no value
func (s *scenario) report(replica string, args []string) Report {
	r := Report{Replica: replica, Rollout: s.state.ID, Round: s.state.Round}
	var group Group
	for _, arg := range args {
		key, value, _ := strings.Cut(arg, "=")
		ids := strings.Split(value, ",")
		var seats []int
		for _, c := range s.state.Canaries {
			if slices.Contains(ids, c.ID) {
				seats = append(seats, c.Seat)
			}
		}
		switch n, _ := strconv.Atoi(value); key {
		case "next":
			for _, id := range ids {
				group.Size, group.Next = group.Size+1, append(group.Next, Applicant{ID: id})
			}
		case "more":
			group.Size += n
		case "other":
			r.Concerned += n
		case "acked":
			r.Acknowledged += len(ids)
			fallthrough
		case "sent":
			r.Reached, r.Present = r.Reached+len(ids), append(r.Present, seats...)
			group.Size, group.Canaries = group.Size+len(ids), group.Canaries+len(ids)
		case "nack":
			r.NACK = &NACK{Proxy: value}
		case "left":
			r.Left = seats
		case "starting":
			r.Starting = true
		default:
			s.Fatalf("unknown key %q", key)
		}
	}
	r.Concerned, r.Groups = r.Concerned+group.Size, map[string]Group{"view": group}
	return r
}
