package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

// Defaults for the Options of the same names.
const (
	DefaultPause   = 30 * time.Second
	DefaultGrace   = 30 * time.Second
	DefaultSettle  = 10 * time.Second
	DefaultHistory = 20
)

// Options configure a Replica.
type Options struct {
	// Policy is how rollouts are run. Its Grace is also how long replicas may differ
	// before that is shown, and zero means DefaultGrace.
	wave.Policy
	// Settle is how long a revision must last to take a place in history.
	Settle time.Duration
	// History is how many revisions to keep. Zero means DefaultHistory.
	History int

	// Name must be this process's alone. Empty means the host's, with a random suffix.
	Name string
	// Shared is nil for a fleet of one.
	Shared store.Store
	// MayGoAlone lets a replica that has never joined serve by itself while Shared denies it a right.
	MayGoAlone bool
	Disk       Disk

	// Ready is called once, when the replica first serves. It must not call the Replica.
	Ready func()
	// Approve is [gate.Gate.Approve].
	Approve func(documents ...string) []string
	// Fetched, if set, is given each revision that comes from the store, before it can be served. No lock is held.
	Fetched func(*revision.Config)
	Log     *zap.Logger
}

// A Replica is one server's part in a fleet. It is safe for concurrent use.
type Replica struct {
	*rollout.Controller
	opts    Options
	policy  policy
	log     *zap.Logger
	started time.Time
	// formerName is that of the last run, if the state directory has it.
	formerName string

	wakeJudge, wakeShare, wakeAnnounce, wakeSave wake.Signal
	stop                                         context.CancelFunc
	loops                                        sync.WaitGroup

	link   link   // to the shared store
	saver  saver  // to the state directory
	secret secret // to servers of the first release

	reaches reaches

	approving sync.Mutex // comes before the config gate's lock

	mu    sync.Mutex
	alone bool // there is no shared store, or it denies us a right
	// confirmed is the last decision that the store had, pending what it has yet to be
	// told, and decision the two together. That is nil until the replica is ready.
	confirmed *decision
	pending   []command
	decision  *decision
	asked     bool      // the store has answered or failed, so a saved decision is the best there is
	storeErr  error     // of the last attempt to read or change the decision
	awaySince time.Time // of storeErr

	library  library
	drains   *revision.Drains // those that library.today has
	position position
	edit     entry // what the sources hold, as it would be proposed
	// startedWith is the revision that the sources held at the start, until they hold another.
	// Its rollout, and one that was running then, wait for proxies until reconnectBy.
	startedWith    string
	startedRollout uint64
	reconnectBy    time.Time

	members   members
	approvals approvals
	inherited inherited
}

// New returns a running Replica that takes up what opts.Disk holds. It serves nothing
// until the first Publish.
func New(opts Options) *Replica {
	opts.Grace, opts.History = cmp.Or(opts.Grace, DefaultGrace), cmp.Or(opts.History, DefaultHistory)
	opts.Name, opts.Log = cmp.Or(opts.Name, newName()), cmp.Or(opts.Log, zap.NewNop())
	r := &Replica{
		opts: opts, policy: policy{opts.Waves, opts.Settle, opts.History}, log: opts.Log, started: stamp(),
		wakeJudge: wake.NewSignal(), wakeShare: wake.NewSignal(), wakeAnnounce: wake.NewSignal(), wakeSave: wake.NewSignal(),
		alone: opts.Shared == nil, confirmed: &decision{}, members: newMembers(), approvals: newApprovals(),
	}
	r.library.books = map[string]*book{}
	r.Controller = rollout.New(rollout.Options{
		Replica: opts.Name, Answers: r.restore(), Changed: r.wakeJudge.Notify, Log: opts.Log,
	})

	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	r.loops.Go(func() { r.keepJudging(ctx) })
	r.loops.Go(func() { r.keepSaving(ctx) })
	if opts.Shared != nil {
		r.connect(ctx)
	}
	return r
}

func newName() string {
	host, _ := os.Hostname() // the suffix is enough
	return rollout.Printable(cmp.Or(host, "pilot")) + "-" + strings.ToLower(rand.Text()[:5])
}

// Publish takes the config that the sources now hold. Its endpoints and secrets are
// served at once, and its revision when the fleet decides so.
func (r *Replica) Publish(update gate.Update) {
	r.mu.Lock()
	defer r.mu.Unlock()
	update.Config = update.Config.Draining(r.drains, r.library.today)
	name, first := update.Config.Revision(), r.library.today == nil
	if first {
		r.recallSaved(update.Config)
	}
	r.library.read(update.Config, cmp.Or(r.edit.Name, r.position.Read))
	if name == r.edit.Name {
		r.serve(update.Reason)
		return
	}

	r.edit = entry{Name: name, Cause: shorten(update.Reason), Author: shorten(update.Author), Commit: shorten(update.Commit)}
	if r.startedWith = ""; first {
		r.startedWith = name
	}
	if r.alone {
		_ = r.decideAlone(nil)
		return
	}
	r.serve(update.Reason)
	r.wakeShare.Notify()
	r.wakeAnnounce.Notify()
}

// decideAlone is update for a fleet of one, which need not wait for anybody. It is called under mu.
func (r *Replica) decideAlone(change func(*decision) error) (err error) {
	if r.library.today == nil {
		return nil
	}
	d := r.confirmed.clone()
	r.catchUp(d)
	if r.decision == nil {
		d.reconcile(r.policy, stamp()) // the flags may have changed in a restart
	}
	if change != nil {
		err = change(d)
	}
	r.confirm(d, len(r.pending))
	return err
}

// catchUp adds to d what only this replica knows: its pending commands, and its sources' revision.
func (r *Replica) catchUp(d *decision) {
	if d.empty() {
		r.propose(d)
	}
	for _, c := range r.pending {
		d.merge(r.policy, c)
	}
	now := stamp()
	p := r.position
	p.follow(d, r.opts.Name, r.edit.Name, now)
	if d.latest().Name != r.edit.Name && (r.alone || p.ahead(d) || p.Moved && r.members.outvoted(d, now)) {
		r.propose(d)
	}
}

func (r *Replica) propose(d *decision) {
	e := r.edit
	e.At = stamp()
	d.settleIfDue(r.policy, e.At)
	if before := r.library.books[d.lastSettled()]; before != nil {
		e.Changes = describeChanges(before.config, r.library.today)
		if !d.latest().Settled { // this entry takes its place, and so stands for its edit too
			e.Cause = cmp.Or(r.library.causeBetween(d.lastSettled(), e.Name), e.Cause)
		}
	}
	d.propose(r.policy, e, r.opts.Name)
}

// confirm serves a decision that is now the fleet's, and that has the first so many pending commands in it.
func (r *Replica) confirm(d *decision, merged int) {
	r.confirmed, r.pending = d, r.pending[merged:]
	r.serve("")
	for name, b := range r.library.books {
		switch {
		case name == r.edit.Name || d.named(name) != nil:
			b.unshared = b.unshared && d.latest().Name != r.edit.Name
		case !slices.ContainsFunc(r.pending, func(c command) bool { return c.Revision == name }):
			delete(r.library.books, name)
		}
	}
	r.wakeSave.Notify()
}

// serve gives the controller its order. The reason is for the pushes, and is empty if only the decision has changed.
func (r *Replica) serve(reason string) {
	d := r.confirmed
	if r.library.today == nil || d.empty() || !r.alone && !r.asked {
		return
	}
	r.position.follow(d, r.opts.Name, r.edit.Name, stamp())
	if len(r.pending) > 0 {
		d = d.clone()
		for _, c := range r.pending {
			d.merge(r.policy, c)
		}
	}
	if !r.library.has(d.inService()) {
		return
	}
	before := r.decision
	r.decision = d
	if r.followDrains(d) && before != nil {
		reason = cmp.Or(reason, drainReason)
	}
	if reason == "" {
		reason = d.reasonAfter(before, r.library.causeOfPushes(before, d))
	}

	order := rollout.Order{Stable: d.Stable, Rollout: d.Rollout, Reason: reason}
	for i, e := range d.History {
		b := r.library.books[e.Name]
		if b == nil || d.named(e.Name) != &d.History[i] {
			continue
		}
		if e.Name == d.Stable || d.Rollout.Running() && e.Name == d.Rollout.Revision {
			r.library.withLive(e.Name)
		}
		order.Revisions = append(order.Revisions, rollout.Revision{Name: e.Name, Config: b.config, Proven: e.Accepted && !e.Refused, Unfit: !d.fitForFallback(e.Name)})
	}
	order.Today = r.library.today
	r.inherited.fill(&order)
	r.Apply(order)

	if before == nil {
		r.reconnectBy = time.Now().Add(r.opts.Grace)
		if d.Rollout != nil {
			r.startedRollout = d.Rollout.ID
		}
		r.wakeAnnounce.Notify()
		if r.opts.Ready != nil {
			r.opts.Ready()
		}
	}
	if before != d {
		r.logNews(before, d)
		r.endSecretPin(before, d)
		r.wakeJudge.Notify()
	}
}

// reasonAfter says why proxies are sent what d, as against an earlier decision, has for them.
func (d *decision) reasonAfter(before *decision, cause string) string {
	switch r := d.Rollout; {
	case before == nil:
		return "config: server started"
	case d.pinned():
		return "rollback: to revision " + d.Stable
	case before.Serial != d.Serial && (!r.Running() || r.Wave == 0):
		return cause
	case before.pinned():
		return "rollback: cleared"
	case r.Running():
		return "rollout: wave " + strconv.Itoa(r.Wave) + ", for " + cause
	case r != nil:
		return "rollout: revision " + r.Revision + " " + string(r.Phase)
	case before.Rollout != nil:
		return "rollout: complete, for " + cause
	}
	return cause
}

// current returns the decision that is served, or nil.
func (r *Replica) current() *decision {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.decision
}

// Drain hands over the lead, and leaves this replica's proxies out of the waves to come. Call it
// before the server lets go of them. The replica follows the decision until Close.
func (r *Replica) Drain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members.draining = true
	r.wakeAnnounce.Notify()
}

// Close leaves the fleet and saves the state.
func (r *Replica) Close() {
	r.Drain()
	r.stop()
	r.loops.Wait()
	r.secret.close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	r.sayGoodbye(ctx)

	r.mu.Lock()
	if r.decision != nil { // with the last endpoints and secrets that they had
		r.library.books[r.edit.Name].unsaved, r.library.books[r.decision.Stable].unsaved = true, true
	}
	r.mu.Unlock()
	_ = r.save(context.Background()) // the state directory reports its own failures
}
