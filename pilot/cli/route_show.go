package cli

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// trace prints the steps that all ways share, and then each way.
func (s screen) trace(trace api.Trace) {
	var title []string
	for _, part := range [][2]string{{"proxy", trace.Proxy}, {"revision", trace.Revision}, {"view", trace.View}} {
		if part[1] != "" {
			title = append(title, part[0]+" "+printable(part[1]))
		}
	}
	s.line("%s\n", s.dim(strings.Join(title, ", ")))

	shared := sharedSteps(trace.Ways)
	s.steps(shared)
	for _, way := range trace.Ways {
		if len(trace.Ways) > 1 || len(way.If) > 0 {
			s.heading(printable(conditionOf(way)) + ":")
		}
		s.steps(way.Steps[len(shared):])
		s.endpoints(way)
		s.wayEnd(way)
	}
	if len(trace.Notes) > 0 {
		s.line("")
	}
	for _, note := range trace.Notes {
		s.line("%s %s", s.yellow("note:"), printable(note))
	}
}

func sharedSteps(ways []api.Way) (shared []api.Step) {
	for i, way := range ways {
		if i == 0 {
			shared = way.Steps
		}
		n := 0
		for n < min(len(shared), len(way.Steps)) && reflect.DeepEqual(shared[n], way.Steps[n]) {
			n++
		}
		shared = shared[:n]
	}
	if len(ways) > 1 { // a cluster belongs with its endpoints
		return slices.DeleteFunc(slices.Clone(shared), func(step api.Step) bool { return step.Type == "cluster" })
	}
	return shared
}

func conditionOf(way api.Way) string {
	share := strconv.FormatFloat(way.Share*100, 'g', 4, 64) + "% of requests"
	switch condition := "If " + strings.Join(way.If, ", and "); {
	case len(way.If) == 0:
		return share
	case way.Share < 1:
		return condition + ", " + share
	default:
		return condition
	}
}

// entry prints a line with a label in the margin.
func (s screen) entry(label, text, origin string) {
	s.line("%s", strings.TrimRight(fmt.Sprintf("%-14s%s  %s", label, text, s.dim(printable(origin))), " "))
}

func (s screen) steps(steps []api.Step) {
	for _, step := range steps {
		label, text := strings.ReplaceAll(step.Type, "-", " "), s.bold(printable(cmp.Or(step.Name, "none")))
		if step.Doubt {
			label += " ?"
		}
		if step.Detail != "" {
			text += " (" + printable(step.Detail) + ")"
		}
		s.entry(label, text, step.Origin)
		for _, miss := range step.Misses {
			s.entry("", printable(fmt.Sprintf("  not %s: %s", miss.Name, miss.Why)), miss.Origin)
		}
		if more := step.MissCount - len(step.Misses); more > 0 {
			s.entry("", fmt.Sprintf("  nor %d more", more), "")
		}
	}
}

func (s screen) endpoints(way api.Way) {
	for _, e := range way.Endpoints {
		facts := []string{e.Health, e.Locality}
		if e.Priority > 0 {
			facts = append(facts, fmt.Sprint("priority ", e.Priority))
		}
		if e.Weight > 0 {
			facts = append(facts, fmt.Sprint("weight ", e.Weight))
		}
		text := e.Address
		if facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" }); len(facts) > 0 {
			text += " (" + strings.Join(facts, ", ") + ")"
		}
		s.entry("endpoint", printable(text), e.Origin)
	}
	if more := way.EndpointCount - len(way.Endpoints); more > 0 {
		s.entry("", fmt.Sprintf("and %d more", more), "")
	}
}

func (s screen) wayEnd(way api.Way) {
	text, paint := way.Reason, s.yellow
	switch {
	case way.Outcome == api.Forwarded:
		text, paint = "to "+way.Cluster, s.green
		if way.Host+way.Path != "" {
			text += fmt.Sprintf(", as %s%s", cmp.Or(way.Host, "…"), cmp.Or(way.Path, "/…"))
		}
		if len(way.Mirrors) > 0 {
			text += "; mirrored to " + strings.Join(way.Mirrors, ", ")
		}
	case way.Location != "":
		text = fmt.Sprintf("%d to %s: %s", way.Status, way.Location, way.Reason)
	case way.Status != 0:
		text = fmt.Sprintf("%d: %s", way.Status, way.Reason)
	}
	s.entry(string(way.Outcome), paint(printable(text)), "")
}

// printable takes control characters out of text from config, which is not only the operator's.
func printable(text string) string { return rollout.PrintableUpTo(text, 2000) }
