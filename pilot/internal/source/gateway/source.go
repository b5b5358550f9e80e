// Package gateway makes the Kubernetes Gateway API a source of config.
//
//	API server ─ watches ─ translate (krt) ─┬─ Sink.Submit, and revocations
//	                 └── fallbacks ─┘       ├─ deploy: each Gateway's Envoys
//	                                        └─ status
//
// The endpoints of backends come from the Kubernetes source, which must run too.
//
// # Guarantees
//
//   - Every replica translates and serves. One, elected by a Lease, writes to the cluster.
//   - A kind whose CRD is missing or too old counts as having no objects, with a warning.
//   - A team's object whose edit halts a rollout falls back to its last good version on every
//     replica, so that the edits of other teams can roll out without it.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/deploy"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/status"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// SourceName is the name of this source in the gate and in status.
const SourceName = "gateway-api"

var errNotListed = errors.New("the API server has not listed everything yet")

// Options configures a Source.
type Options struct {
	// Namespace is the server's own: that of the Lease, and of the fallbacks.
	Namespace string
	// ServiceNamespaces are those whose endpoints the server reads. It is empty for all.
	ServiceNamespaces []string
	// SyncTimeout bounds the wait at start for the API server, if there is saved config to serve.
	SyncTimeout time.Duration
	Envoys      deploy.Options
	// Rollout returns nil until something is served.
	Rollout func() *Rollout
	// Refusals returns the message of a NACK for each node cluster in which a proxy refuses something.
	Refusals func() map[string]string
	Log      *zap.Logger
}

// Rollout is where the fleet stands.
type Rollout struct {
	// Serving is what proxies have unless they are canaries, and Newest what the sources hold.
	Serving, Newest *source.Config
	Phase           api.Phase
	// Why is the reason for the phase, and Since when the rollout began.
	Why   string
	Since time.Time
}

// Source reads the Gateway API objects of a cluster.
type Source struct {
	options    Options
	client     *client.Client
	translator *translate.Translator
	synced     *source.Latch

	health     atomic.Pointer[source.Health]
	identities atomic.Pointer[[]string] // of the Envoys that are deployed, in order
	running    atomic.Pointer[run]      // set once the cluster has been listed
}

// New returns a source. It does not connect yet.
func New(c *client.Client, options Options) (*Source, error) {
	if options.Envoys.TokenAudience != "" {
		if _, err := options.Envoys.ReadCA(); err != nil {
			return nil, fmt.Errorf("reading the CA for the Envoys of Gateways: %w", err)
		}
	}
	s := &Source{
		options: options, client: c, synced: source.NewLatch(),
		translator: translate.New(translate.Options{Authenticated: options.Envoys.Authenticated, ServiceNamespaces: options.ServiceNamespaces}),
	}
	s.health.Store(&source.Health{Parts: []source.PartHealth{{Name: SourceName, Error: errNotListed.Error()}}})
	s.identities.Store(new([]string))
	return s, nil
}

// Describe implements [source.Source].
func (s *Source) Describe() source.Description {
	return source.Description{Kind: SourceName, Independent: true, Unguarded: true}
}

// Synced implements [source.Source].
func (s *Source) Synced() krt.Syncer { return s.synced }

// Health implements [source.Source].
func (s *Source) Health() source.Health { return *s.health.Load() }

// Dump implements [source.Dumper].
func (s *Source) Dump(limit int) []krt.CollectionDump {
	return s.translator.Dump(krt.DumpOptions{Limit: limit})
}

// Admits reports whether an identity is that of the Envoys that are deployed for some Gateway.
func (s *Source) Admits(identity string) bool {
	_, found := slices.BinarySearch(*s.identities.Load(), identity)
	return found
}

// CatchUp returns once the gate has what comes of the objects that the cluster has now, or at once
// while nothing is served.
func (s *Source) CatchUp(ctx context.Context) error {
	r := s.running.Load()
	if r == nil {
		return nil
	}
	for _, k := range kinds {
		// An object that differs at each of several listings is still on its way. One that was alike
		// once is done with, so that steady edits cannot keep this from returning.
		behind, err := r.behind(ctx, k)
		for pause := 10 * time.Millisecond; err == nil && len(behind) > 0; pause = min(2*pause, time.Second) {
			if !wake.Sleep(ctx, pause) {
				return ctx.Err()
			}
			var still []string
			still, err = r.behind(ctx, k)
			behind = slices.DeleteFunc(behind, func(key string) bool { return !slices.Contains(still, key) })
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("listing %s: %w", k.resource, err)
		}
	}
	return nil
}

// behind returns the keys of the objects that the cluster has in a newer state than the gate.
func (r *run) behind(ctx context.Context, k kind) (keys []string, err error) {
	listed := map[string]watched{}
	err = client.List(ctx, r.client, k.query(), func(o metav1.Object) {
		listed[client.Key(o)] = watched{&translate.Object{UID: o.GetUID(), Generation: o.GetGeneration()}, status.Observed{ResourceVersion: o.GetResourceVersion()}}
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, o := range listed {
		known := r.objects[k.name][key]
		if known == nil || known.UID != o.UID || known.Generation < o.Generation || k.core && known.ResourceVersion != o.ResourceVersion {
			keys = append(keys, key)
		}
	}
	for key := range r.objects[k.name] {
		if _, ok := listed[key]; !ok {
			keys = append(keys, key)
		}
	}
	return keys, err
}
