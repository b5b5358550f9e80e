package kube

import (
	"cmp"
	"context"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/envoyconfig"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/lease"
)

// tickPeriod is how often deadlines and status are looked at.
const tickPeriod = 250 * time.Millisecond

// run is the state of one call of Run, owned by its goroutine.
type run struct {
	sink source.Sink
	log  *zap.Logger

	source   *Source
	watches  *watches
	objects  *envoyconfig.Objects
	reporter *envoyconfig.Reporter
	helpers  sync.WaitGroup

	// restored says that there are saved objects. They are served if the local cluster has not
	// been listed by the deadline.
	restored bool
	deadline time.Time
	// ownsBucket says that the state directory has no objects of a run with other options.
	ownsBucket bool
	serving    bool // the gate has had a first batch
	// secrets has, by revision, the names of the secrets that it refers to. It is filled on demand.
	secrets map[string]map[string]bool
}

// Run feeds the gate until ctx ends. It may be called once.
func (s *Source) Run(ctx context.Context, sink source.Sink) error {
	r := &run{
		sink:     sink,
		log:      s.options.Log,
		source:   s,
		watches:  s.watch(nil),
		objects:  envoyconfig.NewObjects(sink),
		deadline: time.Now().Add(s.options.SyncTimeout),
	}
	defer r.watches.close()
	if err := r.restore(); err != nil {
		r.log.Warn("the saved state of Kubernetes is unreadable, so the API server must answer for the server to start", zap.Error(err))
	}
	r.reporter = envoyconfig.NewReporter(s.client, r.objects, lease.NewMember(s.client, s.options.Namespace, lease.EnvoyConfigs, lease.ReplicaName()), sink.Progress, s.certificateProblems)

	defer r.helpers.Wait()

	ticker := time.NewTicker(tickPeriod)
	defer ticker.Stop()
	var saving <-chan time.Time // nil until something is served
	for {
		select {
		case <-r.watches.wake:
			r.step(ctx)
		case <-ticker.C:
			if r.serving {
				s.certificates.dropUnused(r.usesSecret)
			}
			r.step(ctx)
			r.refreshSubsets()
			if r.serving && s.registry.Advance(time.Now()) {
				sink.SubmitLive(s.takeGenerated)
			}
			r.report()
		case <-saving:
			r.save()
		case <-ctx.Done():
			if r.serving {
				r.save()
			}
			return nil
		}
		if r.serving && saving == nil {
			r.save()
			saving = time.Tick(savePeriod)
		}
	}
}

// step passes on what has happened since the last one.
func (r *run) step(ctx context.Context) {
	w := r.watches
	// What was saved stands in for a namespace that is forbidden now, so that the others are followed.
	settingsSynced := w.settings.Synced() || r.restored && w.settings.Answered()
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
		r.helpers.Go(func() {
			r.objects.Run(ctx, func(ctx context.Context) (bool, error) { return envoyconfig.Defined(ctx, r.source.client, w.configs) })
		})
	}
	if changed || starting {
		r.sink.SubmitLive(r.source.takeGenerated)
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
		r.sink.Submit(source.Batch{Err: cmp.Or(w.err(), errNotListed)})
	}
	r.source.synced.Open()
}

// refreshSubsets keeps on endpoints the labels that older revisions in service balance by.
func (r *run) refreshSubsets() {
	if r.source.subsets.refresh(r.sink.InService()) && r.serving {
		r.sink.SubmitLive(r.source.takeGenerated)
	}
}
