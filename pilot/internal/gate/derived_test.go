package gate_test

import (
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestUnguardedSourceRemovesWithoutApproval(t *testing.T) {
	r := started(t, docs{"a": conf.File(clusters("c", 30)...), "b": cluster("last")}, func(o *gate.Options) { dir(o).Unguarded = true })
	r.apply(docs{"a": deleted})
	r.wantHeld()
	r.wantServed(anyone, discovery.Cluster, "last")
}

func TestLiveOverrideReachesOlderRevisions(t *testing.T) {
	r := started(t, docs{"a": cluster("web"), "b": route("main", "web")}, withServices)
	older := r.latest()
	r.apply(docs{"c": cluster("other")})
	empty := generatedFrom(t, conf.Cluster("web", "connect_timeout: 9s"))
	empty[0].Override = true

	served := func() *discovery.Resource {
		older = older.WithLive(r.latest())
		return older.View(older.Key(anyone)).Snapshot().Get(empty[0].Resource.Key())
	}
	written := served()
	if r.generate(empty, nil); !served().Equal(empty[0].Resource) {
		t.Error("the older revision still serves the written cluster")
	}
	if r.generate(nil, []source.Live{empty[0]}); !served().Equal(written) {
		t.Error("the written cluster did not come back")
	}
}
