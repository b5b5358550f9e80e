package diff

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// changesOf compares two lists. An item "a" is that string, and "a=1" is a
// route with the match a and the action 1.
func changesOf(from, to []string) (changes []string) {
	list := func(items []string) (values []value) {
		for _, item := range items {
			var v any = item
			if match, action, isRoute := strings.Cut(item, "="); isRoute {
				v = map[string]any{"match": match, "route": action}
			}
			values = append(values, value{v, v})
		}
		return values
	}
	var c comparison
	c.compareLists("", list(from), list(to))
	for _, field := range c {
		text := fmt.Sprintf("%s %s>%s", field.Path, field.Old, field.New)
		if field.MovedFrom != "" {
			text = fmt.Sprintf("%s to %s %s", field.MovedFrom, field.Path, field.Item)
		}
		changes = append(changes, strings.ReplaceAll(text, `"`, ""))
	}
	return changes
}

func TestListsShowTheFewestChanges(t *testing.T) {
	for name, test := range map[string]struct{ from, to, want string }{
		"to the front":          {"a b c d", "d a b c", "[3] to [0] d"},
		"to the back":           {"a b c d", "b c d a", "[0] to [3] a"},
		"a swap of far items":   {"a b c d e", "e b c d a", "[4] to [0] e; [0] to [4] a"},
		"moved and edited":      {"a=1 b=1 c=1", "c=2 a=1 b=1", "[2] to [0] {match:c}; [0].route 1>2"},
		"moved past a new item": {"a b c", "c x a b", "[2] to [0] c; [1] >x"},
		"moved past a removal":  {"a b c d", "d a c", "[3] to [0] d; [1] b>"},
		"a replaced item":       {"a b c", "a x c", "[1] b>x"},
		"one of two equal":      {"a b a", "b a", "[0] a>"},
		"one key twice":         {"a=1 a=2 b=1", "a=2 b=2", "[0] {match:a,route:1}>; [1].route 1>2"},
		"from nothing":          {"", "a", "[0] >a"},
	} {
		if got := strings.Join(changesOf(strings.Fields(test.from), strings.Fields(test.to)), "; "); got != test.want {
			t.Errorf("%s: %s; want %s", name, got, test.want)
		}
	}
}

func TestAnyOneMoveIsOneChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var from []string
		for i := range 2 + random.IntN(30) {
			from = append(from, fmt.Sprint(i))
		}
		places := random.Perm(len(from))
		to := slices.Insert(slices.Delete(slices.Clone(from), places[0], places[0]+1), places[1], from[places[0]])
		if changes := changesOf(from, to); len(changes) != 1 || !strings.Contains(changes[0], " to ") {
			t.Fatalf("%v to %v: %q", from, to, changes)
		}
	}
}
