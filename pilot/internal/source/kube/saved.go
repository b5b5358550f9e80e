package kube

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/multicluster"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/registry"
)

// The source's bucket in the state directory has what a restart during an outage needs, beside the
// EnvoyConfigs that the gate saves: one record, and a key for each object in the registry. It has
// objects rather than resources, so that each cluster can take over from its own when it answers.
const (
	recordKey  = "record"
	savePeriod = time.Second
)

// record is all that is saved outside the registry.
type record struct {
	// Scope tells whether the saved objects are those that a server would watch.
	Scope          string                          `json:"scope,omitempty"`
	ClusterSecrets map[string]*multicluster.Secret `json:"clusterSecrets,omitempty"`
	Certificates   map[string]*keyPair             `json:"certificates,omitempty"`
	SecretCAs      map[string]*keyPair             `json:"secretCAs,omitempty"`
	ConfigMapCAs   map[string]*keyPair             `json:"configMapCAs,omitempty"`
}

func (s *Source) scope() string {
	o := s.options
	return fmt.Sprint(s.client.Server(), " ", o.ClusterID, " ", o.Namespace, o.ServiceNamespaces, o.ConfigNamespaces) + o.ConfigSelector
}

// restore loads the saved objects, if there are any, and connects to the remote clusters among them.
func (r *run) restore() error {
	bucket, s := r.sink.Saved(), r.source
	if err := bucket.Migrate(fromJournal); err != nil || bucket.Get(recordKey) == nil {
		return err
	}
	var saved record
	if err := json.Unmarshal(bucket.Get(recordKey), &saved); err != nil || saved.Scope != s.scope() {
		return err
	}
	if err := s.registry.Restore(bucket.All()); err != nil {
		return err
	}
	s.certificates.restore(secretKeyPair, saved.Certificates)
	s.certificates.restore(secretCA, saved.SecretCAs)
	s.certificates.restore(configMapCA, saved.ConfigMapCAs)
	r.watches.clusters.Restored()
	r.watches.clusters.Reconcile(saved.ClusterSecrets)
	r.restored, r.ownsBucket = true, true
	return nil
}

// save writes what has changed. It does not wait for the disk.
func (r *run) save() {
	bucket, w, c := r.sink.Saved(), r.watches, r.source.certificates
	changes := r.source.registry.TakeUnsaved()
	if w.secretsChanged || !r.ownsBucket {
		changes[recordKey], _ = json.Marshal(record{ // it has only strings and bytes
			r.source.scope(), w.clusters.Secrets(), c.contents(secretKeyPair), c.contents(secretCA), c.contents(configMapCA),
		})
		defer bucket.Scrub() // so that no old private key stays on the disk
	}
	if !r.ownsBucket {
		bucket.Replace(changes)
	} else if len(changes) > 0 {
		bucket.Write(changes)
	}
	w.secretsChanged, r.ownsBucket = false, true
}

// fromJournal converts the journal of the state directory's first format. Each of its entries is a
// gzipped stream of JSON: a record, which is empty in all but the first, and then updates.
func fromJournal(entries [][]byte) (map[string][]byte, error) {
	var first json.RawMessage
	var updates []registry.Update
	for _, entry := range entries {
		text, err := gzip.NewReader(bytes.NewReader(entry))
		if err != nil {
			return nil, err
		}
		decoder := json.NewDecoder(text)
		var head json.RawMessage
		for err = decoder.Decode(&head); err == nil && decoder.More(); {
			updates = append(updates, registry.Update{})
			err = decoder.Decode(&updates[len(updates)-1])
		}
		if err != nil {
			return nil, err
		}
		if first == nil {
			first = head
		}
	}
	objects := registry.New(registry.Options{})
	objects.Apply(updates...)
	values := objects.TakeUnsaved()
	values[recordKey] = first
	return values, nil
}
