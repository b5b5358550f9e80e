package krt_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/krt"
)

// item is the value of every collection in these tests.
type item struct{ key, value string }

func keyOf(i item) string { return i.key }
func same(a, b item) bool { return a == b }

func letters(i item) []string { return strings.Split(i.value, "") }

// world is a graph that uses every feature. Values are strings of letters, which
// are also keys, so what a transform yields and fetches changes from run to run.
type world struct {
	graph       *krt.Graph
	left, right *krt.Input[item]
	all         map[string]krt.Collection[item]
	byLetter    *krt.Index[item]
	runs        map[string]int // of each transform and item, in this transaction
}

func newWorld(left, right []item) *world {
	g := krt.NewGraph()
	w := &world{graph: g, left: krt.NewInput(g, "left", keyOf, same), right: krt.NewInput(g, "right", keyOf, same), runs: map[string]int{}}
	_ = g.Update(func(tx *krt.Tx) { // later ones are checked, and would return its error
		w.left.Set(tx, left...)
		w.right.Set(tx, right...)
	})

	joined := krt.Join("joined", w.left, w.right)
	// Keys move from one source item to another, and several may claim one.
	spread := krt.NewManyCollection(joined, "spread", keyOf, same, func(_ *krt.Context, in item) (out []item) {
		w.runs["spread "+in.key]++
		for i, letter := range letters(in) {
			out = append(out, item{letter, fmt.Sprint(in.key, i)})
		}
		return out
	})
	w.byLetter = krt.NewIndex(joined, "letter", letters)
	chased := krt.NewCollection(w.left, "chased", keyOf, same, func(ctx *krt.Context, in item) (item, bool) {
		w.runs["chased "+in.key]++
		var found []item
		for _, letter := range letters(in) {
			switch next, ok := krt.FetchKey(ctx, spread, letter); {
			case !ok || letter == "a":
				found = append(found, krt.Fetch(ctx, joined, krt.FilterIndex(w.byLetter, letter))...)
			case letter == "b":
				found = append(found, krt.Fetch(ctx, w.right, krt.FilterFunc(func(i item) bool { return i.value < in.value }))...)
			default:
				found = append(found, krt.Fetch(ctx, joined, krt.FilterKey[item](next.value[:1]), krt.FilterIndex(w.byLetter, "c"))...)
			}
		}
		return item{in.key, fmt.Sprint(found)}, len(found) > 0
	})
	summary := krt.NewSingleton(g, "summary", same, func(ctx *krt.Context) (item, bool) {
		w.runs["summary"]++
		first, ok := krt.FetchOne(ctx, chased)
		return item{"", fmt.Sprint(first, len(krt.Fetch(ctx, spread)))}, ok
	})
	w.all = map[string]krt.Collection[item]{"left": w.left, "joined": joined, "spread": spread, "chased": chased, "summary": summary}
	return w
}

func (w *world) state() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(w.all)) {
		fmt.Fprintln(&text, name, w.all[name].List())
	}
	fmt.Fprintln(&text, w.byLetter.Lookup("a"), w.byLetter.Lookup("c"))
	return text.String()
}

// mirror rebuilds a collection from its events, and checks each against the last.
func mirror(t *testing.T, c krt.Collection[item]) map[string]item {
	seen := map[string]item{}
	c.RegisterBatch(func(events []krt.Event[item]) {
		for i, e := range events {
			old, had := seen[e.Key]
			if had == (e.Kind == krt.Added) || old != e.Old || e.Old == e.New || i > 0 && events[i-1].Key >= e.Key {
				t.Errorf("event %d of %v follows %v", i, events, old)
			}
			if seen[e.Key] = e.New; e.Kind == krt.Deleted {
				delete(seen, e.Key)
			}
		}
	}, true)
	return seen
}

func (w *world) change(tx *krt.Tx, random *rand.Rand, keys int) {
	randomItem := func() item {
		value := make([]byte, random.IntN(4))
		for i := range value {
			value[i] = byte('a' + random.IntN(5))
		}
		return item{string(rune('a' + random.IntN(keys))), string(value)}
	}
	from, to := w.left, w.right
	if random.IntN(2) == 0 {
		from, to = to, from
	}
	switch i := randomItem(); random.IntN(2 * keys) {
	case 0:
		from.Replace(tx, []item{i, randomItem(), randomItem()})
	case 1, 2:
		from.Delete(tx, i.key)
	case 3, 4:
		if moved, ok := from.Get(i.key); ok {
			from.Delete(tx, i.key)
			to.Set(tx, moved)
		}
	default:
		from.Set(tx, i)
	}
}

func TestAnyChangesEqualARebuild(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 0))
		keys, writes := 5, 4
		if seed%30 == 0 {
			keys, writes = 150, 40 // enough for an index to outgrow its small sets
		}
		w := newWorld([]item{{"a", "bc"}}, nil)
		mirrors := map[string]map[string]item{}
		for name, c := range w.all {
			mirrors[name] = mirror(t, c)
		}
		var seenByHandler string
		w.left.RegisterBatch(func([]krt.Event[item]) { seenByHandler = w.state() }, false)

		for step := range 30 {
			clear(w.runs)
			seenByHandler = ""
			err := w.graph.Update(func(tx *krt.Tx) {
				for range 1 + random.IntN(writes) {
					w.change(tx, random, keys)
				}
			})
			want := newWorld(w.left.List(), w.right.List()).state()
			if got := w.state(); got != want || err != nil {
				t.Fatalf("seed %d, step %d: error %v, state\n%swant\n%s", seed, step, err, got, want)
			}
			if seenByHandler != "" && seenByHandler != want {
				t.Fatalf("seed %d, step %d: a handler saw\n%swant\n%s", seed, step, seenByHandler, want)
			}
			for name, c := range w.all {
				got := slices.SortedFunc(maps.Values(mirrors[name]), func(a, b item) int { return strings.Compare(a.key, b.key) })
				if !slices.Equal(got, c.List()) {
					t.Fatalf("seed %d, step %d: the events of %s give %v, want %v", seed, step, name, got, c.List())
				}
			}
			for run, count := range w.runs {
				if count > 1 {
					t.Fatalf("seed %d, step %d: %s ran %d times", seed, step, run, count)
				}
			}
		}
	}
}

func TestReadersSeeTheLastCommitWhileTransformsRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	w := newWorld(nil, nil)
	committed, looks := w.state(), 0
	// This transform runs last, when all else has been recomputed.
	krt.NewCollection(w.all["joined"], "spy", keyOf, same, func(*krt.Context, item) (item, bool) {
		seen := make(chan string)
		go func() { seen <- w.state() }()
		if got := <-seen; got != committed {
			t.Fatalf("a reader saw\n%swant\n%s", got, committed)
		}
		looks++
		return item{}, false
	})
	stop, stopped := make(chan struct{}), make(chan struct{})
	go func() { // for the race detector
		defer close(stopped)
		for {
			select {
			case <-stop:
				return
			default:
				w.state()
			}
		}
	}()
	for range 100 {
		update(t, w.graph, func(tx *krt.Tx) { w.change(tx, random, 5) })
		committed = w.state()
	}
	close(stop)
	if <-stopped; looks == 0 {
		t.Fatal("the reader never looked")
	}
}
