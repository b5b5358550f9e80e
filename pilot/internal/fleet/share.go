package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const (
	decisionDir = "fleet"
	decisionKey = decisionDir + "/decision"

	storeTimeout = 5 * time.Second // of one call, and of a command
	retryPause   = time.Second
	// deniedPause is how often a replica that serves alone for want of a right tries again.
	deniedPause = 30 * time.Second
)

// A link is a replica's way to the decision in the shared store.
type link struct {
	store store.Store
	// fetched is the version that was last read or written, for the watch to compare with.
	fetched atomic.Value

	turn    chan struct{} // held from reading the decision to writing it; guards the rest
	shelf   shelf
	checked bool // the store's format is ours
	stored  *decision
	version store.Version
}

// connect starts the loops that need the shared store.
func (r *Replica) connect(ctx context.Context) {
	l := &r.link
	l.store, l.turn = timely{r.opts.Shared}, make(chan struct{}, 1)
	l.shelf.Store = l.store
	r.loops.Go(func() { r.keepSharing(ctx) })
	r.loops.Go(func() { r.keepAnnouncing(ctx) })
	r.loops.Go(func() { r.keepHouse(ctx) })
	r.loops.Go(func() { r.keepWatching(ctx, store.Leases, leaseTTL, r.seeReports) })
	r.loops.Go(func() {
		r.keepWatching(ctx, decisionDir, time.Minute, func(entries []store.Entry) {
			if len(entries) != 1 || entries[0].Version != l.fetched.Load() {
				r.wakeShare.Notify()
			}
		})
	})
}

// keepWatching starts a new watch whenever one breaks or has been quiet for too long, which may be the same.
func (r *Replica) keepWatching(ctx context.Context, dir string, quiet time.Duration, update func([]store.Entry)) {
	for pause := time.Duration(0); wake.Sleep(ctx, pause); {
		watch, cancel := context.WithCancel(ctx)
		timer := time.AfterFunc(quiet, cancel)
		err := r.opts.Shared.Watch(watch, dir, func(entries []store.Entry) {
			timer.Reset(quiet)
			update(entries)
		})
		switch cancel(); {
		case !timer.Stop():
			pause = 0
		case r.Store() == nil:
			pause = deniedPause
		default:
			pause = retryPause
		}
		if dir == store.Leases && ctx.Err() == nil {
			r.mu.Lock()
			r.members.watchErr = err
			r.mu.Unlock()
		}
	}
}

// keepSharing follows the decision, and adds to it what this replica has. It also reads it
// unprompted, since a watch may stay quiet when it should break.
func (r *Replica) keepSharing(ctx context.Context) {
	for pause := heartbeat; r.wakeShare.Await(ctx, pause); {
		r.mu.Lock()
		read := r.library.today != nil
		r.mu.Unlock()
		if pause = heartbeat; !read || r.share(ctx, nil) == nil {
			continue
		}
		if pause = 0; r.Store() == nil {
			wake.Sleep(ctx, deniedPause)
		} else {
			wake.Sleep(ctx, retryPause)
		}
	}
}

// update applies change, which may be nil, to the fleet's decision, and serves the result. Change
// is called under mu, perhaps several times, and must leave the decision alone if it fails.
func (r *Replica) update(ctx context.Context, change func(*decision) error) error {
	r.mu.Lock()
	if r.alone {
		defer r.mu.Unlock()
		return r.decideAlone(change)
	}
	r.mu.Unlock()
	return r.share(ctx, change)
}

func (r *Replica) share(ctx context.Context, change func(*decision) error) error {
	select {
	case r.link.turn <- struct{}{}:
		defer func() { <-r.link.turn }()
	case <-ctx.Done():
		return fmt.Errorf("%w: %s does not answer", ErrStoreAway, r.link.store)
	}
	for {
		refusal, err := r.swap(ctx, change)
		if errors.Is(err, store.ErrConflict) {
			continue
		}
		if !errors.Is(ctx.Err(), context.Canceled) {
			r.noteStore(err)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrStoreAway, err)
		}
		return refusal
	}
}

// swap reads the decision, and writes it back if this replica or change has anything to add.
// It returns what change did, and the store's error.
func (r *Replica) swap(ctx context.Context, change func(*decision) error) (refusal, err error) {
	l := &r.link
	if err := r.fetch(ctx); err != nil {
		return nil, err
	}

	r.mu.Lock()
	var next *decision
	if l.stored != nil && !r.confirmed.overrules(l.stored, stamp()) {
		r.join(l.stored)
		next = l.stored.clone()
	} else {
		next = r.confirmed.replacing(l.stored, stamp())
		r.position.Fleet = next.Fleet
	}
	serial, merged := next.Serial, len(r.pending)
	r.catchUp(next)
	if change != nil {
		refusal = change(next)
	}
	uploads := r.uploads(next, next.Serial != serial)
	r.mu.Unlock()

	if len(uploads) > 0 || !reflect.DeepEqual(next, l.stored) {
		if err := l.write(ctx, next, uploads); err != nil {
			return nil, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, u := range uploads { // the sources may have moved on meanwhile
		r.library.add(u.name, u.config, u.config)
	}
	r.alone, r.asked = false, true
	if r.confirmed != l.stored || merged > 0 || r.decision == nil {
		r.confirm(l.stored, merged)
	}
	return refusal, nil
}

// join serves a decision that was just read, so that a halt need not wait for our own write.
// A replica that has served alone brings its rollback along.
func (r *Replica) join(d *decision) {
	if own := r.confirmed; own.Fleet == "" && own.pinned() {
		pin := own.Pin
		r.pending = slices.Insert(r.pending, 0, command{
			ID: rand.Text()[:12], Kind: "import", Act: pin.Act, Revision: pin.Revision, Over: pin.Over, Hold: pin.Hold, Entry: own.named(pin.Revision),
		})
	}
	if own := r.confirmed; own.Fleet != "" && (own.Fleet != d.Fleet || own.knowsMoreThan(d)) {
		r.log.Warn("the store's decision does not follow from this replica's, whose history, rollback, freeze and marks are dropped",
			zap.String("served", own.Stable), zap.String("serving", d.Stable))
	}
	if r.alone = false; r.confirmed != d {
		r.confirm(d, 0)
	}
}

// fetch reads the decision, and the content of its revisions that this replica lacks.
func (r *Replica) fetch(ctx context.Context) error {
	l := &r.link
	if !l.checked {
		if err := store.CheckFormat(ctx, l.store); err != nil {
			return err
		}
		l.checked = true
	}
	found, err := l.store.Get(ctx, decisionKey)
	if err != nil || found.Version == l.version && l.stored != nil {
		return err
	}
	if found.Version == store.Absent {
		l.stored, l.version = nil, store.Absent
		return nil
	}
	d := &decision{}
	if err := json.Unmarshal(found.Value, d); err != nil || !d.sound() {
		return fmt.Errorf("%s in %s is damaged; delete it, and the replicas write it anew", decisionKey, l.store)
	}
	if err := r.fetchRecent(ctx, d); err != nil {
		return err
	}
	if err := r.fetchContents(ctx, d); err != nil {
		return err
	}
	if err := r.fetchSecrets(ctx, d); err != nil {
		return err
	}
	l.stored, l.version = d, found.Version
	l.fetched.Store(found.Version)
	return nil
}

// sound reports whether a decision from outside can be used.
func (d *decision) sound() bool {
	if d.empty() || slices.ContainsFunc(d.inService(), func(name string) bool { return d.named(name) == nil }) {
		return false
	}
	r := d.Rollout
	return r == nil || len(r.Plan) > 0 && r.Wave >= 0 && r.Wave <= len(r.Plan)
}

func (r *Replica) fetchContents(ctx context.Context, d *decision) error {
	var loaded []upload
	for _, e := range slices.Backward(d.History) {
		r.mu.Lock()
		known := r.library.books[e.Name] != nil
		r.mu.Unlock()
		c, stored := d.Contents[e.Name]
		if known || slices.ContainsFunc(loaded, func(u upload) bool { return u.name == e.Name }) {
			continue
		}
		config, err := (*revision.Config)(nil), errMissing
		if stored {
			config, err = r.download(ctx, c)
		}
		switch {
		case err == nil:
			loaded = append(loaded, upload{e.Name, config})
			if r.opts.Fetched != nil {
				r.opts.Fetched(config)
			}
		case !errors.Is(err, errMissing) || slices.Contains(d.inService(), e.Name):
			return fmt.Errorf("reading revision %s: %w", e.Name, err)
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	var latest *revision.Config
	if i := slices.IndexFunc(loaded, func(u upload) bool { return u.name == d.latest().Name }); i >= 0 {
		latest = loaded[i].config
	} else if b := r.library.books[d.latest().Name]; b != nil {
		latest = b.config
	}
	for _, u := range loaded {
		r.library.add(u.name, u.config, latest)
	}
	return nil
}

// download reads a revision from the shared store.
func (r *Replica) download(ctx context.Context, c content) (*revision.Config, error) {
	r.mu.Lock()
	today := r.library.today
	r.mu.Unlock()
	return r.link.shelf.get(ctx, c, today)
}

// An upload is the content of a revision, on its way to or from a store.
type upload struct {
	name   string
	config *revision.Config
}

// uploads returns the content that d lacks, oldest first. With a proposal also go the revisions
// that it left with endpoints of their own, so that a replica that comes later has them.
func (r *Replica) uploads(d *decision, proposing bool) (uploads []upload) {
	for i, e := range slices.Backward(d.History) {
		_, stored := d.Contents[e.Name]
		if b := r.library.books[e.Name]; b != nil && d.named(e.Name) == &d.History[i] && (!stored || proposing && b.unshared) {
			uploads = append(uploads, upload{e.Name, b.config})
		}
	}
	return uploads
}

func (l *link) write(ctx context.Context, d *decision, uploads []upload) error {
	if d.Contents == nil {
		d.Contents = map[string]content{}
	}
	for _, u := range uploads {
		c, err := l.shelf.put(ctx, u.config, d.Epoch, d.Contents)
		if err != nil {
			return err
		}
		d.Contents[u.name] = c
	}
	d.Writes++
	for {
		data, err := json.Marshal(d)
		if err != nil {
			return err
		}
		if len(data) > store.MaxValue && len(d.Log) > 1 {
			d.Log = d.Log[len(d.Log)/2:] // a rollback must never fail for the sake of the log
			continue
		}
		version, err := l.store.Put(ctx, decisionKey, data, l.version)
		if err == nil {
			l.stored, l.version = d, version
			l.fetched.Store(version)
		}
		return err
	}
}

// noteStore takes the outcome of an attempt to use the decision.
func (r *Replica) noteStore(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	was := r.storeErr
	r.storeErr, r.asked = err, true
	switch {
	case err == nil && was != nil:
		r.log.Info("the store is back", zap.Stringer("store", r.link.store))
		r.members.doubt()
		r.wakeAnnounce.Notify()
		return
	case err == nil:
		return
	case errors.Is(err, store.ErrDenied) && r.opts.MayGoAlone && r.confirmed.Fleet == "" && !r.alone:
		r.log.Warn("the store denies a right, so this replica decides by itself", zap.Error(err))
		r.alone = true
		_ = r.decideAlone(nil)
	case was == nil:
		r.log.Warn("the store is out of reach; the last decision stays in service", zap.Stringer("store", r.link.store), zap.Error(err))
	}
	if was == nil {
		r.awaySince = stamp()
	}
	if r.decision == nil {
		r.serve("")
	}
}

// Store returns the shared store, or nil if this replica decides by itself.
func (r *Replica) Store() store.Store {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.alone {
		return nil
	}
	return r.opts.Shared
}

// timely gives each call to a store a deadline, which stores leave to their callers.
type timely struct{ store.Store }

func (t timely) Get(ctx context.Context, key string) (store.Entry, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return t.Store.Get(ctx, key)
}

func (t timely) Put(ctx context.Context, key string, value []byte, prev store.Version) (store.Version, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return t.Store.Put(ctx, key, value, prev)
}
