package wave

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Plan lists the waves of a rollout. It is a flag value, written as
// "cluster=staging,1,promote,10%@locality.zone=a,100%": which proxies of each
// view have the revision after a wave, and where a person must promote it.
type Plan []Wave

// A Wave is one step of a Plan.
type Wave struct {
	// Match selects the proxies that the wave takes from.
	Match config.Match

	size     int
	percent  bool
	selector string // Match, as it was written
	promote  bool   // it begins only when an operator says so
}

const promoteWord = "promote"

// of returns how many of n proxies the wave covers: at least one.
func (w Wave) of(n int) int {
	if w.percent {
		return (n*w.size + 99) / 100
	}
	return min(w.size, n)
}

// Selects reports whether the wave takes only from the proxies that fit a selector.
func (w Wave) Selects() bool { return w.selector != "" }

func (w Wave) takesAll() bool { return w.percent && w.size == 100 }

func (w Wave) String() string {
	size := strconv.Itoa(w.size)
	if w.percent {
		size += "%"
	}
	switch {
	case w.selector == "":
		return size
	case w.takesAll():
		return w.selector
	}
	return size + "@" + w.selector
}

// Set parses text. A plan that stops short of 100% gets that as its last wave.
func (p *Plan) Set(text string) error {
	if text == "" {
		*p = nil
		return nil
	}
	var plan Plan
	promote := false
	for part := range strings.SplitSeq(text, ",") {
		if part = strings.TrimSpace(part); part == promoteWord {
			promote = true
			continue
		}
		w, err := parseWave(part)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(plan, w.isWithin) {
			return fmt.Errorf("wave %s adds nobody after %s: each wave includes those before it", w, plan)
		}
		w.promote, promote = promote, false
		plan = append(plan, w)
	}
	switch everyone := (Wave{size: 100, percent: true, promote: promote}); {
	case !slices.ContainsFunc(plan, everyone.isWithin):
		plan = append(plan, everyone)
	case promote:
		return fmt.Errorf("%s must come before a wave, and none follows 100%%", promoteWord)
	}
	*p = plan
	return nil
}

// isWithin reports whether an earlier wave is sure to have covered all of w.
func (w Wave) isWithin(earlier Wave) bool {
	if earlier.takesAll() {
		return earlier.selector == "" || earlier.selector == w.selector
	}
	return earlier.selector == w.selector && earlier.percent == w.percent && earlier.size >= w.size
}

func parseWave(text string) (w Wave, err error) {
	size := text
	if equals := strings.Index(text, "="); equals >= 0 {
		size, w.selector = "100%", text
		if at := strings.Index(text[:equals], "@"); at >= 0 {
			size, w.selector = text[:at], text[at+1:]
		}
		if w.Match, err = parseSelector(w.selector); err != nil {
			return w, fmt.Errorf("wave %q: %w", text, err)
		}
	}
	size, w.percent = strings.CutSuffix(strings.TrimSpace(size), "%")
	if w.size, err = strconv.Atoi(size); err != nil || w.size < 1 || w.percent && w.size > 100 {
		return w, fmt.Errorf("wave %q is neither a number of proxies, a whole percentage from 1%% to 100%%, a selector such as cluster=staging, nor %s", text, promoteWord)
	}
	return w, nil
}

// parseSelector reads terms such as "cluster=edge+locality.zone=a|b", all of which must fit.
func parseSelector(text string) (match config.Match, err error) {
	fields := map[string]*[]string{
		"id": &match.ID, "cluster": &match.Cluster, "identity": &match.Identity,
		"locality.region": &match.Locality.Region, "locality.zone": &match.Locality.Zone, "locality.sub_zone": &match.Locality.SubZone,
	}
	metadata, seen := map[string][]string{}, map[string]bool{}
	for term := range strings.SplitSeq(text, "+") {
		key, value, _ := strings.Cut(term, "=")
		key = strings.TrimSpace(key)
		patterns := strings.Split(value, "|")
		for i := range patterns {
			patterns[i] = strings.TrimSpace(patterns[i])
		}
		switch name, isMetadata := strings.CutPrefix(key, "metadata."); {
		case slices.Contains(patterns, ""):
			return match, fmt.Errorf("%q is not KEY=PATTERN", term)
		case seen[key]:
			return match, fmt.Errorf("%s is there twice; write %s=a|b for either", key, key)
		case fields[key] != nil:
			*fields[key] = patterns
		case isMetadata && name != "":
			metadata[name], match.Metadata = patterns, metadata
		default:
			return match, fmt.Errorf("%q is not id, cluster, identity, locality.region, locality.zone, locality.sub_zone or metadata.KEY", key)
		}
		seen[key] = true
	}
	return match, nil
}

// Strings returns each wave as it is written.
func (p Plan) Strings() []string {
	var waves []string
	for _, w := range p {
		if w.promote {
			waves = append(waves, promoteWord+","+w.String())
		} else {
			waves = append(waves, w.String())
		}
	}
	return waves
}

func (p Plan) String() string { return strings.Join(p.Strings(), ",") }

// Type names the value in a flag's help.
func (Plan) Type() string { return "waves" }

// MarshalText implements [encoding.TextMarshaler].
func (p Plan) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *Plan) UnmarshalText(text []byte) error { return p.Set(string(text)) }
