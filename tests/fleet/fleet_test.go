package fleet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

const (
	replicaCount = 3
	envoyCount   = 4 // the odd ones speak Delta

	soundScript = "function envoy_on_request(handle) end"
	// brokenScript passes validation, and Envoy refuses it.
	brokenScript = "function envoy_on_request(handle"
)

// inWaves are the flags for a first wave of one proxy, which lasts until it is promoted.
func inWaves() []string { return []string{"--rollout", "1,100%", "--rollout-pause", "1h"} }

// A fleet is replicas that each read their own copy of the config, and Envoys that share a port.
type fleet struct {
	t        *testing.T
	addr     string
	dirs     []string
	replicas []*harness.Pilot
	envoys   []*harness.Envoy
	traffic  *harness.Traffic
}

// newFleet starts nothing yet, so that the first config can be written.
func newFleet(t *testing.T, flags ...string) *fleet {
	f := &fleet{t: t, addr: harness.Addr(t)}
	for range replicaCount {
		dir := t.TempDir()
		f.dirs = append(f.dirs, dir)
		f.replicas = append(f.replicas, harness.NewPilot(t, slices.Concat(flags, []string{"--config", dir, "--drain-time", "0", "--removal-grace", "100ms"})...))
	}
	return f
}

// startFleet returns a fleet that serves the release v1, and the name of that revision.
func startFleet(t *testing.T, flags ...[]string) (*fleet, string) {
	f := newFleet(t, slices.Concat(flags...)...)
	f.release("v1", soundScript)
	return f, f.start()
}

// start runs the replicas, the Envoys and the traffic, and returns the first revision.
func (f *fleet) start() string {
	for _, p := range f.replicas {
		p.Start()
	}
	for _, p := range f.replicas {
		p.AwaitReady()
	}
	for range envoyCount {
		f.addEnvoy()
	}
	// The kernel spreads new connections over the Envoys.
	url := "http://" + f.addr
	f.traffic = harness.StartTraffic(f.t, paced(harness.NewConnections(url, nil)), paced(harness.HTTP2(url, nil)))
	return f.wait()
}

// paced leaves CPU for the other fleets that run at the same time.
func paced(call harness.Caller) harness.Caller {
	pace := time.Tick(20 * time.Millisecond)
	return func(ctx context.Context) (string, error) {
		<-pace
		return call(ctx)
	}
}

func (f *fleet) addEnvoy() {
	i := len(f.envoys)
	bootstrap := harness.Bootstrap{Server: f.balancer(i), ID: fmt.Sprint("envoy-", i), Delta: i%2 == 1}
	f.envoys = append(f.envoys, harness.StartEnvoy(f.t, bootstrap.YAML()))
}

// balancer returns an address that leads each connection to the next replica, ready or not.
func (f *fleet) balancer(next int) string {
	listener, err := net.Listen("tcp", harness.Loopback(0))
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = listener.Close() })
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for ; ; next++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", f.replicas[next%replicaCount].XDSAddr)
			if err != nil {
				_ = client.Close()
				continue
			}
			go relay(server, client)
			go relay(client, server)
		}
	}()
	return listener.Addr().String()
}

// write saves a file for every replica.
func (f *fleet) write(name string, resources ...string) {
	for _, dir := range f.dirs {
		harness.WriteFile(f.t, filepath.Join(dir, name), conf.File(resources...))
	}
}

// front returns the listener, and its route to a cluster.
func (f *fleet) front(cluster, script string) []string {
	lua := conf.Typed("extensions.filters.http.lua.v3.Lua", fmt.Sprintf("default_source_code: {inline_string: %q}", script))
	return []string{conf.Route("web", conf.To(cluster)), conf.Listener("front", f.addr, conf.HTTP(conf.RDS("web"), "{name: lua, typed_config: "+lua+"}"))}
}

// release writes a config whose one cluster, and its backend, have the given name.
func (f *fleet) release(name, script string) { f.releaseTo(name, name, script) }

func (f *fleet) releaseTo(cluster, backend, script string) {
	f.write("envoy.yaml", append(f.front(cluster, script), conf.Cluster(cluster), conf.Assignment(cluster, harness.StartBackend(f.t, backend).Addr))...)
}

// run gives a command to every replica, as an operator does who lists them all.
func (f *fleet) run(args ...string) harness.Result {
	for _, p := range f.replicas[1:] {
		args = append(args, "--server", p.HTTPAddr)
	}
	return f.replicas[0].Run(args...)
}

// wait runs "pilot wait", and returns the revision on which it passes.
func (f *fleet) wait() string {
	f.t.Helper()
	return decode[struct{ Revision string }](f.t, f.run("wait", "--min-proxies", fmt.Sprint(len(f.envoys)), "-o", "json").OK(f.t)).Revision
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// status is what one replica says of the fleet.
type status struct {
	Rollout struct {
		Phase, Latest, Serving, Read, Message string
		Wave, Reached, Acknowledged, Unshared int
		NextWave                              time.Time
	}
	Fleet struct {
		ID, Self string
		Store    struct{ Error string }
		Replicas []struct {
			Name         string
			Leader, Gone bool
		}
	}
}

func (f *fleet) status(p *harness.Pilot) status {
	f.t.Helper()
	return decode[status](f.t, p.Get("/api/v1/status"))
}

func (s status) leader() string {
	for _, member := range s.Fleet.Replicas {
		if member.Leader && !member.Gone {
			return member.Name
		}
	}
	return ""
}

// await waits until each of the replicas, or else each of the fleet's, has a status that passes.
func (f *fleet) await(what string, passes func(status) bool, replicas ...*harness.Pilot) {
	f.t.Helper()
	if replicas == nil {
		replicas = f.replicas
	}
	for _, p := range replicas {
		p.Await(what, func() error {
			if s := f.status(p); !passes(s) {
				return fmt.Errorf("the replica at %s has %+v", p.HTTPAddr, s)
			}
			return nil
		})
	}
}

func (f *fleet) awaitPhase(phase, serving string, replicas ...*harness.Pilot) {
	f.t.Helper()
	f.await(phase+" on "+serving, func(s status) bool { return s.Rollout.Phase == phase && s.Rollout.Serving == serving }, replicas...)
}

// awaitWave waits until so many proxies have acknowledged the candidate in the given wave.
func (f *fleet) awaitWave(wave, proxies int, replicas ...*harness.Pilot) {
	f.t.Helper()
	f.await(fmt.Sprintf("wave %d to have %d proxies", wave, proxies), func(s status) bool {
		r := s.Rollout
		return r.Phase == "progressing" && r.Wave == wave && r.Reached == proxies && r.Acknowledged == proxies
	}, replicas...)
}

// promoteToAll takes a rollout from its first wave to its end, and returns its revision.
func (f *fleet) promoteToAll() string {
	f.t.Helper()
	f.replicas[1].Run("rollout", "promote").OK(f.t)
	f.awaitWave(2, len(f.envoys))
	f.replicas[2].Run("rollout", "promote").OK(f.t)
	return f.wait()
}

// replace stops a replica, and starts one with an empty state directory in its place.
func (f *fleet) replace(p *harness.Pilot) {
	f.t.Helper()
	p.Stop()
	p.StateHome = f.t.TempDir()
	p.Restart()
	f.awaitConnected()
}

// replaceAll replaces the replicas one at a time, and then all at once and without warning.
// It calls check after each step.
func (f *fleet) replaceAll(check func()) {
	f.t.Helper()
	for _, p := range f.replicas {
		f.replace(p)
		check()
	}
	for _, p := range f.replicas {
		p.Kill()
	}
	for _, p := range f.replicas {
		p.StateHome = f.t.TempDir()
		p.Start()
	}
	for _, p := range f.replicas {
		p.AwaitReady()
	}
	f.awaitConnected()
	check()
}

// awaitConnected waits until every Envoy has a stream with nothing pending.
func (f *fleet) awaitConnected() {
	f.t.Helper()
	harness.Eventually(f.t, "every Envoy to be connected", func() error {
		settled := 0
		for _, p := range f.replicas {
			counts := decode[struct{ Proxies struct{ Total, Pending int } }](f.t, p.Get("/api/v1/status")).Proxies
			settled += counts.Total - counts.Pending
		}
		if settled != len(f.envoys) {
			return fmt.Errorf("%d are", settled)
		}
		return nil
	})
	f.traffic.AwaitMore(10)
}

// awaitOnly waits until the given cluster is the only one that each Envoy has from the fleet.
func (f *fleet) awaitOnly(cluster string) {
	f.t.Helper()
	for _, envoy := range f.envoys {
		envoy.AwaitStat("cluster."+cluster+".membership_total", 1)
		envoy.AwaitStat("cluster_manager.active_clusters", 2) // with the bootstrap's
	}
}

// watchExposure returns a check that exactly so many Envoys have been sent another release since.
// It asks the Envoys, whose counters remember even a cluster that they had for a moment.
func (f *fleet) watchExposure() (expect func(envoys int)) {
	added := func() (counts []int) {
		for _, envoy := range f.envoys {
			counts = append(counts, envoy.Stat("cluster_manager.cluster_added"))
		}
		return counts
	}
	before := added()
	return func(want int) {
		f.t.Helper()
		now, exposed := added(), 0
		for i := range before {
			exposed += min(now[i]-before[i], 1)
		}
		if exposed != want {
			f.t.Fatalf("%d Envoys were sent another release, want %d: their counts of added clusters went from %v to %v", exposed, want, before, now)
		}
	}
}

// expectOneLog waits until all replicas have the same log, and checks how often a kind of entry is in it.
func (f *fleet) expectOneLog(kind string, count int) {
	f.t.Helper()
	var log string
	harness.Eventually(f.t, "one log", func() error {
		log = f.replicas[0].Get("/api/v1/log")
		for _, p := range f.replicas[1:] {
			if other := p.Get("/api/v1/log"); other != log {
				return fmt.Errorf("one has %s and another %s", log, other)
			}
		}
		return nil
	})
	var kinds []string
	for _, entry := range decode[struct{ Entries []struct{ Kind string } }](f.t, log).Entries {
		kinds = append(kinds, "<"+entry.Kind+">")
	}
	if got := strings.Count(strings.Join(kinds, ""), "<"+kind+">"); got != count {
		f.t.Errorf("the log has %d entries of the kind %s, want %d: %s", got, kind, count, log)
	}
}
