package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"regexp"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/envoyconfig"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/lease"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// tickPeriod is how often deadlines and status are looked at.
const tickPeriod = 250 * time.Millisecond

// Outlets is the rest of the server, as a Source needs it.
type Outlets struct {
	Gate    *gate.Gate
	Rollout *rollout.Controller
	State   *state.Dir
	Log     *zap.Logger
}

// run is the state of one call of Run, owned by its goroutine.
type run struct {
	Outlets

	source   *Source
	watches  *watches
	objects  *envoyconfig.Objects
	reporter *envoyconfig.Reporter
	journal  *state.Journal
	helpers  sync.WaitGroup

	// restored is set if saved objects stand in for the local cluster from deadline on.
	restored bool
	deadline time.Time
	serving  bool // the gate has been told
}

// Run feeds the gate until ctx ends. It may be called once.
func (s *Source) Run(ctx context.Context, outlets Outlets) {
	r := &run{
		Outlets:  outlets,
		source:   s,
		watches:  s.watch(nil),
		objects:  envoyconfig.NewObjects(SourceName, outlets.Gate),
		journal:  outlets.State.Journal(journalName),
		deadline: time.Now().Add(s.options.SyncTimeout),
	}
	defer r.watches.close()
	var err error
	if r.restored, err = s.restore(r.journal, r.watches); err != nil {
		r.Log.Warn("the saved state of Kubernetes is unreadable, so the API server must answer for the server to start", zap.Error(err))
	}
	r.reporter = envoyconfig.NewReporter(s.client, r.objects, lease.NewMember(s.client, s.options.Namespace, replicaName()),
		func() (*revision.Config, []rollout.Proxy) { return s.latest.Load(), r.Rollout.Proxies() })

	defer r.helpers.Wait()

	ticker := time.NewTicker(tickPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-r.watches.wake:
			r.step(ctx)
		case <-ticker.C:
			r.step(ctx)
			r.refreshSubsets()
			r.report()
		case <-ctx.Done():
			return
		}
	}
}

// step passes on what has happened since the last one.
func (r *run) step(ctx context.Context) {
	w := r.watches
	settingsSynced := w.settings.Synced()
	changed := r.source.read(w, settingsSynced)
	synced := settingsSynced && w.clusters.LocalSynced()
	starting := !r.serving
	if starting {
		complete := synced && !w.awaitsRemote()
		outage := !synced && r.restored && time.Now().After(r.deadline)
		if !complete && !outage {
			return
		}
		r.serving = true
		r.source.objects.Store(r.objects)
		r.report()
		r.helpers.Go(func() { r.reporter.Run(ctx) })
		r.helpers.Go(func() { r.source.keepSaved(ctx, r.journal, r.Log) })
	}
	if changed || starting {
		r.Gate.Generate(r.source.takeGenerated)
	}
	switch {
	case settingsSynced:
		// A rollback comes first, or a new replica would serve what was rolled back.
		rollback := w.rollback.Take()
		if !rollback.Empty() {
			r.followRollback(rollback)
		}
		r.objects.Submit(w.configs.Take())
		if !rollback.Empty() {
			r.refreshSubsets()
		}
	case starting:
		r.Gate.Apply(gate.Batch{Source: SourceName, Err: cmp.Or(w.err(), errNotListed)})
	}
}

// refreshSubsets keeps the labels that waves, fallbacks and a rollback still need.
func (r *run) refreshSubsets() {
	var older []*revision.Config
	for _, revision := range r.Rollout.History() {
		if revision.Latest || !revision.Serving && revision.Proxies == 0 {
			continue
		}
		if config, err := r.Rollout.Config(revision.Name); err == nil { // else it has just left the history
			older = append(older, config)
		}
	}
	if r.source.subsets.refresh(older) && r.serving {
		r.Gate.Generate(r.source.takeGenerated)
	}
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// replicaName is the Pod's name, with a suffix since servers may share a host.
func replicaName() string {
	host, _ := os.Hostname()
	return strings.TrimPrefix(notInNames.ReplaceAllString(strings.ToLower(host+"-"+rand.Text()[:5]), "-"), "-")
}
