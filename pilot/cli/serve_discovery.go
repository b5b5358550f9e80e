package cli

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/discovery"
)

func addDiscoveryFlags(flags *pflag.FlagSet, c *discovery.Config) {
	d := discovery.DefaultConfig()
	positiveVar(flags, &c.Debounce, "debounce", d.Debounce, "quiet time before a change is pushed; endpoints and secrets do not wait")
	positiveVar(flags, &c.DebounceMax, "debounce-max", d.DebounceMax, "longest that --debounce may delay a change")
	positiveVar(flags, &c.AckTimeout, "ack-timeout", d.AckTimeout, "time that a proxy may take to answer before it counts as stuck")
	positiveVar(flags, &c.RemovalGrace, "removal-grace", d.RemovalGrace, "time that a cluster stays after the last route to it has gone")
	positiveVar(flags, &c.ClusterRetention, "cluster-retention", d.ClusterRetention, "time that a cluster stays for a draining listener or a gRPC call; at least Envoy's drain time")
	flags.DurationVar(&c.MaxConnectionAge, "max-connection-age", d.MaxConnectionAge, "age, give or take a tenth, at which a connection is closed so that proxies spread over replicas; 0 is never")
	positiveVar(flags, &c.PushConcurrency, "push-concurrency", d.PushConcurrency, "most proxies whose responses are worked out at once")
	positiveVar(flags, &c.CacheBytes, "cache-size", d.CacheBytes, "memory for responses that proxies share, in bytes")

	l := &c.Limits
	positiveVar(flags, &l.Streams, "max-streams", d.Limits.Streams, "most open streams")
	positiveVar(flags, &l.StreamsPerIdentity, "max-streams-per-identity", d.Limits.StreamsPerIdentity, "most open streams of one verified identity")
	positiveVar(flags, &l.RequestBytes, "max-request-size", d.Limits.RequestBytes, "size of the largest request, in bytes")
	positiveVar(flags, &l.Names, "max-names", d.Limits.Names, "most resource names in one subscription")
	positiveVar(flags, &l.Types, "max-types", d.Limits.Types, "most resource types on one stream")
	positiveVar(flags, &l.RequestRate, "max-request-rate", d.Limits.RequestRate, "most requests a second on one stream, not counting answers to responses")
	positiveVar(flags, &l.FirstRequest, "first-request-timeout", d.Limits.FirstRequest, "time that a new stream may take to send its first request")
	positiveVar(flags, &l.BlockedSend, "send-timeout", d.Limits.BlockedSend, "time that a proxy may leave a response unread")
}

// positiveVar adds a flag that refuses zero, which the part that it sets would take for its default.
func positiveVar[T int | time.Duration](flags *pflag.FlagSet, into *T, name string, value T, usage string) {
	*into = value
	flags.Var(positive[T]{into}, name, usage)
}

type positive[T int | time.Duration] struct{ value *T }

func (p positive[T]) String() string { return fmt.Sprint(*p.value) }

func (p positive[T]) Type() string {
	if _, ok := any(p.value).(*time.Duration); ok {
		return "duration"
	}
	return "int"
}

func (p positive[T]) Set(text string) (err error) {
	switch into := any(p.value).(type) {
	case *time.Duration:
		*into, err = time.ParseDuration(text)
	case *int:
		*into, err = strconv.Atoi(text)
	}
	if err == nil && *p.value <= 0 {
		return errors.New("must be above zero")
	}
	return err
}
