// Package lease tells a replica which replicas are alive, and whether it leads.
//
// Each replica renews a Lease of its own, and one also holds a Lease that all
// compete for. A Lease is dead once this replica has seen it unchanged for its
// whole duration, so clocks need not agree. Two replicas may both lead for a
// moment: what a leader does must be safe to do twice.
//
// client-go's leaderelection knows nothing of the other replicas, and would
// link the whole clientset.
package lease

import (
	"context"
	"crypto/rand"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// A Job is something that one replica does for all. Each has Leases of its own.
type Job struct{ leaderLease, label string }

// The jobs.
var (
	EnvoyConfigs = Job{"xdspilot", "xdspilot.dev/lease"}
	Gateways     = Job{"xdspilot-gateway", "xdspilot.dev/gateway-lease"}
)

const (
	duration    = 15 * time.Second
	renewPeriod = duration / 5
)

// Member is one replica's part in the group.
type Member struct {
	Job
	client          *client.Client
	kind            *client.Kind
	namespace, name string
	sightings       map[string]sighting // by Lease; used by Run alone

	mu    sync.Mutex
	group Group
	err   error
}

// Group is what a member knows of the replicas.
type Group struct {
	// Replicas were alive at Listed, and are in order. It is nil until this one has joined.
	Replicas []string
	Listed   time.Time
	leader   bool
}

// Leads reports whether the member leads. Without a renewal it stops doing so
// before another can take over.
func (g Group) Leads() bool { return g.leader && time.Since(g.Listed) < duration-renewPeriod }

// sighting is when a version of a Lease was first seen.
type sighting struct {
	version string
	at      time.Time
}

// NewMember returns a member whose name is unique, and fit for an object's name.
func NewMember(c *client.Client, namespace string, job Job, name string) *Member {
	kind := client.NewKind(coordinationv1.SchemeGroupVersion, "leases", &coordinationv1.Lease{}, &coordinationv1.LeaseList{})
	return &Member{Job: job, client: c, kind: kind, namespace: namespace, name: name}
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// ReplicaName returns the Pod's name, with a suffix since servers may share a host.
func ReplicaName() string {
	host, _ := os.Hostname()
	return strings.TrimPrefix(notInNames.ReplaceAllString(strings.ToLower(host+"-"+rand.Text()[:5]), "-"), "-")
}

// Name returns the member's name.
func (m *Member) Name() string { return m.name }

// Group returns the replicas as of the last renewal.
func (m *Member) Group() Group {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.group
}

// Err returns why the last renewal failed, or nil.
func (m *Member) Err() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.err
}

// Run takes part until ctx ends, and then gives up its Leases, so that the
// others need not wait for them to expire.
func (m *Member) Run(ctx context.Context) {
	ticker := time.NewTicker(renewPeriod)
	defer ticker.Stop()
	for {
		started := time.Now()
		replicas, leads, err := m.renew(ctx)
		m.mu.Lock()
		if m.err = err; err == nil {
			m.group = Group{Replicas: replicas, Listed: started, leader: leads}
		}
		m.mu.Unlock()

		select {
		case <-ticker.C:
		case <-ctx.Done():
			m.leave(context.WithoutCancel(ctx))
			return
		}
	}
}

func (m *Member) renew(ctx context.Context) (replicas []string, leads bool, err error) {
	own := types.NamespacedName{Namespace: m.namespace, Name: m.leaderLease + "-replica-" + m.name}
	if err := m.client.Patch(ctx, m.kind, types.ApplyPatchType, own, m.held(own.Name)); err != nil {
		return nil, false, err
	}
	leases, err := m.list(ctx)
	if err != nil {
		return nil, false, err
	}
	if leads, err = m.compete(ctx, leases[m.leaderLease]); err != nil {
		return nil, false, err
	}
	delete(leases, m.leaderLease)
	for _, name := range slices.Sorted(maps.Keys(leases)) {
		if lease := leases[name]; !m.expired(lease) {
			replicas = append(replicas, holder(lease))
		} else if leads {
			m.delete(ctx, lease)
		}
	}
	return replicas, leads, nil
}

// compete renews the leader's Lease if it is ours, and takes it if it is free.
func (m *Member) compete(ctx context.Context, current *coordinationv1.Lease) (bool, error) {
	ours := m.held(m.leaderLease)
	request := m.client.Request(http.MethodPost, m.kind, m.namespace)
	if current != nil {
		if holder(current) != m.name && !m.expired(current) {
			return false, nil
		}
		ours.ResourceVersion = current.ResourceVersion // of two who try, one gets a conflict
		request.Verb(http.MethodPut).Name(m.leaderLease)
	}
	err := request.Timeout(client.RequestTimeout).Body(ours).Do(ctx).Error()
	switch {
	case apierrors.IsConflict(err):
		return false, nil
	case apierrors.IsAlreadyExists(err):
		// Most likely another replica was first. But a Lease without our label
		// would never be listed, so never be seen to expire, and nobody would lead.
		name := types.NamespacedName{Namespace: m.namespace, Name: m.leaderLease}
		labelled := map[string]any{"metadata": map[string]any{"labels": ours.Labels}}
		return false, m.client.Patch(ctx, m.kind, types.MergePatchType, name, labelled)
	}
	return err == nil, err
}

func (m *Member) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	leases, _ := m.list(ctx) // what cannot be deleted expires
	for _, lease := range leases {
		if holder(lease) == m.name {
			m.delete(ctx, lease)
		}
	}
}

func (m *Member) list(ctx context.Context) (map[string]*coordinationv1.Lease, error) {
	var list coordinationv1.LeaseList
	request := m.client.Request(http.MethodGet, m.kind, m.namespace).Param("labelSelector", m.label)
	if err := request.Timeout(client.RequestTimeout).Do(ctx).Into(&list); err != nil {
		return nil, err
	}
	leases, sightings := map[string]*coordinationv1.Lease{}, map[string]sighting{}
	for _, lease := range list.Items {
		seen := m.sightings[lease.Name]
		if seen.version != lease.ResourceVersion {
			seen = sighting{lease.ResourceVersion, time.Now()}
		}
		leases[lease.Name], sightings[lease.Name] = &lease, seen
	}
	m.sightings = sightings
	return leases, nil
}

// delete removes a Lease unless it has been renewed since. The next round
// makes up for a failure.
func (m *Member) delete(ctx context.Context, lease *coordinationv1.Lease) {
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &lease.ResourceVersion}}
	m.client.Request(http.MethodDelete, m.kind, m.namespace).Name(lease.Name).Timeout(client.RequestTimeout).Body(options).Do(ctx)
}

func (m *Member) expired(lease *coordinationv1.Lease) bool {
	return time.Since(m.sightings[lease.Name].at) >= duration
}

// held returns a Lease that this member has just renewed.
func (m *Member) held(name string) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{m.label: "true"}},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       &m.name,
			LeaseDurationSeconds: new(int32(duration / time.Second)),
			RenewTime:            new(metav1.NowMicro()),
		},
	}
}

func holder(lease *coordinationv1.Lease) string {
	if lease.Spec.HolderIdentity == nil {
		return ""
	}
	return *lease.Spec.HolderIdentity
}
