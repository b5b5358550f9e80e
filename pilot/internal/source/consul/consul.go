// Package consul makes Consul's catalog a source of clusters and endpoints, under the names that
// services have in Consul's DNS.
//
// Only the names in use are watched (see package lookup), each by a blocking query of its own. In
// HTTP/1 such a query takes a whole connection, and an agent allows 200 from one address. So there,
// the names past a limit share three queries for each datacenter, which tell when to read them again.
//
// # Guarantees
//
//   - No more than [Options.Connections] are open at once.
//   - A list that the token's rights have cut short is a failure, and removes nothing.
//   - For a minute after an outage, a service keeps its endpoints rather than lose the last healthy one.
package consul

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/pilot/internal/consulagent"
	"github.com/xdspilot/xdspilot/pilot/internal/source/generate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
)

const (
	// DefaultConnections leaves room for the agent's other clients, and for a restart: an agent goes
	// on counting a closed connection until its query has timed out.
	DefaultConnections = 80
	// MinConnections is enough for the shared queries of two datacenters.
	MinConnections = readers + 2*sharedQueries

	// readers is how many queries that do not block may be under way at once.
	readers = 8
	// maxWait is how long a query blocks, and how long any service goes without being read.
	maxWait = time.Minute
	// queryPeriod is the time between the queries for one result while it keeps changing.
	queryPeriod = 250 * time.Millisecond
)

// Options configures the source.
type Options struct {
	// Address is that of an agent; see [consulagent.Options].
	Address     string
	Connections int
	Log         *zap.Logger
}

// A catalog is the watches of all names.
type catalog struct {
	client      *consulagent.Client
	connections int
	log         *zap.Logger
	reading     chan struct{} // has an element for each reader
	helpers     sync.WaitGroup

	mu          sync.Mutex
	datacenters map[string]*datacenter // that have watches; the agent's own is ""
	blocking    int                    // watches that have a connection to themselves
}

// New checks the options. It does not connect yet.
func New(o Options) (*lookup.Source, error) {
	c := &catalog{
		connections: cmp.Or(o.Connections, DefaultConnections), log: cmp.Or(o.Log, zap.NewNop()),
		reading: make(chan struct{}, readers), datacenters: map[string]*datacenter{},
	}
	if c.connections < MinConnections {
		return nil, fmt.Errorf("--consul-connections is %d; it must be at least %d", c.connections, MinConnections)
	}
	var err error
	if c.client, err = consulagent.New(consulagent.Options{Address: o.Address, Connections: c.connections}); err != nil {
		return nil, fmt.Errorf("--consul: %w", err)
	}
	return lookup.New(lookup.System{
		Kind: "consul", Title: "Consul", Owns: IsName, Follow: c.follow, Log: c.log,
		Companions: func(name string) []proto.Message {
			return []proto.Message{generate.Cluster(name), generate.GRPCListener(name, name), generate.Route(name)}
		},
		Close: func() {
			c.helpers.Wait()
			c.client.Close()
		},
	}), nil
}

// A target is what a name asks for. As in Consul, case does not matter.
type target struct{ tag, service, datacenter string }

// nameForm is [TAG.]SERVICE.service[.DATACENTER[.dc]].consul. A tag may have dots.
var nameForm = regexp.MustCompile(`^(?:([\w.-]+)\.)?([\w-]+)\.service(?:\.([\w-]+)(?:\.dc)?)?\.consul$`)

// IsName reports whether a name is that of a service in Consul's DNS.
func IsName(name string) bool {
	const longest = 253 // in DNS
	return strings.HasSuffix(name, ".consul") && len(name) <= longest && nameForm.MatchString(name)
}

func targetOf(name string) (t target) {
	if parts := nameForm.FindStringSubmatch(strings.ToLower(name)); parts != nil {
		t = target{parts[1], parts[2], parts[3]}
	}
	return t
}

func (t target) String() string {
	text := fmt.Sprintf("the service %q", t.service)
	if t.tag != "" {
		text += fmt.Sprintf(" with the tag %q", t.tag)
	}
	if t.datacenter != "" {
		text += " in " + t.datacenter
	}
	return text
}
