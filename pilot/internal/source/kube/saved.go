package kube

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/multicluster"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

const (
	savePeriod = time.Second
	// leastCompaction is the size of changes that is never worth a new first record.
	leastCompaction = 256 << 10
)

// record is an entry of the journal, which has what a restart during an outage
// needs beside the EnvoyConfigs that the gate saves. The first record is the
// whole state, and the others are changes to the clusters. They hold objects
// rather than resources, so that each cluster can take over from its own part
// when it answers.
type record struct {
	// Scope tells whether these are the objects that a server would watch.
	Scope          string                          `json:"scope,omitempty"`
	ClusterSecrets map[string]*multicluster.Secret `json:"clusterSecrets,omitempty"`
	Certificates   map[string]pemData              `json:"certificates,omitempty"`
	SecretCAs      map[string]pemData              `json:"secretCAs,omitempty"`
	ConfigMapCAs   map[string]pemData              `json:"configMapCAs,omitempty"`

	updates []registry.Update
}

// encode writes the record and then each update as JSON. Compressing them one
// by one keeps the text of a large cluster out of memory.
func (r *record) encode(compressor *gzip.Writer) ([]byte, error) {
	var data bytes.Buffer
	compressor.Reset(&data)
	encoder := json.NewEncoder(compressor)
	err := encoder.Encode(r)
	for _, update := range r.updates {
		err = cmp.Or(err, encoder.Encode(update))
	}
	err = cmp.Or(err, compressor.Close())
	return data.Bytes(), err
}

func (r *record) decode(data []byte) error {
	text, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(text)
	for err = decoder.Decode(r); err == nil && decoder.More(); {
		r.updates = append(r.updates, registry.Update{})
		err = decoder.Decode(&r.updates[len(r.updates)-1])
	}
	return err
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
		if err := records[i].decode(data); err != nil {
			return false, err
		}
	}
	if len(records) == 0 || records[0].Scope != s.scope() {
		return false, nil
	}
	var updates []registry.Update
	for _, r := range records {
		updates = append(updates, r.updates...)
	}
	s.registry.Apply(updates...)
	s.certificates.restore(secretKeyPair, records[0].Certificates)
	s.certificates.restore(secretCA, records[0].SecretCAs)
	s.certificates.restore(configMapCA, records[0].ConfigMapCAs)
	w.clusters.Restored()
	s.unsaved.clusterSecrets = records[0].ClusterSecrets
	w.clusters.Reconcile(records[0].ClusterSecrets)
	return true, nil
}

// keepSaved writes the journal until ctx ends. It starts over once the changes
// outweigh the first record, so a change costs its own size on average.
func (s *Source) keepSaved(ctx context.Context, journal *state.Journal, log *zap.Logger) {
	ticker := time.NewTicker(savePeriod)
	defer ticker.Stop()
	compressor, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for an unknown level
	room := 0
	save := func() {
		next := s.takeRecord(room <= 0)
		if next == nil {
			return
		}
		switch data, err := next.encode(compressor); {
		case err != nil:
			log.Error("cannot save the state of Kubernetes", zap.Error(err))
			room = 0
		case next.Scope != "":
			journal.Replace([][]byte{data})
			room = max(len(data), leastCompaction)
		default:
			journal.Append(data)
			room -= len(data)
		}
	}
	for save(); ctx.Err() == nil; save() {
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}

// takeRecord returns nil if there is nothing to save.
func (s *Source) takeRecord(whole bool) (next *record) {
	u := &s.unsaved
	u.Lock()
	defer u.Unlock()
	if whole || u.whole {
		c := s.certificates
		next = &record{s.scope(), u.clusterSecrets, c.contents(secretKeyPair), c.contents(secretCA), c.contents(configMapCA), s.registry.Contents()}
	} else if len(u.updates) > 0 {
		next = &record{updates: u.updates}
	}
	u.updates, u.whole = nil, false
	return next
}
