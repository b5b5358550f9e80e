package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// Each fixture is a config, the state directory that the first release left beside it, and what
// that release served and showed when it was started on the two.
func TestTheFirstReleasesStateOpensWhole(t *testing.T) {
	t.Parallel()
	for _, fixture := range []releasedFixture{
		{name: "held", last: func(t *testing.T, p *harness.Pilot, _ func(string)) {
			harness.WriteFile(t, filepath.Join(p.Dir, "config", "all.yaml"), brokenYAML)
			p.AwaitLog("held", "all.yaml")
		}},
		{name: "rolled-back", last: func(t *testing.T, p *harness.Pilot, _ func(string)) { p.Run("rollback").OK(t) }},
		{name: "aborted", flags: []string{"--rollout", "1", "--rollout-grace", "1ms"}, last: func(t *testing.T, p *harness.Pilot, save func(string)) {
			harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "silent"}).Fetch(discovery.Cluster.URL())
			save("fourth")
			p.AwaitLog("wave begun")
			p.Run("rollout", "abort").OK(t)
		}},
	} {
		t.Run(fixture.name, func(t *testing.T) {
			t.Parallel()
			if harness.WritingFixtures() {
				fixture.write(t)
			}
			p := fixture.start(t, harness.PilotBinary(t))
			if got, want := describeServer(t, p), harness.ReadFile(t, fixture.path("want.txt")); got != want {
				t.Errorf("got:\n%s\nwant:\n%s", got, want)
			}
			if strings.Contains(p.Logs(), "corrupt") {
				t.Error("a file of the fixture was set aside")
			}
		})
	}
}

type releasedFixture struct {
	name  string
	flags []string
	// last is what happens to the released server after three revisions.
	last func(t *testing.T, p *harness.Pilot, save func(cluster string))
}

func (f releasedFixture) path(name string) string {
	return filepath.Join("testdata", "released", f.name, name)
}

// newServer uses relative paths, so that the state names no directory of this machine.
func (f releasedFixture) newServer(t *testing.T, binary string) *harness.Pilot {
	p := harness.NewPilot(t, slices.Concat([]string{"--config", "config", "--state-dir", "state", "--drain-time", "0"}, f.flags)...)
	p.Binary, p.Dir = binary, t.TempDir()
	return p
}

func (f releasedFixture) start(t *testing.T, binary string) *harness.Pilot {
	p := f.newServer(t, binary)
	if err := os.CopyFS(p.Dir, os.DirFS(f.path(""))); err != nil {
		t.Fatal(err)
	}
	p.Start()
	p.AwaitReady()
	return p
}

func (f releasedFixture) write(t *testing.T) {
	p := f.newServer(t, harness.ReleasedBinary(t))
	write := func(name, text string) { harness.WriteFile(t, filepath.Join(p.Dir, "config", name), text) }
	save := func(cluster string) {
		write("all.yaml", conf.File(conf.Listener("main", "127.0.0.1:10000", conf.HTTP(conf.RDS("main"))),
			conf.Route("main", conf.To(cluster)), conf.Cluster(cluster), conf.Assignment(cluster, "127.0.0.1:1"),
			conf.Typed("extensions.transport_sockets.tls.v3.Secret", "name: main", "generic_secret: {secret: {inline_string: example}}")))
	}
	// The release accepted this listener's empty filter config, which later checks refuse.
	write("edge.yaml", envoyConfig("edge", "cluster: edge", conf.Cluster("edge"), conf.Assignment("edge", "127.0.0.1:2"),
		conf.Listener("edge", "127.0.0.1:10001", conf.HTTP(conf.RDS("main"), "{name: envoy.filters.http.cors, typed_config: {}}"))))
	save("first")
	p.Start()
	p.AwaitReady()
	for _, cluster := range []string{"second", "third"} {
		save(cluster)
		p.Run("wait", "--for", filepath.Join(p.Dir, "config")).OK(t)
	}
	f.last(t, p, save)
	p.Stop()

	if err := os.RemoveAll(f.path("")); err != nil {
		t.Fatal(err)
	}
	_ = os.Remove(filepath.Join(p.Dir, "state", "lock")) // it holds only a process id
	if err := os.CopyFS(f.path(""), os.DirFS(p.Dir)); err != nil {
		t.Fatal(err)
	}
	harness.WriteFile(t, f.path("want.txt"), describeServer(t, f.start(t, harness.ReleasedBinary(t))))
}

// describeServer lists what a server keeps across a restart: its phase, its history with how each
// revision differs, and what it serves.
func describeServer(t *testing.T, p *harness.Pilot) string {
	var (
		out     strings.Builder
		rollout struct{ Phase, Latest, Serving string }
		history struct {
			Revisions []struct{ Name, At, Cause string }
		}
	)
	get := func(path string, into any) {
		if err := json.Unmarshal([]byte(p.Get(path)), into); err != nil {
			t.Fatal(err)
		}
	}
	get("/api/v1/rollout", &rollout)
	fmt.Fprintf(&out, "%+v\n", rollout)
	get("/api/v1/history", &history)
	for _, revision := range history.Revisions {
		var diff struct {
			Changes []struct{ Op, Type, Name string }
		}
		get("/api/v1/diff?from="+revision.Name+"&to="+rollout.Latest, &diff)
		fmt.Fprintf(&out, "%+v\n  to the latest: %v\n", revision, diff.Changes)
	}
	for _, cluster := range []string{"edge", "other"} {
		client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "reader", Cluster: cluster})
		for _, typ := range []discovery.Type{discovery.Cluster, discovery.Endpoint, discovery.Secret, discovery.Listener, discovery.Route} {
			var names []string
			if typ != discovery.Cluster && typ != discovery.Listener {
				names = []string{"main", "edge", "second", "third"}
			}
			response := client.Fetch(typ.URL(), names...)
			fmt.Fprintln(&out, cluster, "gets", typ, response.GetVersionInfo(), namesSent(t, response))
		}
	}
	return out.String()
}
