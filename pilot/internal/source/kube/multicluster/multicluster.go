// Package multicluster watches the local cluster, and the remote ones whose
// kubeconfigs are in Secrets.
//
// A cluster's endpoints go only when its Secret does. They stay while it is out
// of reach, while a new kubeconfig syncs, and when a new kubeconfig is refused.
package multicluster

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// listedAfterLeaving is how long a cluster that has left still shows as closed.
const listedAfterLeaving = 10 * time.Minute

// Secret holds kubeconfigs by cluster id.
type Secret struct {
	Kubeconfigs map[string][]byte
}

// Secrets follows the Secrets that describe remote clusters.
type Secrets struct {
	// A selector cannot say "or", so each label has its own informer.
	informers []*client.Informer[Secret]
	byLabel   []map[string]*Secret
}

// WatchSecrets starts watching the cluster Secrets of a namespace. For optional,
// see [client.Query].
func WatchSecrets(w *client.Watcher, namespace string, optional func(error) bool) *Secrets {
	s := &Secrets{}
	for _, label := range []string{"xdspilot.dev/cluster=true", "istio/multiCluster=true"} {
		query := client.Query{Kind: client.Secrets(), Namespaces: []string{namespace}, Labels: label, Optional: optional}
		s.informers = append(s.informers, client.Watch(w, query, func(secret *corev1.Secret) *Secret { return &Secret{secret.Data} }))
		s.byLabel = append(s.byLabel, map[string]*Secret{})
	}
	return s
}

// Take returns all the Secrets if any has changed since the last call, or else nil.
func (s *Secrets) Take() map[string]*Secret {
	changed := false
	for i, informer := range s.informers {
		changes := informer.Take()
		changes.ApplyTo(s.byLabel[i])
		changed = changed || !changes.Empty()
	}
	if !changed {
		return nil
	}
	all := map[string]*Secret{}
	for _, secrets := range s.byLabel {
		maps.Copy(all, secrets)
	}
	return all
}

// Options configures a Set.
type Options struct {
	// Local is the id of the cluster that the server runs in.
	Local string
	// Namespaces limits the Services that are watched. Empty means all.
	Namespaces []string
	// Timeout is how long a cluster may sync before it is no longer waited for.
	Timeout time.Duration
	// Notify is called when Take may have something new. It must not block.
	Notify func()
}

// Set is the clusters being watched. It is not safe for concurrent use.
type Set struct {
	options  Options
	secrets  map[string]*Secret
	members  map[string]*member
	removals []string // the clusters that have left since the last Take
	// duplicates reports the ids that more than one Secret has.
	duplicates []string
}

type credential struct {
	secret     string
	kubeconfig []byte
}

// NewSet starts watching the local cluster. Close closes its client.
func NewSet(local *client.Client, options Options) *Set {
	s := &Set{options: options}
	s.members = map[string]*member{options.Local: {id: options.Local, next: s.open(local, options.Local), behind: time.Now()}}
	return s
}

func (s *Set) open(c *client.Client, id string) *connection {
	return &connection{registry.Watch(c.NewWatcher(s.options.Notify), id, s.options.Namespaces), c}
}

// Restored tells the set that saved Services stand in for what it cannot list. A namespace that the
// local cluster forbids then no longer holds up the others.
func (s *Set) Restored() { s.members[s.options.Local].restored = true }

// Reconcile makes the remote clusters those that secrets describe.
func (s *Set) Reconcile(secrets map[string]*Secret) {
	s.secrets = secrets
	wanted := s.credentials(secrets)
	for id, m := range s.members {
		if _, stays := wanted[id]; !stays && id != s.options.Local && m.left.IsZero() {
			m.close()
			s.members[id] = &member{id: id, credential: credential{secret: m.secret}, left: time.Now()}
			s.removals = append(s.removals, id)
		}
	}
	for id, c := range wanted {
		m := s.members[id]
		if m == nil || !m.left.IsZero() {
			m = &member{id: id}
			s.members[id] = m
		} else if bytes.Equal(m.kubeconfig, c.kubeconfig) {
			m.secret = c.secret
			continue
		}
		m.credential = c
		var remote *client.Client
		if remote, m.refused = connect(c.kubeconfig); m.refused == nil {
			m.next.close()
			m.next, m.behind = s.open(remote, id), time.Now()
		}
	}
}

// Secrets returns what Reconcile was last given.
func (s *Set) Secrets() map[string]*Secret { return s.secrets }

// credentials returns the kubeconfig of each remote cluster. It skips the local cluster's
// id, so that one set of Secrets can be installed in every cluster.
func (s *Set) credentials(secrets map[string]*Secret) map[string]credential {
	credentials := map[string]credential{}
	s.duplicates = nil
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		for id, kubeconfig := range secrets[name].Kubeconfigs {
			if first, taken := credentials[id]; taken {
				s.duplicates = append(s.duplicates, fmt.Sprintf("Secret %s: cluster %q is ignored: Secret %s has it too", name, id, first.secret))
			} else if id != s.options.Local {
				credentials[id] = credential{name, kubeconfig}
			}
		}
	}
	return credentials
}

// Take returns what has changed in the clusters since the last call.
func (s *Set) Take() []registry.Update {
	updates := map[string]registry.Update{}
	for _, id := range s.removals {
		updates[id] = registry.Removal(id)
	}
	s.removals = nil
	for id, m := range s.members {
		if !m.left.IsZero() && time.Since(m.left) > listedAfterLeaving {
			delete(s.members, id)
		}
		m.advance()
		if m.current != nil {
			if update, changed := m.current.Take(); changed {
				updates[id] = update
			}
		}
	}
	return slices.Collect(maps.Values(updates))
}

// LocalSynced reports whether Take has returned the local cluster's first listing.
func (s *Set) LocalSynced() bool { return s.members[s.options.Local].current != nil }

// Statuses lists the clusters as of the last Take, the local one first and the
// rest by id.
func (s *Set) Statuses() []Status {
	statuses := []Status{s.members[s.options.Local].status(s.options.Timeout)}
	for _, id := range slices.Sorted(maps.Keys(s.members)) {
		if id != s.options.Local {
			statuses = append(statuses, s.members[id].status(s.options.Timeout))
		}
	}
	return statuses
}

// Warnings lists what is ignored or missing without putting a cluster behind.
func (s *Set) Warnings() []string {
	warnings := slices.Clone(s.duplicates)
	for id, m := range s.members {
		if m.current == nil {
			continue
		}
		if err := m.current.NodesWaived(); err != nil {
			warnings = append(warnings, fmt.Sprintf("cluster %s: endpoints have no region: %v", id, err))
		}
		for _, namespace := range m.current.DeletedNamespaces() {
			warnings = append(warnings, fmt.Sprintf("cluster %s: --service-namespace %s has been deleted", id, namespace))
		}
	}
	slices.Sort(warnings)
	return warnings
}

// Close ends all watches.
func (s *Set) Close() {
	for _, m := range s.members {
		m.close()
	}
}
