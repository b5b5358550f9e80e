package gate_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func saved(t *testing.T, initial docs) (*rig, *state.Bucket) {
	t.Helper()
	r, bucket := newDisk(t).restarted(t, nil)
	r.apply(initial)
	return r, bucket
}

func restarted(t *testing.T, from *state.Bucket) *rig {
	t.Helper()
	r, _ := newDisk(t).restarted(t, from.All())
	return r
}

func TestSavedContentStandsIn(t *testing.T) {
	edge := scoped("edge", "cluster: [edge]", 3, conf.Cluster("a", "connect_timeout: 9s"), listener("l", 80))
	first, bucket := saved(t, docs{"a": cluster("a"), "edge": edge})
	for name, batch := range map[string]source.Batch{
		"for broken files":     docs{"a": broken, "edge": ""}.batch(),
		"for a missing source": {Err: errors.New("no such directory")},
		"for half of a move":   docs{"a": cluster("a"), "moved": broken}.batch(),
	} {
		t.Run(name, func(t *testing.T) {
			r := restarted(t, bucket)
			if r.Status().Ready {
				t.Fatal("ready before the source was read")
			}
			r.Submit(batch)
			if c := inCluster("edge"); !r.view(c).Snapshot().Equal(first.view(c).Snapshot()) || r.latest().Revision() != first.latest().Revision() || r.updates[0].Edited {
				t.Error("the restart changed what is served")
			}
		})
	}
}

func TestEditsMadeWhileTheServerWasDownAreChecked(t *testing.T) {
	_, bucket := saved(t, docs{"a": cluster("a"), "b": cluster("b"), "r": route("r", "a")})
	r := restarted(t, bucket)
	r.apply(docs{"c": cluster("c"), "r": route("r", "a")})
	r.wantHeld("a: still uses it", "b: waits for a")
	r.wantServed(anyone, discovery.Cluster, "a b c")
}

func TestHoldsOutlastARestart(t *testing.T) {
	first, bucket := saved(t, docs{"a": cluster("a"), "b": cluster("b"), "c": cluster("c")})
	first.apply(docs{"a": deleted, "moved": broken})
	before, _ := first.Verdict("moved")

	r := restarted(t, bucket)
	r.apply(docs{"c": cluster("c"), "moved": broken}) // b was deleted meanwhile, in a change of its own
	r.wantHeld("a: waits for moved", "moved: ")
	r.wantServed(anyone, discovery.Cluster, "a c")
	if after, _ := r.Verdict("moved"); !after.Since.Equal(before.Since) {
		t.Errorf("held since %v, and after a restart since %v", before.Since, after.Since)
	}
}

func TestContentIsOnDiskBeforeItIsPublished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // on whose clock no disk is slow
		disk, crashed := newDisk(t), ""
		r, _ := disk.restarted(t, nil, func(o *gate.Options) {
			o.Publish = func(gate.Update) {
				crashed = t.TempDir()
				if err := os.CopyFS(crashed, os.DirFS(disk.Status().Path)); err != nil {
					t.Error(err)
				}
			}
		})
		r.apply(docs{"a": cluster("a")})
		r.apply(docs{"s": conf.File(secret("s"))})

		dir, err := state.Open(crashed, state.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer dir.Close()
		r = restarted(t, dir.Bucket("1"))
		r.Submit(source.Batch{Err: errors.New("gone")})
		r.wantServed(anyone, discovery.Secret, "s")
	})
}

func TestAssignmentsAreSavedOnATimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, bucket := saved(t, docs{"many": conf.File(clusters("c", 200)...)})
		defer r.Close()
		before := bucket.All()
		for i := range 20 {
			r.apply(docs{"e": conf.File(conf.Assignment("c0", fmt.Sprint("10.0.0.1:", 80+i)))})
		}
		if len(bucket.All()) != len(before) {
			t.Fatal("an assignment was saved at once")
		}
		time.Sleep(time.Second)
		synctest.Wait()
		if &bucket.Get("dir/many")[0] != &before["dir/many"][0] {
			t.Error("a document that did not change was saved again")
		}
		next := restarted(t, bucket)
		next.Submit(source.Batch{Err: errors.New("gone")})
		if !next.view(anyone).Snapshot().Equal(r.view(anyone).Snapshot()) {
			t.Error("the last assignment was not saved")
		}
	})
}

func TestSavedContentThatMakesNoSenseIsNotServed(t *testing.T) {
	_, bucket := saved(t, docs{"a": cluster("a"), "b": cluster("b")})
	bucket.Put("dir/b", []byte("garbage"))
	r := newRig(t)
	if err := r.Restore(bucket); err == nil {
		t.Fatal("no error")
	}
	if r.apply(docs{"a": broken}); r.Status().Ready {
		t.Error("ready with neither a valid source nor saved content")
	}
	r.apply(docs{"a": cluster("a")})
	restarted(t, bucket) // the garbage is gone
}

func TestClustersOfABootstrapStayKnownAfterARestart(t *testing.T) {
	_, bucket := saved(t, docs{"envoy.yaml": `
stats_sinks: [{name: statsd, typed_config: {"@type": type.googleapis.com/envoy.config.metrics.v3.StatsdSink, tcp_cluster_name: stats}}]
static_resources: {clusters: [{name: stats}, {name: a}]}`})
	r := restarted(t, bucket)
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

func TestAnEditOfALargeDocumentSavesLittleOfIt(t *testing.T) {
	all := clusters("c", 1200)
	r, bucket := saved(t, docs{"many": conf.File(all...)})
	wantRestored := func() {
		t.Helper()
		next := restarted(t, bucket)
		if next.Submit(source.Batch{Err: errors.New("gone")}); !next.view(anyone).Snapshot().Equal(r.view(anyone).Snapshot()) {
			t.Fatal("a restart changes what is served")
		}
	}
	r, bucket = newDisk(t).restarted(t, bucket.All())
	before := bucket.All()
	r.apply(docs{"many": conf.File(append([]string{conf.Cluster("new")}, all...)...)})
	var whole, written int
	for key, value := range bucket.All() {
		if whole += len(value); !bytes.Equal(value, before[key]) {
			written += len(value)
		}
	}
	if written > whole/20 {
		t.Errorf("one more cluster rewrites %d of %d bytes", written, whole)
	}
	wantRestored()

	r.apply(docs{"many": conf.File(all[:900]...)})
	if wantRestored(); len(bucket.All()) != 2 {
		t.Errorf("%d records remain for one small document and the holds", len(bucket.All()))
	}
}

func TestBuiltResourcesAreNotKeptTwiceAfterARestart(t *testing.T) {
	batch := source.Batch{Complete: true, Changed: []source.Document{{Name: "built", Messages: []source.Message{{Resource: &clusterv3.Cluster{Name: "a"}}}}}}
	r, bucket := newDisk(t).restarted(t, nil)
	r.Submit(batch)

	r = restarted(t, bucket)
	key := discovery.Key{Type: discovery.Cluster, Name: "a"}
	restored := r.Accepted().View(revision.ViewKey{}).Snapshot().Get(key)
	r.Submit(batch)
	if served := r.view(revision.Client{}).Snapshot().Get(key); served == nil || served != restored {
		t.Errorf("%p is served, and %p was restored", served, restored)
	}
}
