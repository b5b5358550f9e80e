package krt_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/krt"
)

func update(t testing.TB, g *krt.Graph, write func(*krt.Tx)) {
	t.Helper()
	if err := g.Update(write); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, what string, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("%s: got %v, want %s", what, got, want)
	}
}

func TestFetchWakesOnlyWhatItConcerns(t *testing.T) {
	g := krt.NewGraph()
	data, queries := krt.NewInput(g, "data", keyOf, same), krt.NewInput(g, "queries", keyOf, same)
	byValue := krt.NewIndex(data, "value", func(i item) []string { return []string{i.value} })
	labels := func(i item) map[string]string { return map[string]string{"colour": i.value} }
	filters := map[string][]krt.Filter[item]{
		"all":     nil,
		"key":     {krt.FilterKey[item]("k")},
		"index":   {krt.FilterIndex(byValue, "red")},
		"both":    {krt.FilterIndex(byValue, "red"), krt.FilterKey[item]("k")},
		"labels":  {krt.FilterLabels(labels, map[string]string{"colour": "blue"})},
		"selects": {krt.FilterSelects(labels, map[string]string{"colour": "green", "size": "large"})},
	}
	var ran []string
	results := krt.NewCollection(queries, "results", keyOf, same, func(ctx *krt.Context, q item) (item, bool) {
		ran = append(ran, q.key)
		return item{q.key, fmt.Sprint(krt.Fetch(ctx, data, filters[q.key]...))}, true
	})
	update(t, g, func(tx *krt.Tx) {
		for name := range filters {
			queries.Set(tx, item{key: name})
		}
	})
	for _, step := range []struct {
		set  item
		want string
	}{
		{item{"x", "white"}, "[all]"},
		{item{"x", "white"}, "[]"},
		{item{"x", "red"}, "[all index]"},
		{item{"x", "blue"}, "[all index labels]"},
		{item{"k", "green"}, "[all key selects]"},
		{item{"k", "red"}, "[all both index key selects]"},
	} {
		ran = nil
		update(t, g, func(tx *krt.Tx) { data.Set(tx, step.set) })
		slices.Sort(ran)
		expect(t, fmt.Sprint("transforms run for ", step.set), ran, step.want)
	}
	expect(t, "results", results.List(), "[{all [{k red} {x blue}]} {both [{k red}]} {index [{k red}]} {key [{k red}]} {labels [{x blue}]} {selects []}]")

	ran = nil
	update(t, g, func(tx *krt.Tx) { queries.Replace(tx, nil) })
	update(t, g, func(tx *krt.Tx) { data.Replace(tx, nil) })
	expect(t, "transforms run for deleted items", ran, "[]")
}

func TestEqualResultsStopAChange(t *testing.T) {
	g := krt.NewGraph()
	in := krt.NewInput(g, "in", keyOf, same)
	lower := krt.NewCollection(in, "lower", keyOf, same, func(_ *krt.Context, i item) (item, bool) {
		return item{i.key, strings.ToLower(i.value)}, true
	})
	runs, commits := 0, 0
	count := krt.NewSingleton(g, "count", func(a, b int) bool { return a == b }, func(ctx *krt.Context) (int, bool) {
		runs++
		return len(krt.Fetch(ctx, lower)), true
	})
	g.OnCommit(func() { commits++ })
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"a", "X"}) })
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"a", "x"}) })
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"a", "y"}, item{"b", ""}, item{"a", "x"}); in.Delete(tx, "b") })
	value, _ := count.Value()
	expect(t, "value, runs and commits", []int{value, runs, commits}, "[1 2 2]")
}

func TestLeastSourceKeyWinsAConflict(t *testing.T) {
	g := krt.NewGraph()
	in := krt.NewInput(g, "in", keyOf, same)
	owners := krt.NewCollection(in, "owners", keyOf, same, func(_ *krt.Context, i item) (item, bool) { return item{i.value, i.key}, true })
	var events []string
	owners.Register(func(e krt.Event[item]) { events = append(events, fmt.Sprint(e.Kind, e.New)) }, false)
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"b", "port"}) })
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"c", "port"}) })
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"a", "port"}) })
	update(t, g, func(tx *krt.Tx) { in.Delete(tx, "a", "b") })
	update(t, g, func(tx *krt.Tx) { in.Delete(tx, "c") })
	expect(t, "events", events, "[added {port b} updated {port a} updated {port c} deleted { }]")
}

func TestHandlersReplayAndLeave(t *testing.T) {
	g := krt.NewGraph()
	in := krt.NewInput(g, "in", keyOf, same)
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"old", ""}) })
	var calls []string
	log := func(who string) func(krt.Event[item]) {
		return func(e krt.Event[item]) { calls = append(calls, who+":"+e.Key) }
	}
	commit := g.OnCommit(func() { calls = append(calls, "commit") })
	replayed := in.Register(log("replayed"), true)
	var once *krt.Registration
	once = in.Register(func(e krt.Event[item]) { log("once")(e); once.Unregister() }, false)
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"b", ""}, item{"a", ""}) })
	replayed.Unregister()
	commit.Unregister()
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"c", ""}) })
	expect(t, "calls", calls, "[replayed:old replayed:a replayed:b once:a commit]")
}

func TestSyncFollowsAllThatIsRead(t *testing.T) {
	g := krt.NewGraph()
	source, fetched, other := krt.NewInput(g, "source", keyOf, same), krt.NewInput(g, "fetched", keyOf, same), krt.NewInput(g, "other", keyOf, same)
	derived := krt.NewCollection(source, "derived", keyOf, same, func(ctx *krt.Context, i item) (item, bool) { return krt.FetchKey(ctx, fetched, i.key) })
	joined := krt.Join("joined", derived, other)
	var handler *krt.Registration
	handler = derived.Register(func(krt.Event[item]) {
		expect(t, "collection and handler, in the handler", []bool{derived.Synced().HasSynced(), handler.Synced().HasSynced()}, "[true false]")
	}, true)
	all := krt.AllSynced(handler.Synced(), joined.Synced())
	state := func() (synced []bool) {
		for _, s := range []krt.Syncer{source.Synced(), derived.Synced(), handler.Synced(), joined.Synced(), all} {
			synced = append(synced, s.HasSynced())
		}
		return synced
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()

	update(t, g, func(tx *krt.Tx) { source.Set(tx, item{"a", ""}); source.MarkSynced(tx) })
	expect(t, "with the source", state(), "[true false false false false]")
	update(t, g, func(tx *krt.Tx) { fetched.Set(tx, item{"a", ""}); fetched.MarkSynced(tx) })
	expect(t, "with what it fetches", state(), "[true true true false false]")
	expect(t, "waiting in vain", all.WaitUntilSynced(ended), "context canceled")

	waited := make(chan error)
	go func() { waited <- all.WaitUntilSynced(t.Context()) }()
	update(t, g, other.MarkSynced)
	expect(t, "waiting", <-waited, "<nil>")
	expect(t, "with everything", state(), "[true true true true true]")
	expect(t, "a late handler on a late collection", krt.Join("late", joined).Register(func(krt.Event[item]) {}, true).Synced().HasSynced(), "true")
}

func TestMisuseIsAnError(t *testing.T) {
	foreign := krt.NewInput(krt.NewGraph(), "foreign", keyOf, same)
	fetching := func(g *krt.Graph, fetch func(*krt.Context)) {
		krt.NewSingleton(g, "s", same, func(ctx *krt.Context) (item, bool) { fetch(ctx); return item{}, false })
	}
	for want, misuse := range map[string]func(*krt.Graph, *krt.Input[item]){
		`"s" fetched from "foreign", which is in another graph`: func(g *krt.Graph, _ *krt.Input[item]) {
			fetching(g, func(ctx *krt.Context) { krt.Fetch(ctx, foreign) })
		},
		`"j" joins "foreign", which is in another graph`: func(_ *krt.Graph, in *krt.Input[item]) { krt.Join("j", in, foreign) },
		`"s" fetched from "in" with an index of another collection`: func(g *krt.Graph, in *krt.Input[item]) {
			index := krt.NewIndex(foreign, "letter", letters)
			fetching(g, func(ctx *krt.Context) { krt.Fetch(ctx, in, krt.FilterIndex(index, "a")) })
		},
		`"s" fetched from "in" after its transform had returned`: func(g *krt.Graph, in *krt.Input[item]) {
			var kept *krt.Context
			fetching(g, func(ctx *krt.Context) { kept = ctx })
			krt.Fetch(kept, in)
		},
		`"loop" fetched from "loop", which was not created before it`: func(_ *krt.Graph, in *krt.Input[item]) {
			var loop krt.Collection[item]
			loop = krt.NewCollection(in, "loop", keyOf, same, func(ctx *krt.Context, _ item) (item, bool) { return krt.FetchOne(ctx, loop) })
		},
		`"in" was written to outside an Update of its graph`: func(g *krt.Graph, in *krt.Input[item]) {
			var kept *krt.Tx
			update(t, g, func(tx *krt.Tx) { kept = tx })
			in.Set(kept, item{"stray", ""})
		},
	} {
		g := krt.NewGraph()
		in := krt.NewInput(g, "in", keyOf, same)
		misuse(g, in)
		err := g.Update(func(tx *krt.Tx) { in.Set(tx, item{"a", ""}) })
		if !errors.Is(err, krt.ErrMisuse) || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		expect(t, want, in.List(), "[{a }]")
	}
}

func TestDumpShowsStateAndDependencies(t *testing.T) {
	g := krt.NewGraph()
	in := krt.NewInput(g, "in", keyOf, same)
	byLetter := krt.NewIndex(in, "letter", letters)
	krt.NewCollection(in, "out", keyOf, same, func(ctx *krt.Context, i item) (item, bool) {
		krt.Fetch(ctx, in, krt.FilterIndex(byLetter, i.value))
		return item{i.value, "secret"}, true
	})
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"a", "x"}, item{"b", "x"}); in.MarkSynced(tx) })
	text, err := json.Marshal(g.Dump(krt.DumpOptions{Limit: 1}))
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "dump", string(text), `[{"name":"in","synced":true,"size":2,"items":[{"key":"a"}]},`+
		`{"name":"out","synced":true,"reads":["in"],"size":1,"items":[{"key":"x","source":"a","fetches":["in.letter[x]"],"shadows":["b"]}]}]`)
	expect(t, "value", g.Dump(krt.DumpOptions{Value: func(v any) any { return v }})[1].Items[0].Value, "{x secret}")
}
