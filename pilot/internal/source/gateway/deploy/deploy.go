// Package deploy gives each Gateway its Envoys: a Deployment, a Service and a ServiceAccount, which
// the Gateway owns.
//
// Objects are applied server-side, so fields that others set stay, and again whenever one is edited
// or deleted. An object that the Gateway does not own is never touched.
package deploy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/keypair"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pushqueue"
)

// Options says how Envoys reach the server.
type Options struct {
	Server bootstrap.Address
	// CAFile has the CAs of the server's certificate.
	CAFile string
	// TokenAudience is empty if the server takes no tokens. Nothing is deployed then.
	TokenAudience string
	// Authenticated says that the server lets in no proxy without an identity.
	Authenticated bool
}

// Deploys reports whether a Gateway gets Envoys of its own.
func (o Options) Deploys(g *translate.Gateway) bool {
	return o.TokenAudience != "" && len(g.Parameters.Identities) == 0
}

// ReadCA returns the certificates in CAFile, without any key that is there too.
func (o Options) ReadCA() (string, error) {
	text, err := os.ReadFile(o.CAFile)
	if err != nil {
		return "", err
	}
	ca, _, err := keypair.Authority(string(text))
	if err != nil {
		return "", fmt.Errorf("%s: %w", o.CAFile, err)
	}
	return string(ca.GetValidationContext().GetTrustedCa().GetInlineBytes()), nil
}

// A Deployer keeps the objects of Gateways as they should be. One goroutine calls its methods.
type Deployer struct {
	options   Options
	client    *client.Client
	kinds     [kindCount]*client.Kind
	informers [kindCount]*client.Informer[owned]
	byName    [kindCount]map[string]*owned
	byGateway map[translate.ID][kindCount]*owned
	queued    map[translate.ID]revision
	queue     *pushqueue.Queue[translate.ID, job]

	mu       sync.Mutex
	failures map[translate.ID]string
	changed  []translate.ID // their failures have
}

// A revision is all that decides whether the objects of a Gateway need to be applied again.
type revision struct {
	gateway  *translate.Gateway
	ca       string
	contents [kindCount][sha256.Size]byte
}

// A job brings the objects of one Gateway up to date, or deletes them if it has no gateway.
type job struct {
	revision
	have [kindCount]*owned
}

// New starts the watches, and workers that run until Close.
func New(c *client.Client, watcher *client.Watcher, options Options) *Deployer {
	d := &Deployer{
		options: options, client: c, kinds: newKinds(),
		byGateway: map[translate.ID][kindCount]*owned{}, queued: map[translate.ID]revision{}, failures: map[translate.ID]string{},
	}
	for i, kind := range d.kinds {
		d.informers[i] = client.Watch(watcher, client.Query{Kind: kind, Labels: managedByLabel + "=" + client.Manager}, strip)
		d.byName[i] = map[string]*owned{}
	}
	d.queue = pushqueue.NewQueue(pushqueue.QueueConfig{Workers: 2}, func(_, newer job) job { return newer }, d.work)
	return d
}

// Close drops the work that waits. The context has ended.
func (d *Deployer) Close(ctx context.Context) { _ = d.queue.Shutdown(ctx) }

// Take returns the Gateways whose objects have changed since the last call.
func (d *Deployer) Take() []translate.ID {
	d.mu.Lock()
	changed := d.changed
	d.changed = nil
	d.mu.Unlock()
	for kind, informer := range d.informers {
		put := func(gateway translate.ID, o *owned) {
			all := d.byGateway[gateway]
			all[kind] = o
			if d.byGateway[gateway], changed = all, append(changed, gateway); all == [kindCount]*owned{} {
				delete(d.byGateway, gateway)
			}
		}
		for key, o := range client.Against(informer.Take(), d.byName[kind]) {
			if old := d.byName[kind][key]; old != nil {
				put(old.gateway, nil)
				delete(d.byName[kind], key)
			}
			if o != nil {
				put(o.gateway, o)
				d.byName[kind][key] = o
			}
		}
	}
	return changed
}

// Owners lists the Gateways that have objects.
func (d *Deployer) Owners() []translate.ID { return slices.Collect(maps.Keys(d.byGateway)) }

// Reconcile has the objects of a Gateway applied or, if g is nil, deleted. Those of a Gateway that
// is not accepted stay as they are, so that a mistake in it takes no Envoy away.
func (d *Deployer) Reconcile(id translate.ID, g *translate.Gateway, ca string) {
	if g != nil && !g.Conditions.True(translate.Accepted) {
		return
	}
	j := job{have: d.byGateway[id]}
	if g != nil && d.options.Deploys(g) {
		j.gateway, j.ca = g, ca
	}
	for kind, o := range j.have {
		if o != nil {
			j.contents[kind] = o.content
		}
	}
	if j.revision == d.queued[id] {
		return
	}
	if d.queued[id] = j.revision; j.revision == (revision{}) {
		delete(d.queued, id)
	}
	d.queue.Add(id, j, pushqueue.Normal)
}

// Resign drops the work that waits, as another replica does it now.
func (d *Deployer) Resign() {
	for id := range d.queued {
		d.queue.Forget(id)
	}
	clear(d.queued)
}

func (d *Deployer) work(ctx context.Context, id translate.ID, j job) (err error) {
	if j.gateway == nil {
		err = d.delete(ctx, j.have)
	} else {
		err = d.apply(ctx, j)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.failures[id]
	if delete(d.failures, id); err != nil {
		d.failures[id] = err.Error()
	}
	if d.failures[id] != before {
		d.changed = append(d.changed, id)
	}
	return err
}

func (d *Deployer) apply(ctx context.Context, j job) error {
	g := j.gateway
	text, err := bootstrapOf(g, d.options.Server, j.ca)
	if err != nil {
		return err
	}
	name := types.NamespacedName{Namespace: g.Namespace, Name: g.WorkloadName()}
	for kind, object := range [kindCount]any{serviceAccount(g), service(g), deployment(g, text, d.options.TokenAudience)} {
		if have := j.have[kind]; have == nil || have.name != name {
			err = d.checkFree(ctx, kind, name, g.ID)
		}
		if err == nil {
			err = d.client.Patch(ctx, d.kinds[kind], types.ApplyPatchType, name, object)
		}
		if err != nil {
			return fmt.Errorf("applying %s %s: %w", kindNames[kind], name, err)
		}
	}
	return nil
}

// checkFree fails if an object has the name and is not the Gateway's.
func (d *Deployer) checkFree(ctx context.Context, kind int, name types.NamespacedName, gateway translate.ID) error {
	found, err := d.client.Request(http.MethodGet, d.kinds[kind], name.Namespace).Name(name.Name).Timeout(client.RequestTimeout).Do(ctx).Get()
	if apierrors.IsNotFound(err) {
		return nil
	}
	if object, ok := found.(metav1.Object); ok {
		if owner, _ := gatewayOf(object); owner != gateway {
			return fmt.Errorf("it exists already, and %s does not own it", gateway)
		}
	}
	return err
}

func (d *Deployer) delete(ctx context.Context, have [kindCount]*owned) error {
	for kind, o := range have {
		if o != nil {
			if err := d.client.Delete(ctx, d.kinds[kind], o.name, o.uid); err != nil {
				return fmt.Errorf("deleting %s %s: %w", kindNames[kind], o.name, err)
			}
		}
	}
	return nil
}

// State returns the addresses of a Gateway, and why its Envoys take no traffic there, if so.
func (d *Deployer) State(g *translate.Gateway) (addresses []string, _ *translate.Fault) {
	requested := requestedAddresses(g)
	if !d.options.Deploys(g) {
		if d.options.Authenticated && len(g.Parameters.Identities) == 0 {
			return nil, translate.Faultf(gatewayv1.GatewayReasonNoResources,
				"Envoys cannot be deployed, as the server has no --token-audience; to run your own, give their identities in the parameters")
		}
		return requested, nil
	}
	have := d.byGateway[g.ID]
	addresses, envoys := cmp.Or(have[services], &owned{}).addresses, cmp.Or(have[deployments], &owned{})
	d.mu.Lock()
	failure := d.failures[g.ID]
	d.mu.Unlock()
	lacking := slices.IndexFunc(requested, func(address string) bool { return !slices.Contains(addresses, address) })
	switch {
	case failure != "":
		return addresses, translate.Faultf(gatewayv1.GatewayReasonNoResources, "%s", failure)
	case lacking >= 0 && len(requested) > 1:
		return addresses, translate.Faultf(gatewayv1.GatewayReasonAddressNotUsable, "a Service can ask its load balancer for only one address")
	case lacking >= 0 && addresses != nil:
		return addresses, translate.Faultf(gatewayv1.GatewayReasonAddressNotUsable, "Service %s has another address than %s", g.WorkloadName(), requested[0])
	case addresses == nil:
		return nil, translate.Faultf(gatewayv1.GatewayReasonAddressNotAssigned,
			"Service %s has no address yet; in a cluster without load balancers, set the parameter serviceType", g.WorkloadName())
	case !envoys.available:
		return addresses, translate.Faultf(gatewayv1.GatewayReasonNoResources, "Deployment %s has no Envoy that is ready%s", g.WorkloadName(), envoys.failure)
	}
	return addresses, nil
}
