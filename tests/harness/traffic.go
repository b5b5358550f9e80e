package harness

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

const (
	// trafficPace is the least time between a caller's requests: short enough
	// to hit a gap of a few milliseconds, long enough to leave CPU for others.
	trafficPace = 2 * time.Millisecond
	// trafficLimit ends traffic that a hung test would leave running.
	trafficLimit = 30 * time.Minute
	// keptFailures bounds the kinds of failure that a Report describes.
	keptFailures = 5
)

// A Caller makes one request, and returns the name of the backend that
// answered. It must not retry, or it hides the failures that tests look for.
type Caller func(context.Context) (backend string, err error)

// HTTP1 calls url on one keep-alive HTTP/1.1 connection, which it replaces only
// when the other side closes it. config is for https and may be nil.
func HTTP1(url string, config *tls.Config) Caller {
	return httpCaller(url, &http.Transport{TLSClientConfig: config})
}

// HTTP2 calls url on one HTTP/2 connection, which it replaces on GOAWAY.
func HTTP2(url string, config *tls.Config) Caller {
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return httpCaller(url, &http.Transport{TLSClientConfig: config.Clone(), Protocols: protocols})
}

// NewConnections calls url on a new TCP connection each time. It finds gaps in
// listeners, TCP proxies and certificates, which open connections never see.
func NewConnections(url string, config *tls.Config) Caller {
	return httpCaller(url, &http.Transport{TLSClientConfig: config, DisableKeepAlives: true})
}

func httpCaller(url string, transport *http.Transport) Caller {
	transport.IdleConnTimeout = Patience
	return func(ctx context.Context) (string, error) {
		// POST, because net/http silently repeats a GET whose connection broke.
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
		if err != nil {
			return "", err
		}
		return Do(transport, request)
	}
}

// A Report counts the requests of some [Traffic].
type Report struct {
	Requests, Failed int
	FailedBy         []int          // by caller
	Backends         map[string]int // answers, by backend
	Failures         map[string]int // the first few kinds, by message
}

func (r Report) String() string {
	return fmt.Sprintf("%d of %d requests failed, by caller %v %v", r.Failed, r.Requests, r.FailedBy, r.Failures)
}

// Traffic is a steady flow of requests.
type Traffic struct {
	t       testing.TB
	stop    context.CancelFunc
	callers sync.WaitGroup

	mu     sync.Mutex
	report Report
	calls  []int // finished requests, by caller
}

// StartTraffic runs each caller in a loop of its own, until [Traffic.Stop] or
// the end of the test. It returns once each has made a request.
func StartTraffic(t testing.TB, callers ...Caller) *Traffic {
	t.Helper()
	return startTraffic(t, trafficPace, callers)
}

// StartBusyTraffic is [StartTraffic] with no pause between requests.
func StartBusyTraffic(t testing.TB, callers ...Caller) *Traffic {
	t.Helper()
	return startTraffic(t, time.Nanosecond, callers)
}

func startTraffic(t testing.TB, pace time.Duration, callers []Caller) *Traffic {
	t.Helper()
	running, stop := context.WithTimeout(context.Background(), trafficLimit)
	tr := &Traffic{
		t: t, stop: stop, calls: make([]int, len(callers)),
		report: Report{FailedBy: make([]int, len(callers)), Backends: map[string]int{}, Failures: map[string]int{}},
	}
	t.Cleanup(func() { tr.Stop() })
	for i, call := range callers {
		tr.callers.Go(func() {
			for tick := time.Tick(pace); running.Err() == nil; <-tick {
				// Stopping must not cancel a request, which would count as failed.
				ctx, cancel := context.WithTimeout(context.Background(), Patience)
				backend, err := call(ctx)
				cancel()
				tr.record(i, backend, err)
			}
		})
	}
	tr.AwaitMore(1)
	return tr
}

func (tr *Traffic) record(caller int, backend string, err error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.calls[caller]++
	tr.report.Requests++
	if err == nil {
		tr.report.Backends[backend]++
		return
	}
	tr.report.Failed++
	tr.report.FailedBy[caller]++
	if failures := tr.report.Failures; len(failures) < keptFailures || failures[err.Error()] > 0 {
		failures[err.Error()]++
	}
}

// Report returns the counts so far.
func (tr *Traffic) Report() Report {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	report := tr.report
	report.FailedBy = slices.Clone(report.FailedBy)
	report.Backends, report.Failures = maps.Clone(report.Backends), maps.Clone(report.Failures)
	return report
}

// AwaitMore waits until every caller has finished n more requests.
func (tr *Traffic) AwaitMore(n int) {
	tr.t.Helper()
	for caller := range tr.calls {
		goal := tr.callsOf(caller) + n
		Until(tr.t, "more requests", func() bool { return tr.callsOf(caller) >= goal })
	}
}

func (tr *Traffic) callsOf(caller int) int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.calls[caller]
}

// AwaitBackend waits until the named backend answers another request.
func (tr *Traffic) AwaitBackend(name string) {
	tr.t.Helper()
	before := tr.Report().Backends[name]
	Eventually(tr.t, "an answer from "+name, func() error {
		if report := tr.Report(); report.Backends[name] == before {
			return fmt.Errorf("answers came from %v, and %v", report.Backends, report)
		}
		return nil
	})
}

// Stop ends the traffic, lets requests under way finish, and returns the counts.
func (tr *Traffic) Stop() Report {
	tr.stop()
	tr.callers.Wait()
	return tr.Report()
}

// RequireNoFailures stops the traffic, and fails the test if a request failed.
func (tr *Traffic) RequireNoFailures() {
	tr.t.Helper()
	if report := tr.Stop(); report.Failed > 0 {
		tr.t.Fatal(report)
	}
}
