package fleet

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"
)

// A store can lose its data, or be restored from a backup. The replicas then know better than
// it does, even if an empty replica was the first to write to it again.

// establishedAfter is how long a store must have gone its own way to be left to it. Without that
// limit, a replica that returns after a week would undo the week.
const establishedAfter = time.Minute

// overrules reports whether d, which a replica once had from the store, is to replace what the store has now.
func (d *decision) overrules(stored *decision, now time.Time) bool {
	if d.Fleet == "" || !d.knowsMoreThan(stored) {
		return false
	}
	var parted time.Time
	if d.Fleet == stored.Fleet && len(d.Log) > 0 {
		parted = slices.MaxFunc(d.Log, func(a, b Entry) int { return a.At.Compare(b.At) }).At
	}
	return !slices.ContainsFunc(stored.Log, func(e Entry) bool { return e.At.After(parted) && now.Sub(e.At) > establishedAfter })
}

// knowsMoreThan reports whether d has writes that other has lost. Those made after a rewrite do not make up
// for any that were missing from it: the first replica to reach the store may not have seen the last write.
func (d *decision) knowsMoreThan(other *decision) bool {
	writes := func(d *decision) []uint64 { return append(slices.Clip(d.Rewrites), d.Writes) }
	return slices.Compare(writes(d), writes(other)) > 0
}

// replacing returns d as it is written in place of stored, which is nil if the store has no decision.
func (d *decision) replacing(stored *decision, now time.Time) *decision {
	next := d.clone()
	if stored != nil {
		next.Epoch = max(next.Epoch, stored.Epoch)
	}
	next.Contents, next.Secrets, next.Epoch = nil, sharedSecrets{}, next.Epoch+1
	if next.Fleet == "" {
		next.Fleet = strings.ToLower(rand.Text()[:12])
	} else {
		next.Rewrites = append(slices.Clip(d.Rewrites), d.Writes)
		next.log(Entry{At: now, Kind: "store", Revision: next.Stable, Message: "the store lacked the fleet's last decision, so a replica wrote it again"})
	}
	return next
}
