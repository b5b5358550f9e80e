package traffic

import (
	"bytes"
	"errors"
	"math"
	"regexp"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	metricsv3 "github.com/envoyproxy/go-control-plane/envoy/service/metrics/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A statName tells what one of Envoy's statistics counts, by its prefix and its last words.
type statName struct {
	prefix, suffix string
	kind           string
	counters       []counter
}

// statNames has the statistics that are judged, by their last word.
var statNames = func() map[string][]statName {
	byWord := map[string][]statName{}
	add := func(prefix, kind string, suffixes map[string][]counter) {
		for suffix, counters := range suffixes {
			word := suffix[strings.LastIndexByte(suffix, '.')+1:]
			byWord[word] = append(byWord[word], statName{prefix, "." + suffix, kind, counters})
		}
	}
	add("cluster.", clusterKind, map[string][]counter{
		"upstream_rq_completed":    {requests},
		"upstream_rq_4xx":          {clientErrors},
		"upstream_rq_5xx":          {serverErrors},
		"upstream_rq_time":         {timed},
		"upstream_cx_total":        {connections},
		"upstream_cx_connect_fail": {failedConnections},
		"upstream_cx_none_healthy": {connections, failedConnections},
	})
	add("listener.", listenerKind, map[string][]counter{
		"downstream_rq_completed":   {requests},
		"downstream_rq_4xx":         {clientErrors},
		"downstream_rq_5xx":         {serverErrors},
		"downstream_cx_total":       {connections},
		"no_filter_chain_match":     {connections, failedConnections},
		"ssl.connection_error":      {failedHandshakes},
		"ssl.fail_verify_no_cert":   {failedHandshakes},
		"ssl.fail_verify_error":     {failedHandshakes},
		"ssl.fail_verify_san":       {failedHandshakes},
		"ssl.fail_verify_cert_hash": {failedHandshakes},
	})
	add("http.", prefixKind, map[string][]counter{
		"downstream_rq_completed": {requests},
		"downstream_rq_time":      {timed},
		"no_route":                {unrouted},
		"no_cluster":              {unrouted},
		"rbac.denied":             {denied},
		"ext_authz.denied":        {denied},
		"jwt_authn.denied":        {denied},
	})
	add("tcp.", prefixKind, map[string][]counter{
		"downstream_cx_total":    {connections},
		"downstream_cx_no_route": {failedConnections},
	})
	return byWord
}()

// notTraffic matches the scopes of Envoy's own business, and a listener's counts by thread.
var notTraffic = regexp.MustCompile(`^(listener admin|stat_prefix admin|stat_prefix async-client|cluster xdspilot)$|^listener .*\.(worker_\d+|main_thread)$`)

// A stat is a statistic that a stream has sent.
type stat struct {
	scope    scope // empty if it is not judged
	counters []counter
	value    float64
	flush    int // the last in which it came
}

// A sink reads one stream of Envoy's metrics service. A report has thousands of statistics of which
// few are judged, so it is read off the wire and not decoded whole.
type sink struct {
	maxStats int

	stats map[string]*stat
	// A flush is all that Envoy sends for one moment. It may come in several messages.
	flushes               int
	timestamp, previous   uint64 // of the present flush and of the one before, in milliseconds
	open, batched         bool
	pending               sample
	connected             map[scope]bool // the scopes that have a count of connections
	uptime, unknownFields float64
	draining              bool
}

var (
	errMalformed    = errors.New("the report is not a StreamMetricsMessage")
	errTooManyStats = errors.New("too many statistics")
)

// nodeIn returns the node that the first message of a stream names.
func nodeIn(message []byte) *corev3.Node {
	var identifier metricsv3.StreamMetricsMessage_Identifier
	_ = proto.Unmarshal(bytesField(message, 1), &identifier) // it then has no node, which is refused
	return identifier.GetNode()
}

// read takes one message, and returns the samples that it completes.
func (s *sink) read(message []byte) (done []sample, err error) {
	first := true
	for len(message) > 0 {
		number, family, rest := nextField(message)
		if number == 0 {
			return nil, errMalformed
		}
		if message = rest; number != 2 {
			continue
		}
		if first {
			first = false
			done = s.begin(varintField(bytesField(family, 4), 6))
		}
		s.readFamily(family)
	}
	if len(s.stats) > s.maxStats {
		return nil, errTooManyStats
	}
	// Nothing marks the last message of a flush. The first flush shows whether there are several.
	if s.open && !s.batched && s.flushes > 0 {
		done = append(done, s.finish()...)
	}
	return done, nil
}

// begin notes the time of a message, which may end the flush before it.
func (s *sink) begin(timestamp uint64) (done []sample) {
	if timestamp == s.timestamp {
		s.batched = true
		return nil
	}
	if s.open {
		done = s.finish()
	}
	s.previous, s.timestamp, s.open = s.timestamp, timestamp, true
	return done
}

func (s *sink) readFamily(family []byte) {
	name := bytesField(family, 1)
	if bytes.HasPrefix(name, []byte("server.")) {
		s.readServerStat(string(name), bytesField(family, 4))
		return
	}
	candidates := statNames[string(name[bytes.LastIndexByte(name, '.')+1:])]
	if candidates == nil {
		return
	}
	st := s.stats[string(name)]
	if st == nil {
		st = newStat(string(name), candidates)
		s.stats[string(name)] = st
	}
	if st.flush = s.flushes; st.scope == "" {
		return
	}
	metric := bytesField(family, 4)
	if st.counters[0] == timed {
		// A summary, unlike a counter, covers only the time since the last flush.
		if n, median := readSummary(bytesField(metric, 4)); n > 0 {
			s.pending.add(st.scope, timed, n)
			s.pending.add(st.scope, logLatency, n*math.Log(median+latencyFloor))
		}
		return
	}
	value := amount(bytesField(metric, 3), 1)
	added := value - st.value
	if added < 0 { // its cluster or listener was made anew
		added = value
	}
	st.value = value
	for _, c := range st.counters {
		s.pending.add(st.scope, c, added)
		if c == connections {
			s.connected[st.scope] = true
		}
	}
}

func (s *sink) readServerStat(name string, metric []byte) {
	switch name {
	case "server.uptime":
		s.uptime = amount(bytesField(metric, 2), 1)
	case "server.live":
		s.draining = amount(bytesField(metric, 2), 1) == 0
	case "server.dynamic_unknown_fields":
		value := amount(bytesField(metric, 3), 1)
		s.pending.unknownFields, s.unknownFields = max(0, value-s.unknownFields), value
	}
}

func newStat(name string, candidates []statName) *stat {
	for _, c := range candidates {
		rest, hasPrefix := strings.CutPrefix(name, c.prefix)
		if middle, hasSuffix := strings.CutSuffix(rest, c.suffix); hasPrefix && hasSuffix {
			if c.kind == listenerKind {
				middle, _, _ = strings.Cut(middle, ".http.")
			}
			if in := newScope(c.kind, middle); !notTraffic.MatchString(string(in)) {
				return &stat{scope: in, counters: c.counters}
			}
		}
	}
	return new(stat)
}

// finish returns the present flush as a sample. It gives none for an Envoy that is draining, whose
// traffic is meant to stop.
func (s *sink) finish() []sample {
	done := s.pending
	done.backlog, done.seconds = s.flushes == 0, (float64(s.timestamp)-float64(s.previous))/1000
	if done.backlog {
		done.seconds = s.uptime
	}
	var whole counts
	for in, c := range done.scopes {
		switch kind, _ := in.split(); {
		case kind == clusterKind && !s.connected[in]:
			// Envoy counts requests again under names such as NAME.external, but not connections.
			delete(done.scopes, in)
		case kind == listenerKind:
			whole.add(c)
		case kind == prefixKind:
			whole.add(counts{timed: c[timed], logLatency: c[logLatency], unrouted: c[unrouted], denied: c[denied]})
		}
	}
	for c, n := range whole {
		done.add(wholeProxy, counter(c), n)
	}
	for name, st := range s.stats {
		if st.flush < s.flushes-2 {
			delete(s.stats, name)
		}
	}
	s.pending, s.open = sample{}, false
	clear(s.connected)
	if s.flushes++; s.draining || done.seconds <= 0 {
		return nil
	}
	return []sample{done}
}

func newSink(maxStats int) *sink {
	return &sink{maxStats: maxStats, stats: map[string]*stat{}, connected: map[scope]bool{}}
}

// readSummary returns the count and the median of a Prometheus Summary.
func readSummary(summary []byte) (count, median float64) {
	count = float64(varintField(summary, 1))
	for len(summary) > 0 {
		var quantile []byte
		var number protowire.Number
		if number, quantile, summary = nextField(summary); number == 3 && amount(quantile, 1) == 0.5 {
			return count, amount(quantile, 2)
		}
	}
	return 0, 0
}

// nextField splits the first field off a message. Its number is 0 if the message is malformed.
func nextField(message []byte) (number protowire.Number, value, rest []byte) {
	number, kind, tagSize := protowire.ConsumeTag(message)
	if tagSize < 0 {
		return 0, nil, nil
	}
	message = message[tagSize:]
	var size int
	if kind == protowire.BytesType {
		value, size = protowire.ConsumeBytes(message)
	} else if size = protowire.ConsumeFieldValue(number, kind, message); size >= 0 {
		value = message[:size]
	}
	if size < 0 {
		return 0, nil, nil
	}
	return number, value, message[size:]
}

func bytesField(message []byte, want protowire.Number) []byte {
	for len(message) > 0 {
		number, value, rest := nextField(message)
		if number == want {
			return value
		}
		message = rest
	}
	return nil
}

func varintField(message []byte, want protowire.Number) uint64 {
	value, _ := protowire.ConsumeVarint(bytesField(message, want))
	return value
}

// amount returns a field of type double, or 0 if it is nothing that could have been counted.
func amount(message []byte, want protowire.Number) float64 {
	bits, _ := protowire.ConsumeFixed64(bytesField(message, want))
	if value := math.Float64frombits(bits); value > 0 && value <= math.MaxUint64 {
		return value
	}
	return 0
}
