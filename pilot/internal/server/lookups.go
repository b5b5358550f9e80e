package server

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/consul"
	"github.com/xdspilot/xdspilot/pilot/internal/source/dns"
	"github.com/xdspilot/xdspilot/pilot/internal/source/lookup"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// retainPeriod is how often the names that are out of use are looked for.
const retainPeriod = 5 * time.Second

// openLookups makes the sources that follow only the names in use. DNS needs no flag, since its
// names say what they are.
func (s *server) openLookups() error {
	s.opts.DNS.Log = s.log.Named("dns")
	srv, err := dns.New(s.opts.DNS)
	if err != nil {
		return err
	}
	s.lookups = []*lookup.Source{srv}
	if s.opts.Consul.Address != "" {
		s.opts.Consul.Log = s.log.Named("consul")
		catalog, err := consul.New(s.opts.Consul)
		if err != nil {
			return err
		}
		s.lookups, s.opts.Discovery.Prepare = append(s.lookups, catalog), catalog.Dial
	}
	for _, l := range s.lookups {
		l.Serves = func(name string) bool { return anyWants(s.rollout.InService(), name) }
		s.sources = append(s.sources, l)
	}
	return nil
}

func anyWants(configs []*source.Config, name string) bool {
	return slices.ContainsFunc(configs, func(c *source.Config) bool { return c.Wants(name) })
}

// resolve finds the endpoints of a revision that another replica has read, which may be ahead of
// this one's sources.
func (s *server) resolve(revision *source.Config) {
	for _, l := range s.lookups {
		l.Resolve(revision.Wanted())
	}
}

// retainNames lets go of the names that nothing needs any longer, until ctx ends.
func (s *server) retainNames(ctx context.Context) {
	for wake.Sleep(ctx, retainPeriod) {
		// Most servers follow no name, so each of these is worked out only if it is asked for.
		referenced := sync.OnceValue(s.gate.Referenced)
		history := sync.OnceValue(func() []*source.Config { return slices.Collect(s.revisions()) })
		dialled := sync.OnceValue(s.dialled)
		use := lookup.Use{
			Named: func(name string) bool {
				return referenced()[discovery.Key{Type: discovery.Cluster, Name: name}] ||
					referenced()[discovery.Key{Type: discovery.Endpoint, Name: name}] || anyWants(history(), name)
			},
			Dialled: func(name string) bool { return dialled()[name] },
			Partial: s.rollout.NotReady() != "",
		}
		for _, l := range s.lookups {
			l.Retain(use)
		}
	}
}

// revisions yields those that are served, or that a rollback could serve at any moment.
func (s *server) revisions() iter.Seq[*source.Config] {
	return func(yield func(*source.Config) bool) {
		for _, r := range s.rollout.History().Revisions {
			if config, err := s.rollout.Config(r.Name); err == nil && !yield(config) {
				return
			}
		}
	}
}

// dialled returns the listeners that proxies ask for by name.
func (s *server) dialled() map[string]bool {
	names := map[string]bool{}
	for _, proxy := range s.xds.Proxies() {
		for name := range proxy.Subscription(discovery.Listener).Names() {
			names[name] = true
		}
	}
	return names
}
