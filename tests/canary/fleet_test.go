package canary_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// A control is some replicas that read one file.
type control struct {
	t        testing.TB
	file     string
	replicas []*harness.Pilot
}

// startControl starts one replica, or several that share an etcd.
func startControl(t testing.TB, replicas int, config string, flags ...string) *control {
	c := &control{t: t, file: filepath.Join(t.TempDir(), "site.yaml")}
	harness.WriteFile(t, c.file, config)
	flags = append([]string{"--config", c.file, "--drain-time", "0", "--rollout-pause", "1s", "--rollout-grace", "20s"}, flags...)
	if replicas > 1 {
		flags = append(flags, "--store", "etcd://"+controlplane.StartEtcd(t, nil).Addr+"/canary")
	}
	for range replicas {
		c.replicas = append(c.replicas, harness.StartPilot(t, flags...))
	}
	return c
}

// bootstrap names the replicas in an order that differs from one proxy to the next.
func (c *control) bootstrap(i int, flags ...string) string {
	args := append([]string{"bootstrap", "--node-id", fmt.Sprint("edge-", i+1)}, flags...)
	for j := range c.replicas {
		args = append(args, "--xds-addr", c.replicas[(i+j)%len(c.replicas)].XDSAddr)
	}
	return harness.RunPilot(c.t, args...).OK(c.t)
}

type rolloutState struct {
	Phase, Latest, Serving, Message string
	Wave                            int
	Canaries                        []string
	Verdicts                        []struct{ Gate, Answer, Reason string }
}

func (c *control) state() (state rolloutState) {
	if err := json.Unmarshal([]byte(c.replicas[0].Get("/api/v1/rollout")), &state); err != nil {
		c.t.Fatal(err)
	}
	return state
}

// await polls gently, since the tests measure the machine that it runs on.
func (c *control) await(what string, done func(rolloutState) bool) rolloutState {
	c.t.Helper()
	for deadline := time.Now().Add(3 * harness.Patience); ; time.Sleep(100 * time.Millisecond) {
		state := c.state()
		if done(state) {
			return state
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("waited in vain for %s: %+v", what, state)
		}
	}
}

// edit saves a config, and waits until its revision is the latest.
func (c *control) edit(config string) {
	c.t.Helper()
	before := c.state().Latest
	harness.WriteFile(c.t, c.file, config)
	c.await("the edit to be accepted", func(s rolloutState) bool { return s.Latest != before })
}

func (c *control) awaitEnd() rolloutState {
	c.t.Helper()
	return c.await("the rollout to end", func(s rolloutState) bool { return s.Phase == "halted" || s.Phase == "complete" })
}

// A load is a steady flow of requests that does not slow down when they fail or are slow.
type load struct {
	mu          sync.Mutex
	bad         int
	streak      int // good requests since the last bad one
	lastFailure time.Time
	lastError   error
}

func (l *load) run(t testing.TB, perSecond int, call func(ctx context.Context, n int) error) {
	ctx, stop := context.WithTimeout(context.Background(), time.Hour)
	var calls sync.WaitGroup
	inFlight := make(chan struct{}, 200)
	calls.Go(func() {
		for n, tick := 0, time.Tick(time.Second/time.Duration(perSecond)); ctx.Err() == nil; n++ {
			<-tick
			inFlight <- struct{}{}
			calls.Go(func() {
				defer func() { <-inFlight }()
				ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
				defer cancel()
				l.record(call(ctx, n))
			})
		}
	})
	t.Cleanup(func() {
		stop()
		calls.Wait()
	})
}

func (l *load) record(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.streak++
	} else {
		l.bad, l.streak, l.lastFailure, l.lastError = l.bad+1, 0, time.Now(), err
	}
}

// loads has the load on each proxy.
type loads []*load

// settle waits until every proxy has served n requests in a row, and returns what had failed since
// the last call.
func (ls loads) settle(t testing.TB, n int) (failed []int, last time.Time) {
	t.Helper()
	for _, l := range ls {
		l.mu.Lock()
		l.streak = 0
		l.mu.Unlock()
	}
	for i, l := range ls {
		harness.Eventually(t, "requests to succeed", func() error {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.streak < n {
				return fmt.Errorf("%d have failed and then %d succeeded; the last error was %w", l.bad, l.streak, l.lastError)
			}
			if l.bad > 0 {
				t.Logf("edge-%d failed %d requests, the last at %s: %v", i+1, l.bad, l.lastFailure.Format(time.StampMilli), l.lastError)
			}
			if failed, l.bad = append(failed, l.bad), 0; l.lastFailure.After(last) {
				last = l.lastFailure
			}
			return nil
		})
	}
	return failed, last
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}

// A proxy is an Envoy in a directory of its own, where its listeners' sockets are.
type proxy struct {
	*harness.Process
	dir string
}

func startProxy(t testing.TB, bootstrap string) *proxy {
	dir, err := os.MkdirTemp("", "canary") // the path of a socket must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	harness.WriteFile(t, filepath.Join(dir, "bootstrap.yaml"), bootstrap)
	p := &proxy{dir: dir}
	p.start(t)
	return p
}

func (p *proxy) start(t testing.TB) {
	// By default, open connections keep a changed listener's old config for up to ten minutes.
	cmd := exec.Command(tools.Find(t, "envoy"), "--config-path", "bootstrap.yaml", "--reject-unknown-dynamic-fields",
		"--drain-time-s", "1", "--drain-strategy", "immediate", "--concurrency", "1", "--disable-hot-restart", "--log-level", "error")
	cmd.Dir = p.dir
	p.Process = harness.Start(t, cmd)
}

func (p *proxy) transport(listener string, config *tls.Config) *http.Transport {
	return &http.Transport{
		TLSClientConfig: config, MaxIdleConnsPerHost: 200,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(p.dir, listener+".sock"))
		},
	}
}

// A fleet is Envoys that serve a site under load.
type fleet struct {
	*control
	site    site
	backend *backend
	proxies []*proxy
	loads   loads
}

// startFleet starts one Envoy for each rate of requests. Each also gets a tenth as many connections
// to its TCP proxy.
func startFleet(t testing.TB, replicas int, rates []int, flags ...string) *fleet {
	ca, b := harness.NewCA(t), startBackend(t)
	f := &fleet{site: newSite(t, 50, b, ca), backend: b}
	f.control = startControl(t, replicas, f.site.String(), flags...)
	for i, rate := range rates {
		f.attach(startProxy(t, f.bootstrap(i, "--report-traffic")), ca, rate)
	}
	f.loads.settle(t, slices.Min(rates))
	return f
}

func (f *fleet) attach(p *proxy, ca *harness.CA, rate int) {
	web, db := p.transport("web", ca.ClientConfig()), p.transport("db", f.backend.ca.ClientConfig())
	db.DisableKeepAlives = true
	l := new(load)
	l.run(f.t, rate, func(ctx context.Context, n int) error {
		return get(ctx, web, "https://site.test/"+serviceName(n%f.site.services))
	})
	l.run(f.t, max(1, rate/10), func(ctx context.Context, _ int) error { return get(ctx, db, "https://127.0.0.1/") })
	f.proxies, f.loads = append(f.proxies, p), append(f.loads, l)
}

// get counts a request as failed if the backend was made to answer it slowly.
func get(ctx context.Context, transport http.RoundTripper, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	if latency := response.Header.Get("X-Latency"); response.StatusCode != http.StatusOK || latency != backendLatency.String() {
		return fmt.Errorf("status %d after %s", response.StatusCode, latency)
	}
	return nil
}

// expectHalt checks that an edit halted in its first wave, for one of some reasons, and that only
// the canary suffered.
func expectHalt(t testing.TB, name string, state rolloutState, failed []int, reasons ...string) {
	t.Helper()
	if state.Phase != "halted" || state.Wave != 1 || !strings.Contains(state.Message, "site.yaml:") ||
		!slices.ContainsFunc(reasons, func(reason string) bool { return strings.Contains(state.Message, reason) }) {
		t.Errorf("%s: want a halt in wave 1 for %q, with a line; got %+v", name, reasons, state)
	}
	if worst := slices.Max(failed); worst == 0 || sum(failed) != worst {
		t.Errorf("%s: want failures on one proxy alone, got %v", name, failed)
	}
}
