package gate

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func saved(t *testing.T, initial docs) (*rig, *memoryJournal) {
	t.Helper()
	r, journal := restarted(t, &memoryJournal{})
	r.apply(initial)
	return r, journal
}

func TestSavedContentStandsIn(t *testing.T) {
	edge := scoped("edge", "cluster: [edge]", 3, conf.Cluster("a", "connect_timeout: 9s"), listener("l", 80))
	first, journal := saved(t, docs{"a": cluster("a"), "edge": edge})
	for name, batch := range map[string]Batch{
		"for broken files":     docs{"a": broken, "edge": ""}.batch(),
		"for a missing source": {Source: "dir", Err: errors.New("no such directory")},
		"for half of a move":   docs{"a": cluster("a"), "moved": broken}.batch(),
	} {
		t.Run(name, func(t *testing.T) {
			r, _ := restarted(t, journal)
			if r.Status().Ready {
				t.Fatal("ready before the source was read")
			}
			r.Apply(batch)
			if c := inCluster("edge"); !r.view(c).Snapshot().Equal(first.view(c).Snapshot()) || r.latest().Revision() != first.latest().Revision() || r.updates[0].Edited {
				t.Error("the restart changed what is served")
			}
		})
	}
}

func TestEditsMadeWhileTheServerWasDownAreChecked(t *testing.T) {
	_, journal := saved(t, docs{"a": cluster("a"), "b": cluster("b"), "r": route("r", "a")})
	r, _ := restarted(t, journal)
	r.apply(docs{"c": cluster("c"), "r": route("r", "a")})
	r.wantHeld("a: still uses it", "b: waits for a")
	r.wantServed(anyone, discovery.Cluster, "a b c")
}

func TestHoldsOutlastARestart(t *testing.T) {
	first, journal := saved(t, docs{"a": cluster("a"), "b": cluster("b"), "c": cluster("c")})
	first.apply(docs{"a": deleted, "moved": broken})
	before, _ := first.Document("moved")

	r, _ := restarted(t, journal)
	r.apply(docs{"c": cluster("c"), "moved": broken}) // b was deleted meanwhile, in a change of its own
	r.wantHeld("a: waits for moved", "moved: ")
	r.wantServed(anyone, discovery.Cluster, "a c")
	if after, _ := r.Document("moved"); !after.Since.Equal(before.Since) {
		t.Errorf("held since %v, and after a restart since %v", before.Since, after.Since)
	}
}

func TestContentIsSavedBeforeItIsPublished(t *testing.T) {
	journal := &memoryJournal{}
	var atPublish memoryJournal
	r := newRig(t, func(o *Options) { o.Publish = func(Update) { atPublish.records = slices.Clone(journal.records) } })
	if err := r.Restore(journal); err != nil {
		t.Fatal(err)
	}
	r.apply(docs{"a": cluster("a")})
	r.apply(docs{"s": conf.File(secret("s"))})
	r, _ = restarted(t, &atPublish)
	r.Apply(Batch{Source: "dir", Err: errors.New("gone")})
	r.wantServed(anyone, discovery.Secret, "s")
}

func TestAssignmentsAreSavedOnATimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, journal := saved(t, docs{"many": conf.File(clusters("c", 200)...)})
		defer r.Close()
		whole := journal.written
		for i := range 20 {
			r.apply(docs{"e": conf.File(conf.Assignment("c0", fmt.Sprint("10.0.0.1:", 80+i)))})
		}
		if journal.written != whole {
			t.Fatal("an assignment was saved at once")
		}
		r.Status() // takes the lock, which orders the read above before the timer's write
		time.Sleep(time.Second)
		synctest.Wait()
		if len(journal.records) != 2 || journal.written-whole > whole/10 {
			t.Fatalf("%d records, and %d bytes after a config of %d", len(journal.records), journal.written-whole, whole)
		}
		next, _ := restarted(t, journal)
		next.Apply(Batch{Source: "dir", Err: errors.New("gone")})
		if !next.view(anyone).Snapshot().Equal(r.view(anyone).Snapshot()) {
			t.Error("the last assignment was not saved")
		}
	})
}

func TestTheJournalStaysBounded(t *testing.T) {
	r, journal := saved(t, docs{"a": cluster("a")})
	for i := 0; journal.written < 3*journalSlack; i++ {
		r.apply(docs{"a": conf.File(conf.Cluster("a", fmt.Sprintf(`alt_stat_name: "%0100000d"`, i)))})
	}
	if size := len(slices.Concat(journal.records...)); size > 3*journalSlack/2 {
		t.Errorf("the journal has %d bytes", size)
	}
}

func TestAJournalThatMakesNoSenseIsNotServed(t *testing.T) {
	r := newRig(t)
	if err := r.Restore(&memoryJournal{records: [][]byte{[]byte("garbage")}}); err == nil {
		t.Fatal("no error")
	}
	if r.apply(docs{"a": broken}); r.Status().Ready {
		t.Error("ready with neither a valid source nor saved content")
	}
}

func TestClustersOfABootstrapStayKnownAfterARestart(t *testing.T) {
	_, journal := saved(t, docs{"envoy.yaml": `
stats_sinks: [{name: statsd, typed_config: {"@type": type.googleapis.com/envoy.config.metrics.v3.StatsdSink, tcp_cluster_name: stats}}]
static_resources: {clusters: [{name: stats}, {name: a}]}`})
	r, _ := restarted(t, journal)
	r.apply(docs{"envoy.yaml": broken, "r": route("r", "stats")})
	r.wantHeld("envoy.yaml: ")
	r.wantServed(anyone, discovery.Cluster, "a")
}

func TestANewNameThatDecidesATieIsEncoded(t *testing.T) {
	named := func(name, match, timeout string) string {
		return scoped(name, match, 0, conf.Cluster("c", "connect_timeout: "+timeout))
	}
	r := started(t, docs{"1": named("a", "id: [p1]", "1s"), "2": named("b", "cluster: [edge]", "2s")})
	before, view := r.latest(), r.view(proxy("p1", "edge"))
	r.apply(docs{"1": named("c", "id: [p1]", "1s")})
	r.apply(docs{"1": named("d", "id: [p1]", "1s")})
	decoded, err := revision.Decode(before, r.latest().Encode(before))
	if err != nil {
		t.Fatal(err)
	}
	want := r.view(proxy("p1", "edge")).Snapshot()
	if want.Equal(view.Snapshot()) || !decoded.View(view.Key()).Snapshot().Equal(want) || !view.Update(r.latest()).Snapshot().Equal(want) {
		t.Error("a view still has the old winner")
	}
}
