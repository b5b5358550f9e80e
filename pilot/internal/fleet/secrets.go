package fleet

import (
	"context"
	"errors"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
)

// When a certificate is replaced by a broken one, running replicas keep the last good one.
// An empty replica has never seen that, so the leader keeps a copy of its secrets in the store.

// sharedSecrets says where that copy is. It is a stored format.
type sharedSecrets struct {
	Digest string   `json:"digest,omitempty"`
	Chunks []string `json:"chunks,omitempty"`
}

// inherited is the copy that a replica found when it joined.
type inherited struct {
	secrets *revision.Secrets // nil unless some are needed
	digest  string
	// over says that the sources have had every secret. One that they lack from then on was deleted on purpose.
	over bool
}

// fill gives the revisions in service the secrets that they name and lack.
func (i *inherited) fill(order *rollout.Order) {
	needed := false
	fill := func(config **revision.Config) {
		filled := (*config).WithSecrets(*i.secrets)
		needed, *config = needed || filled != *config, filled
	}
	if i.secrets != nil {
		for j, r := range order.Revisions {
			if r.Name == order.Stable || order.Rollout.Running() && r.Name == order.Rollout.Revision {
				fill(&order.Revisions[j].Config)
			}
		}
	}
	if !needed {
		*i = inherited{over: true}
	}
}

func (r *Replica) fetchSecrets(ctx context.Context, d *decision) error {
	r.mu.Lock()
	wanted := !r.inherited.over && r.inherited.digest != d.Secrets.Digest
	r.mu.Unlock()
	if !wanted {
		return nil
	}
	var secrets revision.Secrets
	if d.Secrets.Chunks != nil {
		data, err := r.link.shelf.getBytes(ctx, d.Secrets.Chunks)
		if errors.Is(err, errMissing) {
			return nil // the sources' own are no worse than without a store
		}
		if err == nil {
			secrets, err = revision.DecodeSecrets(data)
		}
		if err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inherited.secrets, r.inherited.digest = &secrets, d.Secrets.Digest
	return nil
}

// shareSecrets replaces the store's copy if this replica, which leads, has other secrets.
func (r *Replica) shareSecrets(ctx context.Context, d *decision) error {
	r.mu.Lock()
	today, inherited, current := r.library.today, r.inherited.secrets, r.edit.Name == d.latest().Name
	r.mu.Unlock()
	if inherited != nil {
		today = today.WithSecrets(*inherited)
	}
	var shared sharedSecrets
	if today.Len(discovery.Secret) > 0 {
		shared.Digest = LiveDigest(today, discovery.Secret)
	}
	if !current || shared.Digest == d.Secrets.Digest {
		return nil
	}
	if data := today.EncodeSecrets(); data != nil {
		var err error
		if shared.Chunks, err = (&shelf{Store: r.link.store}).putBytes(ctx, data, d.Epoch, true); err != nil {
			return err
		}
	}
	return r.update(ctx, func(now *decision) error {
		if now.Epoch == d.Epoch { // or else the chunks may have been swept
			now.Secrets = shared
		}
		return nil
	})
}
