package diff

import (
	"fmt"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// keyFields identify an item of one of Envoy's lists across edits to its other fields.
var keyFields = []string{"name", "match", "filter_chain_match", "locality", "endpoint"}

// key returns an item with only its first key field, or the whole item if it has none.
func (v value) key() value {
	for _, name := range keyFields {
		if field := v.field(name); field.actual != nil {
			return value{map[string]any{name: field.actual}, map[string]any{name: field.shown}}
		}
	}
	return v
}

// fingerprint is equal for equal values. It is not redacted, so it must never be shown.
func (v value) fingerprint() string { return string(value{v.actual, v.actual}.print()) }

// compareLists reports the fewest moves that explain the new order, so that one
// moved or inserted route does not read as a change to all the routes after it.
// Items that are in only one of the lists are compared by position.
func (c *comparison) compareLists(path string, a, b []value) {
	origins, paired := pair(a, b)
	stays := longestRun(origins)
	at := func(index int) string { return fmt.Sprintf("%s[%d]", path, index) }

	next := 0 // the first item of a that has not been dealt with
	removeUpTo := func(end int) {
		for ; next < end; next++ {
			if !paired[next] {
				c.compare(at(next), a[next], value{})
			}
		}
	}
	for j, i := range origins {
		var before value
		switch {
		case stays[j]:
			removeUpTo(i)
			before, next = a[i], i+1
		case i != unpaired:
			*c = append(*c, api.FieldChange{Path: at(j), MovedFrom: at(i), Item: b[j].key().print()})
			before = a[i]
		case next < len(a) && !paired[next]: // it takes the place of an item that has gone
			before, next = a[next], next+1
		}
		c.compare(at(j), before, b[j])
	}
	removeUpTo(len(a))
}

const unpaired = -1

// pair finds, for each item of b, the index of the same item in a: first among
// equal items, then among those with an equal key. It also says which items of a it used.
func pair(a, b []value) (origins []int, paired []bool) {
	origins, paired = slices.Repeat([]int{unpaired}, len(b)), make([]bool, len(a))
	// A common ending is paired from the back. Otherwise, deleting the first of
	// two equal items would look like deleting the second and moving the first.
	for i, j := len(a)-1, len(b)-1; i >= 0 && j >= 0 && a[i].fingerprint() == b[j].fingerprint(); i, j = i-1, j-1 {
		origins[j], paired[i] = i, true
	}
	for _, identify := range []func(value) string{value.fingerprint, func(v value) string { return v.key().fingerprint() }} {
		free := map[string][]int{}
		for i, item := range a {
			if !paired[i] {
				id := identify(item)
				free[id] = append(free[id], i)
			}
		}
		for j, item := range b {
			if origins[j] != unpaired {
				continue
			}
			if id := identify(item); len(free[id]) > 0 {
				origins[j], free[id] = free[id][0], free[id][1:]
				paired[origins[j]] = true
			}
		}
	}
	return origins, paired
}

// longestRun marks a longest increasing subsequence of origins: the most items
// that can be said to have kept their order.
func longestRun(origins []int) []bool {
	var ends []int // ends[n] is where the best run of n+1 items ends
	previous := make([]int, len(origins))
	for j, origin := range origins {
		if origin == unpaired {
			continue
		}
		n, _ := slices.BinarySearchFunc(ends, origin, func(end, origin int) int { return origins[end] - origin })
		if n > 0 {
			previous[j] = ends[n-1]
		}
		if n == len(ends) {
			ends = append(ends, j)
		}
		ends[n] = j
	}
	marked := make([]bool, len(origins))
	if len(ends) > 0 {
		j := ends[len(ends)-1]
		for range ends {
			marked[j], j = true, previous[j]
		}
	}
	return marked
}
