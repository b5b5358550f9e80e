package multicluster

import (
	"cmp"
	"errors"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// SyncStatus is how far a cluster's watches have got.
type SyncStatus string

const (
	// Syncing clusters are being listed, or have just gone out of reach.
	Syncing SyncStatus = "syncing"
	// Synced clusters are up to date.
	Synced SyncStatus = "synced"
	// Timeout clusters have been syncing for too long. They are still tried.
	Timeout SyncStatus = "timeout"
	// Closed clusters are not watched: they left, or their kubeconfig was refused.
	Closed SyncStatus = "closed"
)

// Status describes one cluster.
type Status struct {
	ID string `json:"id"`
	// SecretName is "namespace/name", and empty for the local cluster.
	SecretName string     `json:"secretName"`
	SyncStatus SyncStatus `json:"syncStatus"`
	Error      string     `json:"error,omitempty"`
}

// connection is the watches made with one kubeconfig.
type connection struct {
	*registry.Feed

	client *client.Client
}

func (c *connection) close() {
	if c != nil {
		c.Close()
		c.client.Close()
	}
}

// member is one cluster. Its endpoints stay as they are until a connection has
// listed everything, and then change in one step.
type member struct {
	id string
	credential

	current *connection // has synced, and feeds the registry
	next    *connection // replaces current once it has synced
	refused error       // what is wrong with the newest kubeconfig
	// restored means that the registry has saved objects of this cluster.
	restored bool
	// behind is when the member was last up to date, or zero if it is now.
	behind time.Time
	// left is when its Secret went, or zero.
	left time.Time
}

// advance promotes a connection that has synced, and notes when the member
// falls behind.
func (m *member) advance() {
	if m.next != nil && (m.next.Synced() || m.restored && m.next.Answered()) {
		m.current.close()
		m.current, m.next = m.next, nil
	}
	switch {
	case m.next == nil && m.current != nil && m.current.Err() == nil:
		m.behind = time.Time{}
	case m.behind.IsZero():
		m.behind = time.Now()
	}
}

func (m *member) close() {
	m.current.close()
	m.next.close()
	m.current, m.next = nil, nil
}

func (m *member) status(timeout time.Duration) Status {
	s := Status{ID: m.id, SecretName: m.secret}
	err := m.refused
	newest := cmp.Or(m.next, m.current)
	switch {
	case newest == nil:
		s.SyncStatus = Closed
	case m.behind.IsZero():
		s.SyncStatus = Synced
	case time.Since(m.behind) < timeout:
		s.SyncStatus, err = Syncing, cmp.Or(err, newest.Err())
	default:
		s.SyncStatus, err = Timeout, cmp.Or(err, newest.Err(), errors.New("the API server does not answer"))
	}
	if err != nil {
		s.Error = err.Error()
	}
	return s
}
