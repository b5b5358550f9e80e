package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/kube/multicluster"
	"github.com/xdspilot/xdspilot/pilot/internal/kube/registry"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

const (
	journalName = "kubernetes"
	savePeriod  = time.Second
	// leastCompaction is the size of changes that is never worth a new first record.
	leastCompaction = 1 << 20
)

// record is an entry of the journal, which has what a restart during an outage
// needs beside the EnvoyConfigs that the gate saves. The first record is the
// whole state, and the others are changes to the clusters. They hold objects
// rather than resources, so that each cluster can take over from its own part
// when it answers.
type record struct {
	// Scope tells whether these are the objects that a server would watch.
	Scope          string                          `json:"scope,omitempty"`
	Clusters       []registry.Update               `json:"clusters"`
	ClusterSecrets map[string]*multicluster.Secret `json:"clusterSecrets,omitempty"`
	Certificates   map[string]*keyPair             `json:"certificates,omitempty"`
}

// unsaved is what has been read since the journal was last written.
type unsaved struct {
	// The lock is held while objects are taken in, so that a record is consistent.
	sync.Mutex

	updates []registry.Update
	// whole asks for a new first record. A changed Secret does, so that no old
	// key stays on the disk.
	whole          bool
	clusterSecrets map[string]*multicluster.Secret // all of them
}

func (u *unsaved) add(updates []registry.Update) {
	// The first listings make it whole, so nothing piles up before saving begins.
	if u.whole = u.whole || slices.ContainsFunc(updates, registry.Update.HasListing); !u.whole {
		u.updates = append(u.updates, updates...)
	}
}

func (s *Source) scope() string {
	o := s.options
	return fmt.Sprint(s.client.Server(), " ", o.ClusterID, " ", o.Namespace, o.ServiceNamespaces, o.ConfigNamespaces)
}

// restore loads the saved objects, if there are any, and connects to the remote
// clusters among them.
func (s *Source) restore(journal *state.Journal, w *watches) (bool, error) {
	encoded := journal.Records()
	records := make([]record, len(encoded))
	for i, data := range encoded {
		if err := json.Unmarshal(data, &records[i]); err != nil {
			return false, err
		}
	}
	if len(records) == 0 || records[0].Scope != s.scope() {
		return false, nil
	}
	for _, r := range records {
		for _, update := range r.Clusters {
			s.registry.Apply(update)
		}
	}
	s.certificates.apply(client.Everything(records[0].Certificates))
	s.unsaved.clusterSecrets = records[0].ClusterSecrets
	w.clusters.Reconcile(records[0].ClusterSecrets)
	return true, nil
}

// keepSaved writes the journal until ctx ends. It starts over once the changes
// outweigh the first record, so a change costs its own size on average.
func (s *Source) keepSaved(ctx context.Context, journal *state.Journal, log *zap.Logger) {
	ticker := time.NewTicker(savePeriod)
	defer ticker.Stop()
	for room := 0; ; {
		ending := ctx.Err() != nil
		next := s.takeRecord(room <= 0)
		data, err := json.Marshal(next)
		switch {
		case err != nil:
			log.Error("cannot save the state of Kubernetes", zap.Error(err))
			room = 0
		case next.Scope != "":
			journal.Replace([][]byte{data})
			room = max(len(data), leastCompaction)
		case len(next.Clusters) > 0:
			journal.Append(data)
			room -= len(data)
		}
		if ending {
			return
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

func (s *Source) takeRecord(whole bool) record {
	u := &s.unsaved
	u.Lock()
	defer u.Unlock()
	next := record{Clusters: u.updates}
	if whole || u.whole {
		next = record{s.scope(), s.registry.Contents(), u.clusterSecrets, s.certificates.contents()}
	}
	u.updates, u.whole = nil, false
	return next
}
