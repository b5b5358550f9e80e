package consul

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/pilot/internal/consulagent"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

const (
	// maxWait is short because an agent counts a closed connection until its query has timed out.
	maxWait = 5 * time.Second
	// queryPeriod is the time between queries while a directory keeps changing.
	queryPeriod = 50 * time.Millisecond
)

// Watch implements [store.Store].
func (s *Store) Watch(ctx context.Context, dir string, update func([]store.Entry)) error {
	cursor := consulagent.NewCursor(queryPeriod)
	deadlines := map[store.Version]time.Time{} // of each lease, by this replica's clock
	for {
		wait := maxWait
		for _, deadline := range deadlines {
			wait = min(wait, time.Until(deadline))
		}
		var pairs api.KVPairs
		err := cursor.Next(ctx, wait, func(q *api.QueryOptions) (meta *api.QueryMeta, err error) {
			q.RequireConsistent = true
			pairs, meta, err = s.list(dir, q)
			return meta, err
		})
		if err != nil {
			return s.explain(err)
		}
		update(s.entriesOf(pairs))
		if deadlines, err = s.expire(ctx, pairs, deadlines); err != nil {
			return err
		}
	}
}

// expire deletes the leases that have run out, unless they were renewed meanwhile. It returns the
// deadlines of the others.
func (s *Store) expire(ctx context.Context, pairs api.KVPairs, known map[store.Version]time.Time) (map[store.Version]time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, consulagent.Timeout)
	defer cancel()
	deadlines := map[store.Version]time.Time{}
	for _, pair := range pairs {
		entry, ours := s.entryOf(pair)
		if !ours || store.Dir(entry.Key) != store.Leases {
			continue
		}
		switch deadline, seen := known[entry.Version]; {
		case !seen:
			deadlines[entry.Version] = time.Now().Add(time.Duration(pair.Flags>>randomBits) * time.Second)
		case time.Now().Before(deadline):
			deadlines[entry.Version] = deadline
		default:
			if err := s.Delete(ctx, entry.Key, entry.Version); err != nil && !errors.Is(err, store.ErrConflict) {
				return nil, err
			}
		}
	}
	return deadlines, nil
}
