package gate_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func oneEach(n int, text func(name string) string) docs {
	d := docs{}
	for i := range n {
		name := fmt.Sprintf("c%02d", i)
		d[name] = text(name)
	}
	return d
}

func TestSmallRemovalsAddUp(t *testing.T) {
	deleteEach := func(r *rig, n int, pause time.Duration) {
		for i := range n {
			r.apply(docs{fmt.Sprintf("c%02d", i): deleted})
			time.Sleep(pause)
		}
	}
	t.Run("within a minute", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r, bucket := newDisk(t).restarted(t, nil, independent)
			r.apply(oneEach(20, cluster))
			deleteEach(r, 12, time.Second)
			const message = "within a minute remove"
			r.wantHeld("c10: "+message, "c11: "+message)

			time.Sleep(time.Hour)
			r.apply(docs{"new": cluster("new")})
			r.wantHeld("c10: "+message, "c11: "+message)

			r, _ = newDisk(t).restarted(t, bucket.All(), independent)
			left := oneEach(20, cluster)
			for name := range oneEach(12, cluster) {
				delete(left, name)
			}
			r.apply(left)
			r.wantHeld("c10: "+message, "c11: "+message)
			r.Approve()
			r.wantHeld()
		})
	})
	t.Run("but not over a longer time", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := started(t, oneEach(20, cluster))
			deleteEach(r, 19, 10*time.Second)
			r.wantServed(anyone, discovery.Cluster, "c19")
		})
	})
	t.Run("and renames do not", func(t *testing.T) {
		r := started(t, oneEach(20, cluster))
		for name := range oneEach(20, cluster) {
			r.apply(docs{name: cluster("renamed-" + name)})
		}
		r.wantHeld()
	})
}

func TestRemovalsCountAcrossViews(t *testing.T) {
	r := started(t, oneEach(12, func(name string) string { return scoped(name, "id: ["+name+"]", 0, listener("main", 80)) }))
	r.apply(oneEach(12, func(string) string { return deleted }))
	r.wantServed(proxy("c00", ""), discovery.Listener, "main")
	if approved := r.Approve(); len(approved) != 12 {
		t.Errorf("approved %v", approved)
	}
	r.wantServed(proxy("c00", ""), discovery.Listener, "")
}

func TestASourceCanDoubtARemoval(t *testing.T) {
	r := started(t, docs{"a": cluster("a"), "b": cluster("b")})
	r.Submit(source.Batch{Removed: []string{"a"}, Doubt: "its kind came back empty"})
	r.wantHeld("a: came back empty")
	r.apply(docs{"a": cluster("a")})
	r.apply(docs{"a": deleted})
	r.wantServed(anyone, discovery.Cluster, "b")
}

func TestEmptyingAClusterInUseNeedsApproval(t *testing.T) {
	endpoints := func(n int) string {
		var addrs []string
		for i := range n {
			addrs = append(addrs, fmt.Sprint("10.0.0.1:", 80+i))
		}
		return conf.File(conf.Assignment("a", addrs...))
	}
	const meant = "metadata: {filter_metadata: {xdspilot: {may_be_empty: true}}}"
	repointed := conf.File(conf.Typed("config.cluster.v3.Cluster", "name: a, type: EDS, eds_cluster_config: {service_name: aa, eds_config: {ads: {}}}"))
	for name, test := range map[string]struct {
		change, mend docs
		held         string
	}{
		"a slip in service_name": {docs{"a": repointed}, docs{"f": conf.File(conf.Assignment("aa", "10.0.0.2:80"))}, `a: assignment "aa", which has none`},
		"all go":                 {docs{"e": endpoints(0)}, docs{"e": endpoints(3)}, "e: 0 of its 20"},
		"nearly all go":          {docs{"e": endpoints(1)}, docs{"r": route("r", "b")}, "e: 1 of its 20"},
		"an override has none":   {docs{"o": scoped("o", "cluster: [edge]", 0, conf.Assignment("a"))}, docs{"o": deleted}, "o: 0 of its 20"},
		"until the cluster says": {docs{"e": endpoints(0)}, docs{"a": conf.File(conf.Cluster("a", meant))}, "e: may_be_empty"},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t, docs{"a": cluster("a"), "b": cluster("b"), "e": endpoints(20), "r": route("r", "a")})
			r.apply(test.change)
			r.wantHeld(test.held)
			r.apply(test.mend)
			r.wantHeld()
		})
	}
}
