package consul

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/pilot/internal/consulagent"
	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// confirmAfter is how soon a watch that relies on the shared queries reads again after a change. If it saw
// a brief state that the shared queries missed, they would never tell it that the state has ended.
const confirmAfter = time.Second

// An agent that has restarted marks its checks critical until they have run, and servers that have
// lost their data list nothing until the agents have registered again.
var errUnsettled = errors.New("it is just back from an outage and lists no healthy instance, which is not believed for a minute")

// A watch follows one name.
type watch struct {
	target
	name    string
	catalog *catalog
	dc      *datacenter
	// The datacenter's shared queries say that the service has changed, or that it may have.
	changed, suspect wake.Signal

	// Owned by the goroutine that reads.
	cursor *consulagent.Cursor
	moved  bool // the last answer had a new index

	// Guarded by catalog.mu.
	blocks    bool            // it has a connection to itself
	nodes     map[string]bool // that have an instance
	unchecked bool            // it has no instance, or one with no check, so checks do not tell of its changes
}

func (c *catalog) follow(ctx context.Context, name string) lookup.Read {
	w := &watch{
		target: targetOf(name), name: name, catalog: c,
		changed: wake.NewSignal(), suspect: wake.NewSignal(), cursor: consulagent.NewCursor(queryPeriod),
	}
	c.add(w)
	c.helpers.Go(func() {
		<-ctx.Done()
		c.remove(w)
	})
	return func(last *lookup.Assignment) (lookup.Answer, error) {
		answer, err := w.read(ctx, last)
		if err != nil {
			w.cursor.Reset()
		}
		return answer, err
	}
}

func (w *watch) read(ctx context.Context, last *lookup.Assignment) (lookup.Answer, error) {
	before, wait := w.cursor.Index(), time.Duration(0)
	switch {
	case before == 0:
	case w.catalog.mayBlock(w):
		wait = maxWait
	default:
		w.awaitTurn(ctx)
	}

	var instances []*api.ServiceEntry
	var meta *api.QueryMeta
	err := w.cursor.Next(ctx, wait, func(q *api.QueryOptions) (_ *api.QueryMeta, err error) {
		if q.Datacenter = w.datacenter; wait == 0 {
			defer w.catalog.takeReader()()
		}
		instances, meta, err = w.catalog.client.Health().Service(w.service, w.tag, false, q)
		return meta, err
	})
	if err != nil && ctx.Err() == nil && !consulagent.Denied(err) {
		w.dc.noteOutage()
	}
	if err != nil {
		return lookup.Answer{}, err
	}
	w.moved = before != 0 && w.cursor.Index() != before
	nodes := w.note(instances)

	if meta.ResultsFilteredByACLs {
		return lookup.Answer{}, w.lacksRights()
	}
	if err := w.checkRights(ctx, before == 0, nodes, last); err != nil {
		return lookup.Answer{}, err
	}
	answer := w.answer(instances)
	if w.dc.unsettled() && anyHealthy(last) && !anyHealthy(answer.Assignment) {
		return lookup.Answer{}, errUnsettled
	}
	return answer, nil
}

// awaitTurn returns when a watch that cannot block should read again.
func (w *watch) awaitTurn(ctx context.Context) {
	limit := maxWait - rand.N(maxWait/4)
	if w.moved {
		limit = confirmAfter
	}
	select {
	case <-w.suspect:
		// Many watches are told at once that they may have changed, so they take turns to read.
		w.changed.Await(ctx, w.dc.turns.Reserve().Delay())
	case <-w.changed:
	case <-time.After(limit):
	case <-ctx.Done():
	}
}

// note records what the shared queries need to know of an answer, and returns its nodes.
func (w *watch) note(instances []*api.ServiceEntry) map[string]bool {
	nodes, unchecked := map[string]bool{}, len(instances) == 0
	for _, instance := range instances {
		nodes[instance.Node.Node] = true
		checked := false
		for _, check := range instance.Checks {
			checked = checked || check.ServiceID != ""
		}
		unchecked = unchecked || !checked
	}
	w.catalog.mu.Lock()
	defer w.catalog.mu.Unlock()
	w.nodes, w.unchecked = nodes, unchecked
	return nodes
}

// takeReader waits for one of the slots for queries that do not block, and returns the function that frees
// it.
func (c *catalog) takeReader() (release func()) {
	c.reading <- struct{}{}
	return func() { <-c.reading }
}

// mayBlock reports whether there is a connection to spare for a query of w's own. If not, it makes
// sure that the shared queries run.
func (c *catalog) mayBlock(w *watch) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setBlocks(w, false)
	if c.client.Multiplexed() || !w.dc.watches[w] {
		return true
	}
	// Keep connections free for the shared queries of one more datacenter, since a blocking query cannot
	// give up its connection before it ends.
	if c.setBlocks(w, c.blocking < c.connections-readers-sharedQueries*(len(c.datacenters)+1)); !w.blocks {
		c.share(w.dc)
	}
	return w.blocks
}

func (c *catalog) setBlocks(w *watch, blocks bool) {
	if blocks && !w.blocks {
		c.blocking++
	} else if w.blocks && !blocks {
		c.blocking--
	}
	w.blocks = blocks
}
