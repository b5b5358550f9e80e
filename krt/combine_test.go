package krt_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/krt"
)

func TestJoinKeepsEverySingleton(t *testing.T) {
	g := krt.NewGraph()
	in := krt.NewInput(g, "in", keyOf, same)
	single := func(name string) krt.Collection[item] {
		return krt.NewSingleton(g, name, same, func(ctx *krt.Context) (item, bool) { return krt.FetchKey(ctx, in, name) })
	}
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"a", "1"}, item{"b", "2"}) })
	a, b, c := single("a"), single("b"), single("c")
	joined := krt.Join("joined", a, b, c)
	nested := krt.Join("nested", krt.Join("left", a), krt.Join("right", b, c))
	expect(t, "at first", joined.List(), "[{a 1} {b 2}]")
	update(t, g, func(tx *krt.Tx) { in.Replace(tx, []item{{"b", "3"}, {"c", "4"}}) })
	expect(t, "after a change", joined.List(), "[{b 3} {c 4}]")
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"a", "5"}) })
	expect(t, "a join of joins", nested.List(), "[{a 5} {b 3} {c 4}]")
	expect(t, "the first keeps its key", fmt.Sprint(joined.Get("")), "{a 5} true")

	krt.Join("twins", a, b, single("b"))
	if err := g.Update(func(*krt.Tx) {}); !errors.Is(err, krt.ErrMisuse) {
		t.Errorf("two singletons of one name gave %v", err)
	}
}

func TestGroupsMatchTheirSourceAndWakeOnlyOnAChange(t *testing.T) {
	random, g := rand.New(rand.NewPCG(1, 2)), krt.NewGraph()
	in := krt.NewInput(g, "in", keyOf, same)
	letters := func(i item) []string { return strings.Split(i.value, "") }
	update(t, g, func(tx *krt.Tx) { in.Set(tx, item{"early", "ab"}) })
	groups := krt.GroupBy(in, "groups", letters)
	groups.Register(func(e krt.Event[krt.Group[item]]) {
		if slices.Equal(e.Old.Members, e.New.Members) {
			t.Errorf("group %s was %s with no change", e.Key, e.Kind)
		}
	}, false)
	for range 300 {
		members := map[string][]item{}
		for _, i := range in.List() {
			for _, letter := range slices.Compact(letters(i)) {
				members[letter] = append(members[letter], i)
			}
		}
		var want []krt.Group[item]
		for _, letter := range slices.Sorted(maps.Keys(members)) {
			want = append(want, krt.Group[item]{Key: letter, Members: members[letter]})
		}
		expect(t, "the groups", groups.List(), fmt.Sprint(want))
		update(t, g, func(tx *krt.Tx) {
			in.Delete(tx, fmt.Sprint(random.IntN(4)), "early")
			in.Set(tx, item{fmt.Sprint(random.IntN(4)), []string{"", "a", "aa", "ab", "bc"}[random.IntN(5)]})
		})
	}
	expect(t, "synced before its source", groups.Synced().HasSynced(), "false")
	update(t, g, in.MarkSynced)
	expect(t, "synced with its source", groups.Synced().HasSynced(), "true")
}

func TestAFailureLastsAsLongAsItsCause(t *testing.T) {
	g := krt.NewGraph()
	targets, links := krt.NewInput(g, "targets", keyOf, same), krt.NewInput(g, "links", keyOf, same)
	resolved, failures := krt.NewFallibleCollection(links, "resolved", keyOf, same, func(ctx *krt.Context, link item) ([]item, error) {
		if target, ok := krt.FetchKey(ctx, targets, link.value); ok {
			return []item{{link.key, target.value}}, nil
		}
		return []item{{link.key, "stand-in"}}, errors.New("no " + link.value)
	})
	check := func(write func(*krt.Tx), want string) {
		t.Helper()
		update(t, g, write)
		expect(t, "values, failures and sync", fmt.Sprint(resolved.List(), failures.List(), resolved.Synced().HasSynced()), want)
	}
	check(func(tx *krt.Tx) { links.Set(tx, item{"l", "x"}); links.MarkSynced(tx) }, "[{l stand-in}] [{l no x}] false")
	check(func(tx *krt.Tx) { links.Set(tx, item{"l", "y"}); targets.MarkSynced(tx) }, "[{l stand-in}] [{l no y}] true")
	check(func(tx *krt.Tx) { targets.Set(tx, item{"y", "found"}) }, "[{l found}] [] true")
	check(func(tx *krt.Tx) { targets.Delete(tx, "y") }, "[{l stand-in}] [{l no y}] true")
	check(func(tx *krt.Tx) { links.Delete(tx, "l") }, "[] [] true")
}

func TestEventKindsPrintAsWords(t *testing.T) {
	expect(t, "the kinds", []krt.EventKind{krt.Added, krt.Updated, krt.Deleted}, "[added updated deleted]")
}
