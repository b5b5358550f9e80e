package kube

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/kube/multicluster"
	"github.com/xdspilot/xdspilot/pilot/internal/kube/registry"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

const savedName = "kubernetes"

// saved is what a restart during an outage needs, beside the EnvoyConfigs that
// the gate saves. It holds objects rather than resources, so that each cluster
// can take over from its own part when it answers.
type saved struct {
	// Scope tells whether these are the objects that a server would watch.
	Scope          string
	Clusters       []registry.Update
	ClusterSecrets map[string]*multicluster.Secret
	Certificates   map[string]*keyPair
}

func (s *Source) scope() string {
	o := s.options
	return fmt.Sprint(s.client.Server(), " ", o.ClusterID, " ", o.Namespace, o.ServiceNamespaces, o.ConfigNamespaces)
}

// restore loads the saved objects, if there are any, and connects to the remote
// clusters among them.
func (s *Source) restore(dir *state.Dir, w *watches) bool {
	data, ok := dir.Read(savedName)
	if !ok {
		return false
	}
	var content saved
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&content); err != nil {
		dir.Discard(savedName, err)
		return false
	}
	if content.Scope != s.scope() {
		return false
	}
	s.registry.Apply(content.Clusters...)
	s.certificates.apply(client.Everything(content.Certificates))
	s.setClusterSecrets(w, content.ClusterSecrets)
	return true
}

// keepSaved saves after each signal on changed, and once more when ctx ends.
// Saving costs the size of the clusters, so the pause grows with the time taken.
func (s *Source) keepSaved(ctx context.Context, dir *state.Dir, changed <-chan struct{}, log *zap.Logger) {
	for {
		select {
		case <-changed:
		case <-ctx.Done():
			if len(changed) == 0 {
				return
			}
			<-changed
		}
		started := time.Now()
		if err := s.save(dir); err != nil {
			log.Error("cannot save the state of Kubernetes", zap.Error(err))
		}
		select {
		case <-time.After(max(time.Second, 50*time.Since(started))):
		case <-ctx.Done():
		}
	}
}

func (s *Source) save(dir *state.Dir) error {
	s.reading.Lock()
	content := saved{
		Scope:          s.scope(),
		Clusters:       s.registry.Contents(),
		ClusterSecrets: s.clusterSecrets,
		Certificates:   s.certificates.contents(),
	}
	s.reading.Unlock()
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(content); err != nil {
		return err
	}
	_ = dir.Write(savedName, encoded.Bytes()) // dir reports a failure, and retries
	return nil
}
