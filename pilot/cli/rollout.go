package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func newRolloutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Follow and steer the waves of a rollout",
		Long: `A server started with --rollout sends each revision in waves. A wave ends when all its gates pass it,
and any gate can halt the rollout. Replicas that share a store run one rollout between them.`,
		Example: `  pilot rollout status
  pilot rollout pause`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return usageError("say what to do: status, pause, resume, promote or abort")
		},
	}
	steer := func(name, short, long string) *cobra.Command {
		return newChangeCommand(post("/rollout/"+name, nil), &cobra.Command{
			Use: name, Short: short, Long: long,
			Example: fmt.Sprintf("  pilot rollout %[1]s\n  pilot rollout %[1]s --server 10.0.0.1,10.0.0.2 -o json", name),
		})
	}
	cmd.AddCommand(
		newRolloutStatusCommand(),
		steer("pause", "Begin no further wave",
			"Begin no further wave until pilot rollout resume, not even after a new edit. Canaries keep the\nrevision, and a refusal still halts it."),
		steer("resume", "Go on with a paused rollout, or retry a stopped one",
			"Go on with a paused rollout, or start a halted or aborted one again from its first wave."),
		steer("promote", "End this wave now, or override the gate that halted it",
			"End the present wave, whatever its gates wait for. After a gate has halted the rollout, start it\n"+
				"again with that gate overridden for this revision, as for an edit that is meant to raise 4xx.\npilot log says who did it."),
		steer("abort", "Return the canaries to the previous revision",
			"Return the canaries to the previous revision, which everyone keeps until the next edit or\npilot rollout resume."),
	)
	return cmd
}

// newChangeCommand completes a command that has no arguments and makes one call.
func newChangeCommand(c call, cmd *cobra.Command) *cobra.Command {
	cmd.Long += changeExitCodes
	cmd.Args, cmd.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	flags := addChangeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return flags.change(cmd, c) }
	return cmd
}

func newRolloutStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show how far the rollout is",
		Long: `Show the wave that the rollout is in, its canaries, and what each gate says: that it waits, passes or
halted the rollout, and why. Traffic on the canaries is shown beside that on the other proxies.` + readExitCodes,
		Example:           "  pilot rollout status\n  pilot rollout status --server 10.0.0.1,10.0.0.2 -o json",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	servers, format := addServerFlags(cmd), addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		replicas, err := servers.replicas(cmd.Context())
		if err != nil {
			return err
		}
		answers, missed := askAll[api.Rollout](cmd.Context(), replicas, get("/rollout"))
		return errors.Join(reportRollouts(cmd, *format, len(replicas) > 1, answers), missed)
	}
	return cmd
}

// perReplica is the JSON of the commands whose answers do not merge.
type perReplica[T any] struct {
	Replicas []answer[T] `json:"replicas"`
}

func reportRollouts(cmd *cobra.Command, format outputFormat, several bool, answers []answer[api.Rollout]) error {
	return report(cmd, format, perReplica[api.Rollout]{append([]answer[api.Rollout]{}, answers...)}, func(s screen) {
		var t troubles
		for _, a := range answers {
			text := s.rollout(a.Value)
			if a.Value.Phase == api.Complete && a.Value.Serving != "" {
				text += "; no rollout is under way"
			}
			if several {
				s.line("%s: revision %s", a.Replica, text)
			} else {
				s.line("Revision %s", text)
			}
			t.add(nil, nil, nil, a.Value)
		}
		for i, a := range answers {
			// The replicas of one fleet report the same, which is shown once.
			if !slices.ContainsFunc(answers[:i], func(b answer[api.Rollout]) bool { return sameDecision(a.Value, b.Value) }) {
				s.acts(a.Value)
				s.wave(a.Value)
			}
		}
		s.troubles(t)
	})
}

func sameDecision(a, b api.Rollout) bool {
	return a.Phase == b.Phase && a.Wave == b.Wave && slices.Equal(a.Canaries, b.Canaries) && reflect.DeepEqual(a.Freeze, b.Freeze) && sameDrains(a, b)
}

// rollout says in one line which revision goes to whom.
func (s screen) rollout(r api.Rollout) string {
	switch r.Phase {
	case api.Complete:
		if r.Serving == "" {
			return "none yet"
		}
		return r.Serving
	case api.RolledBack:
		return fmt.Sprintf("%s to %s from %s, %s ago, %s", s.red("ROLLED BACK"), r.Serving, r.Latest, age(r.Since), r.Message)
	case api.Frozen:
		return fmt.Sprintf("%s; %s waits for pilot unfreeze", r.Serving, r.Latest)
	case api.Halted, api.Aborted:
		return fmt.Sprintf("%s; rollout of %s %s: %s", r.Serving, r.Latest, s.red(string(r.Phase)), r.Message)
	}
	text := fmt.Sprintf("%s; rollout of %s %s: %s", r.Serving, r.Latest, s.yellow(string(r.Phase)), waveOf(r))
	if r.NextWave.After(time.Now()) && r.Freeze == nil {
		text += " at " + r.NextWave.Local().Format(time.TimeOnly)
	}
	return text
}

// waveOf says how far a rollout that is under way has got.
func waveOf(r api.Rollout) string {
	if len(r.Waves) == 0 {
		return r.Message
	}
	return fmt.Sprintf("wave %d of %d, %d of %d proxies have it, %s", r.Wave, len(r.Waves), r.Acknowledged, r.Concerned, r.Message)
}

// acts says who rolled back or froze the fleet, and who drained what.
func (s screen) acts(r api.Rollout) {
	if r.Rollback != nil && r.Rollback.By != "" {
		s.line("Rollback  %s", describeAct(*r.Rollback))
	}
	if r.Freeze != nil {
		s.line("%s    %s", s.yellow("Frozen"), describeAct(*r.Freeze))
	}
	s.drains(r.Drains)
}

func describeAct(act api.Act) string {
	return withReason(fmt.Sprintf("by %s, %s ago", act.By, age(act.At)), act.Reason)
}

// wave shows the canaries, each gate's verdict and the figures behind it.
func (s screen) wave(r api.Rollout) {
	if len(r.Canaries) > 0 {
		s.line("Canaries  %s", someOf(r.Canaries, max(r.Reached, len(r.Canaries))))
	}
	var verdicts, figures [][]string
	for _, v := range r.Verdicts {
		verdicts = append(verdicts, []string{v.Gate, s.verdict(v), v.Reason})
		var details struct {
			Rows []struct{ Scope, Signal, Canaries, Others, Verdict string }
		}
		_ = json.Unmarshal(v.Details, &details) // not every gate has figures
		for _, row := range details.Rows {
			figures = append(figures, []string{row.Scope, row.Signal, row.Canaries, row.Others, row.Verdict})
		}
	}
	if len(verdicts) > 0 {
		s.line("")
		s.table("GATE\tVERDICT\tWHY", verdicts)
	}
	if len(figures) > 0 {
		s.line("")
		s.table("SCOPE\tSIGNAL\tCANARIES\tOTHERS\tVERDICT", figures)
	}
}

func (s screen) verdict(v api.Verdict) string {
	switch word := v.Word(); word {
	case "pass":
		return s.green(word)
	case "halt":
		return s.red(word)
	default:
		return s.yellow(word)
	}
}

// someOf lists a few names, out of count in all.
func someOf(names []string, count int) string {
	names = names[:min(len(names), shownTroubles)]
	if more := count - len(names); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}
