package gateway

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/deploy"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/status"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/lease"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const (
	// tickPeriod is how often the rollout and the Lease are looked at, and slowPeriod the proxies and the CA.
	tickPeriod, slowPeriod = 250 * time.Millisecond, 5 * time.Second

	// identitiesKey has, in the state directory, the identities to admit after a restart during an outage.
	identitiesKey = "identities"
)

// run is the state of one call of Run. Its goroutine owns it, and locks mu to let CatchUp read.
type run struct {
	*Source
	sink      source.Sink
	deadline  time.Time // for the first listing
	watcher   *client.Watcher
	informers map[string]*client.Informer[watched] // by kind
	member    *lease.Member
	deployer  *deploy.Deployer
	writer    *status.Writer
	fallbacks *fallbacks
	blame     *blame
	report

	mu      sync.Mutex
	objects map[string]map[string]*watched // by kind and key; nil until they have been listed
}

// Run feeds the gate until ctx ends.
func (s *Source) Run(ctx context.Context, sink source.Sink) error {
	news := wake.NewSignal()
	r := s.start(sink, news.Notify)
	var leasing sync.WaitGroup
	leasing.Go(func() { r.member.Run(ctx) })
	defer func() {
		r.watcher.Close()
		r.deployer.Close(ctx)
		r.writer.Close(ctx)
		r.fallbacks.close(ctx)
		leasing.Wait()
	}()
	ticks, slowTicks := time.Tick(tickPeriod), time.Tick(slowPeriod)
	for {
		select {
		case <-news:
		case <-ticks:
		case <-slowTicks:
			r.lookAround()
		case <-ctx.Done():
			return nil
		}
		r.step()
		s.health.Store(r.currentHealth())
	}
}

func (s *Source) start(sink source.Sink, notify func()) *run {
	r := &run{
		Source: s, sink: sink, deadline: time.Now().Add(s.options.SyncTimeout), report: newReport(),
		watcher: s.client.NewWatcher(notify), informers: map[string]*client.Informer[watched]{},
		member: lease.NewMember(s.client, s.options.Namespace, lease.Gateways, lease.ReplicaName()),
	}
	clientKinds := map[string]*client.Kind{}
	for _, k := range kinds {
		query := k.query()
		query.Optional = apierrors.IsNotFound // there is no CRD, or it lacks this version
		r.informers[k.name], clientKinds[k.name] = client.Watch(r.watcher, query, strip), query.Kind
	}
	r.deployer, r.writer = deploy.New(s.client, r.watcher, s.options.Envoys), status.NewWriter(s.client, clientKinds)
	r.fallbacks, r.blame = newFallbacks(s.client, r.watcher, s.options.Namespace), newBlame(sink.Saved())
	s.identities.Store(new(strings.Fields(string(sink.Saved().Get(identitiesKey)))))
	r.lookAround()
	return r
}

// step passes on what has happened since the last one.
func (r *run) step() {
	if !r.watcher.Synced() {
		if !r.synced.HasSynced() && time.Now().After(r.deadline) {
			r.sink.Submit(source.Batch{Err: cmp.Or(r.watcher.Err(), errNotListed)})
			r.synced.Open()
		}
		return
	}
	r.followRollout() // first, so that an edit which has rolled out is not taken for part of the next
	r.translate()
	r.followRollout()
	r.publish()
}

// translate gives the gate what comes of the changes to the objects.
func (r *run) translate() {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := r.objects == nil
	changes := r.takeChanges()
	if len(changes) == 0 && !first {
		return
	}
	result := r.translator.Apply(changes)
	r.noteOutcomes(result.Outcomes, first)
	if live := result.Revocations; len(live.Set)+len(live.Removed) > 0 {
		r.sink.SubmitLive(func() source.LiveBatch { return live })
	}
	if batch := result.Documents; len(batch.Changed)+len(batch.Removed) > 0 || first {
		batch.Complete = first
		r.sink.Submit(batch)
		for _, d := range batch.Changed {
			r.unaccepted[d.Name] = ""
		}
	}
	r.synced.Open()
	r.running.Store(r)
}

// takeChanges returns the objects to translate again, with nil for those that were deleted.
func (r *run) takeChanges() map[translate.ID]*translate.Object {
	first := r.objects == nil
	if first {
		r.objects = map[string]map[string]*watched{}
	}
	before := map[translate.ID]*translate.Object{}
	touch := func(id translate.ID) {
		if _, seen := before[id]; !seen {
			before[id] = r.toTranslate(id)
		}
	}
	r.fallbacks.take(func(old, now *fallback) {
		id := cmp.Or(old, now).Object
		touch(id)
		if r.dirty[id] = true; now == nil && old.Reason == reasonHalted {
			r.blame.noteEdit(id, before[id]).retried = old
		}
	})
	for _, k := range kinds {
		if first {
			r.objects[k.name] = map[string]*watched{}
		}
		known := r.objects[k.name]
		for key, now := range client.Against(r.informers[k.name].Take(), known) {
			id, old := k.id(key), known[key]
			if !k.core {
				r.dirty[id] = true
			}
			if old != nil && now != nil && !k.core && old.UID == now.UID && old.Generation == now.Generation {
				old.Observed = now.Observed // the spec is the same
				continue
			}
			touch(id)
			if known[key] = now; now == nil {
				delete(known, key)
			}
		}
	}
	changes := make(map[translate.ID]*translate.Object, len(before))
	for id, old := range before {
		if changes[id] = r.toTranslate(id); ofTeam(id) && !first && !r.isForeignSet(cmp.Or(changes[id], old)) {
			r.blame.noteEdit(id, old)
		}
	}
	return changes
}

// isForeignSet reports whether an object, which may be nil, is a ListenerSet of another controller's Gateway.
func (r *run) isForeignSet(o *translate.Object) bool {
	return o != nil && o.Kind == translate.KindListenerSet && r.gateways[translate.GatewayOfSet(o)] == nil
}

func (r *run) object(id translate.ID) *watched { return r.objects[id.Kind][id.Key()] }

// standing returns an object as the cluster has it, and its fallback. Either may be nil.
func (r *run) standing(id translate.ID) (*translate.Object, *fallback) {
	return cmp.Or(r.object(id), &watched{}).Object, r.fallbacks.of(id)
}

func (r *run) toTranslate(id translate.ID) *translate.Object {
	o, fallback := r.standing(id)
	return fallback.apply(o)
}

// admit lets in the Envoys of the Gateways that there are now.
func (r *run) admit() {
	var identities []string
	for _, g := range r.gateways {
		if r.options.Envoys.Deploys(g) {
			identities = append(identities, g.Identity())
		}
	}
	if slices.Sort(identities); !slices.Equal(identities, *r.identities.Load()) {
		r.identities.Store(&identities)
		r.sink.Saved().Put(identitiesKey, []byte(strings.Join(identities, " ")))
	}
}

// missingCRDs says which kinds the cluster does not have in the version that is read, or is empty.
func (r *run) missingCRDs() string {
	var missing []string
	for _, k := range kinds {
		if r.informers[k.name].Missing() {
			missing = append(missing, k.name)
		}
	}
	if missing == nil {
		return ""
	}
	return fmt.Sprintf("these kinds are not served, as their CRDs are missing or have no version v1: %s; install those of Gateway API %s",
		strings.Join(missing, ", "), apiRelease)
}

func (r *run) currentHealth() *source.Health {
	part := source.PartHealth{Name: SourceName, Synced: r.synced.HasSynced()}
	if err := r.watcher.Err(); err != nil {
		part.Error = err.Error()
	} else if r.objects == nil {
		part.Error = errNotListed.Error()
	}
	warnings := append(r.fallbacks.warnings(), r.missingCRDs(), r.writer.Warning(), r.caProblem)
	if err := r.member.Err(); err != nil && part.Error == "" {
		warnings = append(warnings, fmt.Sprintf("Gateways get no Envoys and no status: renewing the Lease: %v", err))
	}
	return &source.Health{Parts: []source.PartHealth{part}, Warnings: slices.DeleteFunc(warnings, func(w string) bool { return w == "" })}
}
