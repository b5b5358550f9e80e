package traffic

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// sentence says what a comparison saw, as in "edge-1: 5xx on cluster payments 41% of 220, against
// 0.1% of 9,800 on the others".
func (t *totals) sentence(c comparison, where string) string {
	who := strings.Join(t.Canaries.Names, ", ")
	if more := t.Canaries.Proxies - len(t.Canaries.Names); more > 0 && len(t.Canaries.Names) == maxNames {
		who += fmt.Sprintf(" and %d more", more)
	}
	if where != "" {
		where = " on " + where
	}
	saw := fmt.Sprintf("%s: %s%s %s", who, c.signal.name, where, figure(c.signal, t.Canaries.Scopes[c.scope].sum()))
	switch reference, before := t.reference(c); {
	case before:
		return saw + ", against " + reference + " just before"
	case reference != "":
		return saw + ", against " + reference + " on the others"
	}
	return saw
}

// reference words what the canaries were compared with: the others or, failing them, their own past.
func (t *totals) reference(c comparison) (text string, before bool) {
	if text = figure(c.signal, t.Others.Scopes[c.scope].sum()); text != "" {
		return text, false
	}
	usual := t.Canaries.Scopes[c.scope].Usual
	if usual[c.signal.whole] < 1 {
		return "", false
	}
	return figure(c.signal, usual), true
}

// figure words a signal's value in some counts.
func figure(s signal, c counts) string {
	switch {
	case c[s.whole] == 0:
		return ""
	case s == latency:
		return fmt.Sprintf("%s ms in %s", number(max(0, math.Exp(s.of(c))-latencyFloor)), number(c[timed]))
	case s == rate:
		return fmt.Sprintf("%s of the usual %s", number(c[arrived]), number(c[expected]))
	}
	percent, digits := 100*min(1, s.of(c)), 0
	if percent > 0 && percent < 10 {
		digits = 1
	}
	return fmt.Sprintf("%.*f%% of %s", digits, percent, number(c[s.whole]))
}

// number rounds n, and groups its digits in threes.
func number(n float64) string {
	digits := strconv.FormatFloat(n, 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// A row sets one figure of the canaries beside that of the rest.
type row struct {
	Scope    string    `json:"scope"`
	Signal   string    `json:"signal"`
	Canaries string    `json:"canaries"`
	Others   string    `json:"others"`
	Verdict  string    `json:"verdict,omitempty"`
	Plot     *api.Plot `json:"plot,omitempty"`
}

// details returns the comparisons that look bad, the worst first, and then the main figures of the
// whole proxy.
func (t *totals) details(comparisons []comparison) json.RawMessage {
	const maxBad = 8
	shown := slices.DeleteFunc(slices.Clone(comparisons), func(c comparison) bool { return c.weight <= suspicious })
	slices.SortStableFunc(shown, func(a, b comparison) int { return cmp.Compare(b.weight, a.weight) })
	shown = shown[:min(len(shown), maxBad)]
	always := map[scope][]counter{wholeProxy: {serverErrors, clientErrors, logLatency, arrived}, wholeClient: {failedCalls, arrived}}
	for _, in := range []scope{wholeProxy, wholeClient} {
		for _, s := range signals {
			if slices.Contains(always[in], s.part) && !slices.ContainsFunc(shown, func(c comparison) bool { return c.scope == in && c.signal == s }) {
				shown = append(shown, comparison{scope: in, signal: s})
			}
		}
	}

	var rows []row
	for _, c := range shown {
		r := row{Scope: cmp.Or(c.scope.String(), "whole "+string(c.scope)), Signal: c.signal.name, Canaries: figure(c.signal, t.Canaries.Scopes[c.scope].sum())}
		if r.Canaries == "" {
			continue
		}
		r.Plot = t.plot(c)
		var before bool
		if r.Others, before = t.reference(c); before {
			r.Others += " before"
		}
		if c.weight >= 1 {
			r.Verdict = "harm"
		} else if c.weight > suspicious {
			r.Verdict = "suspect"
		}
		rows = append(rows, r)
	}
	if rows == nil {
		return nil
	}
	text, _ := json.Marshal(map[string][]row{"rows": rows}) // it holds only strings and finite numbers
	return text
}

// String names a part of a proxy, and is empty for the whole.
func (s scope) String() string {
	switch kind, name := s.split(); {
	case s.isWhole():
		return ""
	case kind == loadClusterKind:
		return clusterKind + " " + name
	}
	return string(s)
}
