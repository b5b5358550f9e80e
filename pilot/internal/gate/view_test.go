package gate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestPrecedence(t *testing.T) {
	c := func(timeout int) string { return conf.Cluster("c", fmt.Sprintf("connect_timeout: %ds", timeout)) }
	r := started(t, docs{"base": conf.File(c(1)), "low": scoped("low", "cluster: [edge]", -1, c(2))})
	edge := proxy("p1", "edge")
	view := r.view(edge)
	for _, step := range []struct {
		why    string
		change docs
		winner string
	}{
		{"a lower priority loses", nil, "base"},
		{"a match beats none", docs{"m": scoped("m", "cluster: [edge]", 0, c(3))}, "m"},
		{"the first name wins", docs{"z": scoped("a", "id: [p1]", 0, c(4))}, "z"},
		{"so a new name alone can decide", docs{"z": scoped("z", "id: [p1]", 0, c(4))}, "m"},
		{"a higher priority beats a match", docs{"top": scoped("top", "", 1, c(5))}, "top"},
	} {
		r.apply(step.change)
		r.wantHeld()
		if got := r.fileOf(edge, discovery.Cluster, "c"); got != step.winner {
			t.Fatalf("%s: the winner is %s, want %s", step.why, got, step.winner)
		}
		if view.Key() != r.latest().Key(edge) {
			view = r.view(edge)
		}
		if view = view.Update(r.latest()); !view.Snapshot().Equal(r.view(edge).Snapshot()) {
			t.Fatalf("%s: an updated view differs from a new one", step.why)
		}
	}
	var files []string
	for _, definition := range view.Definitions(discovery.Key{Type: discovery.Cluster, Name: "c"}) {
		files = append(files, config.OriginOf(definition).File)
	}
	if got := strings.Join(files, " "); got != "top m z base low" {
		t.Errorf("definitions are in %s", got)
	}
}

func TestProxiesWithTheSameSelectorsShareAKey(t *testing.T) {
	r := started(t, docs{"base": cluster("a"), "edge": scoped("edge", "cluster: [edge]", 0, conf.Cluster("e"))})
	before := r.latest()
	if before.Key(proxy("1", "edge")) != before.Key(proxy("2", "edge")) || before.Key(anyone) == before.Key(inCluster("edge")) {
		t.Error("keys do not follow selectors")
	}
	r.apply(docs{"edge": scoped("edge", "cluster: [edge]", 0, conf.Cluster("e2"))})
	if !r.latest().Since(before).SameSelectors() || !before.View(before.Key(anyone)).Snapshot().Equal(r.view(anyone).Snapshot()) {
		t.Error("an edit under one selector concerns other proxies")
	}
	r.apply(docs{"edge": scoped("edge", "cluster: [mesh]", 0, conf.Cluster("e2"))})
	if r.latest().Since(before).SameSelectors() {
		t.Error("a new match leaves the selectors the same")
	}
	r.wantServed(inCluster("edge"), discovery.Cluster, "a")
	r.wantServed(inCluster("mesh"), discovery.Cluster, "a e2")
}

func TestCombinationsAreCheckedOnceAProxyHasThem(t *testing.T) {
	one := func(port int) docs { return docs{"one": scoped("one", "id: [p1]", 0, listener("one", port))} }
	r := started(t, docs{"edge": scoped("edge", "cluster: [edge]", 0, listener("edge", 80))})
	r.apply(one(80))
	r.wantHeld()
	view := r.view(proxy("p1", "edge"))
	if got := fmt.Sprint(view.Problems()); !strings.Contains(got, "same address") || r.view(proxy("p2", "edge")).Problems() != nil {
		t.Fatalf("the problems of the combination: %s", got)
	}
	r.proxies = []revision.Client{proxy("p1", "edge")}
	r.apply(one(81))
	if problems := view.Update(r.latest()).Problems(); problems != nil {
		t.Fatalf("after the clash was mended: %v", problems)
	}
	r.apply(one(80))
	r.wantHeld("one: for the connected proxies of view cluster=edge + id=p1")
}

func TestAnOldRevisionWithTodaysLiveLayer(t *testing.T) {
	both := func(name, addr string) string { return conf.File(conf.Cluster(name), conf.Assignment(name, addr)) }
	r := started(t, docs{"a": both("a", "10.0.0.1:80"), "b": both("b", "10.0.0.2:80"), "unused": conf.File(conf.Assignment("unused"))})
	old := r.latest()
	revision := old.Revision()
	follow := func(change docs) discovery.Snapshot {
		r.apply(change)
		old = old.WithLive(r.latest())
		return old.View(old.Key(anyone)).Snapshot()
	}
	b := discovery.Key{Type: discovery.Endpoint, Name: "b"}

	served := follow(docs{"b": both("b", "10.0.0.3:80"), "c": both("c", "10.0.0.4:80")})
	last := r.view(anyone).Snapshot().Get(b)
	if namesIn(served, discovery.Cluster) != "a b" || !served.Get(b).Equal(last) || old.Revision() != revision {
		t.Fatalf("clusters %s, revision %s; want the old ones with new endpoints", namesIn(served, discovery.Cluster), old.Revision())
	}
	served = follow(docs{"b": deleted, "unused": deleted})
	if namesIn(served, discovery.Endpoint) != "a b c" || !served.Get(b).Equal(last) {
		t.Errorf("assignments %s; want b to stay as it last was, and unused to go", namesIn(served, discovery.Endpoint))
	}
}

func TestAnInvalidMatchIsForgottenOnceItIsMended(t *testing.T) {
	r := started(t, docs{"a": cluster("a")})
	r.apply(docs{"b": scoped("b", "cluster: [mended], metadata: {track: []}", 0, conf.Cluster("b"))})
	r.wantHeld("b: track")
	r.apply(docs{"b": scoped("b", "cluster: [mended]", 0, conf.Cluster("b"))})
	r.wantServed(inCluster("mended"), discovery.Cluster, "a b")
}
