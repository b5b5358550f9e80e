package consul

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/xdspilot/xdspilot/pilot/internal/consulagent"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
	"github.com/xdspilot/xdspilot/pushqueue"
)

const (
	// sharedQueries is the number that [catalog.share] starts.
	sharedQueries = 3
	// turnsPerSecond bounds the reads of services that may have changed, but are not known to have.
	turnsPerSecond = 100
	// settleTime is how long Consul is given to learn of every instance again after an outage.
	settleTime = time.Minute
)

// A datacenter is the state that the watches of one Consul datacenter share.
type datacenter struct {
	name       string
	turns      *rate.Limiter
	lastOutage atomic.Pointer[time.Time]

	// Guarded by catalog.mu.
	watches map[*watch]bool
	stop    context.CancelFunc // nil unless the shared queries run
}

func (dc *datacenter) noteOutage() { dc.lastOutage.Store(new(time.Now())) }

func (dc *datacenter) unsettled() bool {
	last := dc.lastOutage.Load()
	return last != nil && time.Since(*last) < settleTime
}

func (c *catalog) add(w *watch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.datacenters[w.datacenter] == nil {
		c.datacenters[w.datacenter] = &datacenter{name: w.datacenter, turns: rate.NewLimiter(turnsPerSecond, readers), watches: map[*watch]bool{}}
	}
	w.dc = c.datacenters[w.datacenter]
	w.dc.watches[w] = true
}

func (c *catalog) remove(w *watch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setBlocks(w, false)
	if delete(w.dc.watches, w); len(w.dc.watches) == 0 {
		if delete(c.datacenters, w.dc.name); w.dc.stop != nil {
			w.dc.stop()
		}
	}
}

// share starts the queries that stand in for those of single services, unless they run. The caller holds mu.
//
// Consul has no list of changes. But a change of health shows in the checks that do not pass, which
// are few. Only when an instance has come or gone are all checks read, to find out whose it was.
func (c *catalog) share(dc *datacenter) {
	if dc.stop != nil {
		return
	}
	c.log.Info("more services are in use than there are connections, so some share their queries; over HTTPS each would have its own",
		zap.String("datacenter", dc.name), zap.Int("connections", c.connections))
	var ctx context.Context
	ctx, dc.stop = context.WithCancel(context.Background())
	for _, state := range []string{api.HealthCritical, api.HealthWarning} {
		c.helpers.Go(func() { c.repeat(ctx, dc, c.checksQuery(dc, state)) })
	}
	allChecks := c.checksQuery(dc, api.HealthAny)
	c.helpers.Go(func() {
		c.repeat(ctx, dc, func(q *api.QueryOptions) (*api.QueryMeta, error) {
			_, meta, err := c.client.Catalog().Services(q)
			if err == nil && meta.LastIndex != q.WaitIndex {
				_, err = allChecks((&api.QueryOptions{Datacenter: dc.name}).WithContext(q.Context()))
				c.each(dc, func(w *watch) {
					if w.unchecked {
						w.suspect.Notify()
					}
				})
			}
			return meta, err
		})
	})
}

// repeat runs a shared query until ctx ends. Wherever it may have missed a change, all watches read again.
func (c *catalog) repeat(ctx context.Context, dc *datacenter, query consulagent.Query) {
	cursor, backoff := consulagent.NewCursor(queryPeriod), pushqueue.Backoff{Base: queryPeriod, Max: 5 * time.Second}
	for failures := 0; ctx.Err() == nil; {
		afresh := cursor.Index() == 0
		err := cursor.Next(ctx, maxWait, func(q *api.QueryOptions) (*api.QueryMeta, error) {
			q.Datacenter = dc.name
			return query(q)
		})
		if err != nil && !consulagent.Denied(err) {
			dc.noteOutage()
		}
		if afresh || err != nil {
			c.each(dc, func(w *watch) { w.suspect.Notify() })
		}
		if failures++; err == nil {
			failures = 0
		} else {
			wake.Sleep(ctx, backoff.Delay(failures))
		}
	}
}

// A checkVersion is one check as it was for a time. Its service is empty if it is a check of the node.
type checkVersion struct {
	node, id, service string
	index             uint64
}

// checksQuery returns a query for the checks in one state. It tells the watches whose checks differ
// from those of its last answer.
func (c *catalog) checksQuery(dc *datacenter, state string) consulagent.Query {
	var known map[checkVersion]bool
	return func(q *api.QueryOptions) (*api.QueryMeta, error) {
		checks, meta, err := c.client.Health().State(state, q)
		if err != nil {
			return nil, err
		}
		before := known
		known = make(map[checkVersion]bool, len(checks))
		for _, check := range checks {
			known[checkVersion{check.Node, check.CheckID, check.ServiceName, check.ModifyIndex}] = true
		}
		if before != nil {
			c.tellOfChanges(dc, before, known)
		}
		return meta, nil
	}
}

func (c *catalog) tellOfChanges(dc *datacenter, before, after map[checkVersion]bool) {
	services, nodes := map[string]bool{}, map[string]bool{}
	for _, checks := range []map[checkVersion]bool{before, after} {
		for check := range checks {
			switch {
			case before[check] && after[check]:
			case check.service != "":
				services[strings.ToLower(check.service)] = true
			default:
				nodes[check.node] = true
			}
		}
	}
	if len(services)+len(nodes) == 0 {
		return
	}
	c.each(dc, func(w *watch) {
		concerned := services[w.service]
		for node := range nodes {
			concerned = concerned || w.nodes[node]
		}
		if concerned {
			w.changed.Notify()
		}
	})
}

func (c *catalog) each(dc *datacenter, visit func(*watch)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for w := range dc.watches {
		visit(w)
	}
}
