package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

const (
	drainReason = "endpoints: a drain began or ended"

	maxDrains = 200
	maxNamed  = 10 // clusters, in a message or a status
	// reachLifetime is how long status may show an earlier reach, since working it out decodes every endpoint.
	reachLifetime = 2 * time.Second
)

// A drain is an operator's order to take endpoints out of rotation. It is a stored format.
type drain struct {
	revision.Drain
	Act
	Until time.Time `json:"until,omitzero"`
}

func (d drain) over(now time.Time) bool { return !d.Until.IsZero() && !now.Before(d.Until) }

func endpointsOf(d revision.Drain) api.Endpoints {
	return api.Endpoints{Address: d.Address(), Zone: d.Zone, Cluster: d.Cluster}
}

// drainsAt returns the drains in force. Each replica goes by its own clock, so that one ends on time
// while the store is away.
func (d *decision) drainsAt(now time.Time) []drain {
	return slices.DeleteFunc(slices.Clone(d.Drains), func(one drain) bool { return one.over(now) })
}

func selections(drains []drain) (all []revision.Drain) {
	for _, d := range drains {
		all = append(all, d.Drain)
	}
	return all
}

// withDrain adds a drain, or replaces the one for the same endpoints.
func withDrain(drains []drain, next drain) []drain {
	drains = slices.Clone(drains)
	if i := slices.IndexFunc(drains, func(d drain) bool { return d.Same(next.Drain) }); i >= 0 {
		drains[i] = next
		return drains
	}
	return append(drains, next)
}

func (d *decision) drain(c command) error {
	next := *c.Drain
	next.Act = c.Act
	drains := withDrain(d.Drains, next)
	if len(drains) > maxDrains {
		return fmt.Errorf("%w: there are %d drains already; restore some, or drain by zone", ErrNotNow, maxDrains)
	}
	message := "drained " + endpointsOf(next.Drain).Describe()
	if !next.Until.IsZero() {
		message += " until " + next.Until.Format(time.RFC3339)
	}
	if next.Force {
		message += ", by force"
	}
	d.Drains = drains
	d.record(c.Kind, "", c.Act, message)
	return nil
}

// endDrains removes and logs the drains that have ended.
func (d *decision) endDrains(act Act, why string, ended func(drain) bool) {
	var left []drain
	for _, one := range d.Drains {
		if ended(one) {
			d.record("restore", "", act, "restored "+endpointsOf(one.Drain).Describe()+why)
		} else {
			left = append(left, one)
		}
	}
	d.Drains = left
}

func (d *decision) expireDrains(now time.Time) {
	d.endDrains(Act{At: now}, ", as its time was up", func(one drain) bool { return one.over(now) })
}

// restores reports whether a restore is for a drain: each field that it gives must be the drain's.
func (c command) restores(d drain) bool {
	given := c.Drain
	return (given.Host == "" || given.Host == d.Host) && (given.Port == 0 || given.Port == d.Port) &&
		(given.Zone == "" || given.Zone == d.Zone) && (given.Cluster == "" || given.Cluster == d.Cluster)
}

// DrainEndpoints takes endpoints out of rotation in every revision, until RestoreEndpoints or, unless
// that is zero, for a time. Without force it must fit some endpoint, and leave each cluster a usable one.
func (r *Replica) DrainEndpoints(ctx context.Context, caller Caller, which revision.Drain, lasting time.Duration) error {
	d, configs := r.current(), r.InService()
	serving, err := r.Config("")
	if err != nil {
		return err
	}
	configs = append(configs, serving)
	for _, config := range configs {
		which.Assignments = append(which.Assignments, config.AssignmentsOf(which.Cluster)...)
	}
	which.Assignments = slices.Compact(slices.Sorted(slices.Values(which.Assignments)))
	if !which.Force {
		if err := r.checkDrain(which, d.drainsAt(stamp()), configs); err != nil {
			return err
		}
	}
	return r.command(ctx, "drain", caller, func(_ *decision, c *command) error {
		if c.Drain = (&drain{Drain: which}); lasting > 0 {
			c.Drain.Until = c.At.Add(lasting)
		}
		return nil
	})
}

func (r *Replica) checkDrain(next revision.Drain, others []drain, configs []*revision.Config) error {
	drains := append(slices.DeleteFunc(selections(others), next.Same), next)
	what, fits, proxies := endpointsOf(next).Describe(), false, r.Proxies()
	for _, config := range configs {
		reach := config.Reach(drains)[len(drains)-1]
		// A source also discovers names that only history has, or that nobody dials.
		unused := func(name string) bool {
			return config.Generated().Get(discovery.Key{Type: discovery.Endpoint, Name: name}) != nil && !config.Wants(name) &&
				!slices.ContainsFunc(proxies, func(p rollout.Proxy) bool { return p.Subscription(discovery.Endpoint).Has(name) })
		}
		if emptied := slices.DeleteFunc(reach.Suspended, unused); len(emptied) > 0 {
			return fmt.Errorf("%w: draining %s would leave no usable endpoint in %s; narrow it with --cluster, or use --force",
				ErrNotNow, what, strings.Join(firstFew(emptied), ", "))
		}
		fits = fits || reach.Endpoints > 0
	}
	if !fits {
		return fmt.Errorf("%w: no endpoint fits %s; pilot get endpoints lists them, and --force drains those that have yet to appear", ErrNotNow, what)
	}
	return nil
}

// RestoreEndpoints ends the drains that have each of the fields that are set.
func (r *Replica) RestoreEndpoints(ctx context.Context, caller Caller, which revision.Drain) error {
	return r.command(ctx, "restore", caller, func(d *decision, c *command) error {
		if c.Drain = (&drain{Drain: which}); !slices.ContainsFunc(d.Drains, c.restores) {
			return fmt.Errorf("%w: no drain is for %s; pilot status lists them", ErrNotNow, endpointsOf(which).Describe())
		}
		return nil
	})
}

// followDrains gives today's config the drains in force, and reports whether they have changed.
func (r *Replica) followDrains(d *decision) bool {
	drains := r.drains.With(selections(d.drainsAt(stamp())))
	if drains == r.drains {
		return false
	}
	r.drains, r.library.today = drains, r.library.today.Draining(drains, nil)
	return true
}

func showDrains(drains []drain) (shown []api.Drain) {
	for _, d := range drains {
		shown = append(shown, api.Drain{Endpoints: endpointsOf(d.Drain), Act: api.Act(d.Act), Until: d.Until, Force: d.Force})
	}
	return shown
}

// reaches remembers what the drains last did.
type reaches struct {
	mu     sync.Mutex
	drains *revision.Drains
	config *revision.Config
	at     time.Time
	found  []revision.Reach
}

// Drains returns the drains in force, each with its reach.
func (r *Replica) Drains() []api.Drain {
	d := r.current()
	if d == nil || len(d.Drains) == 0 {
		return nil
	}
	config, err := r.Config("")
	drains := d.drainsAt(stamp())
	shown := showDrains(drains)
	if err != nil || len(drains) == 0 {
		return shown
	}
	last := &r.reaches
	last.mu.Lock()
	defer last.mu.Unlock()
	if now := last.drains.With(selections(drains)); now != last.drains || config != last.config && time.Since(last.at) > reachLifetime {
		last.drains, last.config, last.at, last.found = now, config, time.Now(), config.Reach(selections(drains))
	}
	for i, reach := range last.found {
		shown[i].Reach = &api.DrainReach{Endpoints: reach.Endpoints, Clusters: firstFew(reach.Clusters), Suspended: firstFew(reach.Suspended)}
	}
	return shown
}

func firstFew(names []string) []string { return names[:min(len(names), maxNamed)] }
