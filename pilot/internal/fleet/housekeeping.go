package fleet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const sweepPeriod = time.Minute

// keepHouse does the leader's slow work, which must not hold up a wave.
func (r *Replica) keepHouse(ctx context.Context) {
	swept := time.Now()
	for wake.Sleep(ctx, heartbeat) {
		r.mu.Lock()
		leads, d := !r.alone && r.leads(), r.confirmed
		r.mu.Unlock()
		if !leads {
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, sweepPeriod)
		err := r.shareSecrets(bounded, d)
		if time.Since(swept) >= sweepPeriod {
			swept, err = time.Now(), errors.Join(err, r.sweep(bounded, d))
		}
		if cancel(); err != nil && ctx.Err() == nil {
			r.log.Warn("the upkeep of the store failed, and will be tried again", zap.Error(err))
		}
	}
}

// sweep deletes the chunks that nothing needs, and writes again those that have gone missing
// from the decision before, which must have been read before the call.
func (r *Replica) sweep(ctx context.Context, before *decision) error {
	chunks, err := r.link.store.Keys(ctx, chunkDir)
	if err != nil {
		return err
	}
	missing := func(key string) bool {
		return !slices.ContainsFunc(chunks, func(chunk store.Entry) bool { return chunk.Key == chunkDir+"/"+key })
	}
	broken := maps.Clone(before.Contents)
	maps.DeleteFunc(broken, func(_ string, c content) bool { return !slices.ContainsFunc(slices.Concat(c.Base, c.Diff), missing) })
	if len(broken) == 0 && len(unused(chunks, before.Epoch+1, before.Contents, before.Secrets.Chunks)) == 0 {
		return nil
	}

	var after *decision
	err = r.update(ctx, func(d *decision) error {
		maps.DeleteFunc(d.Contents, func(name string, _ content) bool { return broken[name].Base != nil && r.library.books[name] != nil })
		d.Epoch++
		after = d
		return nil
	})
	if err != nil {
		return err
	}
	return deleteAll(ctx, r.link.store, unused(chunks, after.Epoch, after.Contents, after.Secrets.Chunks))
}
