package command

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/tests/load"
)

// A group is the proxies that behave in one way.
type group struct {
	*load.Fleet
	behaviour string
	first     int // the number of its first proxy
	size      int
	follows   bool // whether it should end with the right content
}

// A run is one use of the command.
type run struct {
	*settings
	groups []group    // the well-behaved come first, and only they are timed
	mesh   *load.Mesh // nil without --mesh

	started     time.Time
	phase       atomic.Pointer[string]
	syncTime    time.Duration
	changes     atomic.Int64
	convergence load.Histogram
}

func start(s *settings) (*run, error) {
	r := &run{settings: s}
	base := s.fleet
	var err error
	if base.TLS, err = s.tlsConfig(); err != nil {
		return nil, err
	}
	if base.Token, err = s.token(); err != nil {
		return nil, err
	}
	if s.meshDir != "" {
		if r.mesh, err = load.NewMesh(s.meshDir, s.mesh); err != nil {
			return nil, fmt.Errorf("--mesh: %w", err)
		}
	}

	slow, refusing, stalled := base, base, base
	slow.Proxies, slow.Delay = s.slow, s.slowDelay
	refusing.Proxies, refusing.Refuse = s.refusing, true
	stalled.Proxies, stalled.Stall = s.stalled, true
	r.started = time.Now()
	r.phase.Store(new("connecting"))
	for _, g := range []struct {
		behaviour string
		opts      load.Options
	}{{"well-behaved", base}, {"slow", slow}, {"refusing", refusing}, {"stalled", stalled}} {
		if err := r.addGroup(g.behaviour, g.opts); err != nil {
			r.close()
			return nil, err
		}
	}
	return r, nil
}

func (r *run) addGroup(behaviour string, opts load.Options) error {
	if opts.Proxies == 0 {
		return nil
	}
	first := r.size()
	opts.Node = func(proxy int) *corev3.Node { return r.node(first + proxy) }
	switch {
	case r.listeners != nil:
		opts.Listeners = func(int) []string { return r.listeners }
	case r.settings.mesh.Dialled > 0:
		opts.Listeners = func(proxy int) []string { return r.mesh.Listeners(first + proxy) }
	}
	fleet, err := load.Start(opts)
	if err != nil {
		return err
	}
	r.groups = append(r.groups, group{fleet, behaviour, first, opts.Proxies, !opts.Refuse && !opts.Stall})
	return nil
}

func (r *run) size() int {
	n := 0
	for _, g := range r.groups {
		n += g.size
	}
	return n
}

func (r *run) close() {
	for _, g := range r.groups {
		g.Close()
	}
}

// exercise takes the fleet through its phases, and returns why it could not finish.
func (r *run) exercise(ctx context.Context) error {
	if err := r.step(ctx, "syncing", r.sync); err != nil {
		return err
	}
	if r.duration > 0 {
		// Changes are measured against the mesh, so the server must have caught up with it.
		if r.mesh != nil {
			if err := r.step(ctx, "checking that the server has the mesh", r.verify); err != nil {
				return err
			}
		}
		r.phase.Store(new("running"))
		changes, err := r.disturb(ctx)
		if err != nil {
			return err
		}
		if err := r.step(ctx, "waiting for the last changes", func(ctx context.Context) error { return load.WaitAll(ctx, changes) }); err != nil {
			return err
		}
	}
	return r.step(ctx, "checking content", r.verify)
}

func (r *run) step(ctx context.Context, phase string, do func(context.Context) error) error {
	r.phase.Store(&phase)
	ctx, cancel := context.WithTimeoutCause(ctx, r.timeout, fmt.Errorf("--timeout %s passed", r.timeout))
	defer cancel()
	if err := do(ctx); err != nil {
		return fmt.Errorf("%s: %w", phase, err)
	}
	return nil
}

func (r *run) sync(ctx context.Context) error {
	for i, g := range r.groups {
		if err := g.WaitSynced(ctx); err != nil {
			return err
		}
		if i == 0 {
			r.syncTime = time.Since(r.started)
		}
	}
	return nil
}

// disturb makes the changes and the storms for --duration.
func (r *run) disturb(ctx context.Context) (changes []*load.Change, err error) {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		// The storms divide the run into equal parts.
		return load.Repeat(ctx, float64(r.storms+1)/r.duration.Seconds(), r.duration, func(n int) error {
			if n == 0 || n > r.storms {
				return nil
			}
			for _, g := range r.groups {
				g.Reconnect()
			}
			return nil
		})
	})
	if r.churn > 0 {
		tasks.Go(func() error {
			return load.Repeat(ctx, r.churn, r.duration, func(n int) error {
				r.changes.Add(1)
				if r.mesh == nil {
					return r.runChangeCommand(ctx, n)
				}
				change, err := r.mesh.ChangeEndpoint(n%r.mesh.Services(), r.groups[0].Fleet, &r.convergence)
				changes = append(changes, change)
				return err
			})
		})
	}
	err = tasks.Wait()
	return changes, err
}

func (r *run) runChangeCommand(ctx context.Context, n int) error {
	cmd := exec.CommandContext(ctx, "sh", "-c", r.changeCommand)
	cmd.Env = append(os.Environ(), fmt.Sprintf("CHANGE=%d", n))
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("--change-command: %w\n%s", err, output)
	}
	return nil
}

func (r *run) verify(ctx context.Context) error {
	for _, g := range r.groups {
		var err error
		switch {
		case !g.follows:
		case r.mesh == nil:
			err = g.Audit(ctx)
		default:
			err = g.Verify(ctx, func(proxy int) []proto.Message { return r.mesh.Resources(g.first + proxy) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
