package traffic

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
)

// A scope is a part of a proxy that has counts of its own. Its text is a kind, then a space and the
// name that the proxy's statistics use.
type scope string

// The kinds of scope. What LRS reports is kept apart, since an Envoy can report in both ways.
const (
	wholeProxy  scope = "proxy"
	wholeClient scope = "client"

	listenerKind    = "listener"
	prefixKind      = "stat_prefix" // a connection manager or a TCP proxy
	clusterKind     = "cluster"
	loadClusterKind = "lrs_cluster"
)

func newScope(kind, name string) scope { return scope(kind + " " + name) }

func (s scope) split() (kind, name string) {
	kind, name, _ = strings.Cut(string(s), " ")
	return kind, name
}

func (s scope) isWhole() bool { return s == wholeProxy || s == wholeClient }

func (s scope) isCluster() bool {
	kind, _ := s.split()
	return kind == clusterKind || kind == loadClusterKind
}

// breadth orders scopes from clusters, which are the narrowest, to the whole.
func (s scope) breadth() int {
	kind, _ := s.split()
	return slices.Index([]string{listenerKind, prefixKind, string(wholeProxy), string(wholeClient)}, kind)
}

// whole returns the scope that stands for all of the proxies that report s.
func (s scope) whole() scope {
	if kind, _ := s.split(); kind == loadClusterKind || s == wholeClient {
		return wholeClient
	}
	return wholeProxy
}

// A counter is an index into counts. Replicas exchange counts by index, so add new ones at the end.
type counter int

const (
	requests counter = iota // completed
	// timed counts the requests whose latency is known, and logLatency sums its logarithm.
	timed
	logLatency
	// expected is the activity that a proxy's past predicts, and arrived is what it then had.
	expected
	arrived
	connections
	clientErrors
	serverErrors
	failedCalls
	failedConnections
	failedHandshakes
	unrouted
	denied

	numCounters
)

type counts [numCounters]float64

func (c *counts) add(other counts) {
	for i, n := range other {
		c[i] += n
	}
}

func (c counts) scaled(factor float64) counts {
	for i := range c {
		c[i] *= factor
	}
	return c
}

// activity is the number of requests or, for TCP, of connections.
func (c counts) activity() float64 { return max(c[requests], c[connections]) }

// MarshalJSON rounds to tenths and leaves out the zeros at the end, which decoding restores.
func (c counts) MarshalJSON() ([]byte, error) {
	used := 0
	for i, n := range c {
		if c[i] = math.Round(n*10) / 10; c[i] != 0 {
			used = i + 1
		}
	}
	return json.Marshal(c[:used])
}

// A sample is what one proxy counted between two reports.
type sample struct {
	scopes  map[scope]counts
	seconds float64
	// backlog marks the first sample of a stream, which holds all since the proxy started or was
	// last asked.
	backlog bool
	// unknownFields is how many more fields the proxy has met that it does not know.
	unknownFields float64
}

func (s *sample) add(to scope, c counter, n float64) {
	if s.scopes == nil {
		s.scopes = map[scope]counts{}
	}
	sum := s.scopes[to]
	sum[c] += n
	s.scopes[to] = sum
}

// latencyFloor is added to latencies, in milliseconds, so that a rise from 1 ms to 3 ms is no harm.
const latencyFloor = 10

// A signal is one thing that is judged: the ratio of two counters.
type signal struct {
	name        string
	part, whole counter
	// margin is by how much the ratio may rise without being harm.
	margin float64
	// outage is the rise, on stable proxies, that shows a cluster to be in trouble for everyone.
	outage float64
	// neverNormal says that a ratio over one half is harm even with nothing to compare it with.
	neverNormal bool
}

var (
	latency = signal{name: "latency", part: logLatency, whole: timed, margin: math.Ln2, outage: math.Ln2 / 2}
	rate    = signal{name: "request rate", part: arrived, whole: expected}

	// signals has the most telling first. If several show harm, a halt names the first.
	signals = []signal{
		{name: "5xx", part: serverErrors, whole: requests, margin: 0.003, outage: 0.03, neverNormal: true},
		{name: "failed calls", part: failedCalls, whole: requests, margin: 0.003, outage: 0.03, neverNormal: true},
		{name: "failed handshakes", part: failedHandshakes, whole: connections, margin: 0.02, neverNormal: true},
		{name: "failed connections", part: failedConnections, whole: connections, margin: 0.02, neverNormal: true},
		{name: "no route", part: unrouted, whole: requests, margin: 0.001, neverNormal: true},
		{name: "denials", part: denied, whole: requests, margin: 0.001},
		{name: "4xx", part: clientErrors, whole: requests, margin: 0.02, outage: 0.05},
		latency,
		rate,
	}
)

// of returns the signal's ratio in c, or 0 if nothing was counted.
func (s signal) of(c counts) float64 {
	if c[s.whole] == 0 {
		return 0
	}
	return c[s.part] / c[s.whole]
}
