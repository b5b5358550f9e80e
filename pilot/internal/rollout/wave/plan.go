package wave

import (
	"fmt"
	"strconv"
	"strings"
)

// A Plan lists the waves of a rollout. It is a flag value, written as
// "1,10%,100%": how many proxies of each view have the revision after a wave.
type Plan []Wave

// A Wave is one step of a Plan.
type Wave struct {
	size    int
	percent bool
}

var everyone = Wave{100, true}

// Of returns how many of n proxies the wave covers: at least one.
func (w Wave) Of(n int) int {
	if w.percent {
		return (n*w.size + 99) / 100
	}
	return min(w.size, n)
}

func (w Wave) String() string {
	if w.percent {
		return strconv.Itoa(w.size) + "%"
	}
	return strconv.Itoa(w.size)
}

// Set parses text. A plan that stops short of 100% gets that as its last wave.
func (p *Plan) Set(text string) error {
	if text == "" {
		*p = nil
		return nil
	}
	var plan Plan
	largest := map[bool]Wave{} // of counts, and of percentages
	for part := range strings.SplitSeq(text, ",") {
		number, percent := strings.CutSuffix(strings.TrimSpace(part), "%")
		size, err := strconv.Atoi(number)
		if err != nil || size < 1 || percent && size > 100 {
			return fmt.Errorf("wave %q is neither a number of proxies nor a whole percentage from 1%% to 100%%", part)
		}
		w := Wave{size, percent}
		if largest[true] == everyone || size <= largest[percent].size {
			return fmt.Errorf("wave %s adds nobody after %s: each wave includes those before it", w, plan)
		}
		largest[percent] = w
		plan = append(plan, w)
	}
	if largest[true] != everyone {
		plan = append(plan, everyone)
	}
	*p = plan
	return nil
}

// Strings returns each wave as it is written.
func (p Plan) Strings() []string {
	var waves []string
	for _, w := range p {
		waves = append(waves, w.String())
	}
	return waves
}

func (p Plan) String() string { return strings.Join(p.Strings(), ",") }

// Type names the value in a flag's help.
func (Plan) Type() string { return "waves" }
