package envoyconfig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/lease"
	"github.com/xdspilot/xdspilot/pushqueue"
)

const (
	reportPeriod, longestPause  = time.Second, 10 * time.Second
	writesPerSecond, writeBurst = 20, 50
)

// Reporter keeps the status of EnvoyConfigs up to date.
type Reporter struct {
	client   *client.Client
	kind     *client.Kind
	objects  *Objects
	member   *lease.Member
	progress func() map[string]source.Progress
	// certificates has a problem for each object that uses a certificate with one.
	certificates func() map[string]string
	limiter      *rate.Limiter
	// unleased has the replicas that have a report and no Lease, and when that was first seen.
	unleased map[string]time.Time

	mu       sync.Mutex
	failures map[write]error
	eventErr error // of the last Event, which is not tried again
}

// write is one part of one object's status. The parts are written separately, so that a
// spec that is too large to store twice does not hold up the conditions.
type write struct {
	name string
	part string
}

// versioned is a patch, and the object that it was made for.
type versioned struct {
	uid types.UID
	// first means that the status lacks the mappings that the patch writes into.
	first bool
	patch patch
	alarm *metav1.Condition // to record as an Event, or nil
}

// NewReporter returns a reporter for one replica.
func NewReporter(c *client.Client, objects *Objects, member *lease.Member, progress func() map[string]source.Progress,
	certificates func() map[string]string,
) *Reporter {
	return &Reporter{
		client: c, kind: kind(), objects: objects, member: member, progress: progress, certificates: certificates,
		limiter:  rate.NewLimiter(writesPerSecond, writeBurst),
		failures: map[write]error{},
	}
}

// Run reports until ctx ends. It takes no Lease until there is an EnvoyConfig,
// so a server of Services alone needs no right to write.
func (r *Reporter) Run(ctx context.Context) {
	queue := pushqueue.NewQueue(pushqueue.QueueConfig{Workers: 2}, func(_, newer versioned) versioned { return newer }, r.send)
	var leases sync.WaitGroup
	join := sync.OnceFunc(func() { leases.Go(func() { r.member.Run(ctx) }) })
	pause := reportPeriod
	var planned map[write]versioned
	for {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			_ = queue.Shutdown(ctx) // drops what waits: this replica's reports are void now
			leases.Wait()
			return
		}
		started := time.Now()
		writes := r.plan()
		// Counting a large fleet must not slow its pushes, and one slow round must not stall the status.
		pause = min(max(reportPeriod, 50*time.Since(started)), longestPause)
		if writes != nil {
			join()
		}
		for w, p := range writes {
			queue.Add(w, p, pushqueue.Normal)
		}
		for w := range planned {
			if _, still := writes[w]; !still {
				queue.Forget(w)
			}
		}
		planned = writes
		// A write that was under way when it was forgotten may have failed since, so look at all failures.
		r.mu.Lock()
		maps.DeleteFunc(r.failures, func(w write, _ error) bool { _, still := writes[w]; return !still })
		r.mu.Unlock()
	}
}

// plan compares each status with what it should be. It returns nil if there is
// nothing to report on yet.
func (r *Reporter) plan() map[write]versioned {
	// Verdicts come first: counts must not be older than the generation that they are reported for.
	objects := r.objects.judged()
	if len(objects) == 0 {
		return nil
	}
	progress := r.progress()
	if progress == nil {
		return nil
	}
	group := r.member.Group()
	dead := r.deadReplicas(objects, group)

	writes := map[write]versioned{}
	add := func(name, part string, p patch, alarm *metav1.Condition) {
		if len(p) > 0 {
			writes[write{name, part}] = versioned{objects[name].UID, objects[name].Status.Replicas == nil, p, alarm}
		}
	}
	certificates := r.certificates()
	for name, o := range objects {
		report := o.report(progress[name], certificates[name])
		if group.Replicas != nil { // the leader removes the report of a replica that has no Lease
			add(name, "counts", o.reportPatch(r.member.Name(), report), nil)
		}
		if group.Leads() {
			summary, alarm := o.summaryPatch(report, group.Replicas, dead)
			add(name, "conditions", summary, alarm)
			add(name, "last accepted spec", o.acceptedPatch(), nil)
		}
	}
	return writes
}

// deadReplicas returns those whose reports should be removed. A replica is dead only if the Leases
// were listed after its report was seen: an older listing may just predate its start.
func (r *Reporter) deadReplicas(objects map[string]judged, group lease.Group) map[string]bool {
	dead, unleased := map[string]bool{}, map[string]time.Time{}
	for _, o := range objects {
		for name := range o.Status.Replicas {
			if !slices.Contains(group.Replicas, name) {
				unleased[name] = cmp.Or(r.unleased[name], time.Now())
				dead[name] = group.Listed.After(unleased[name])
			}
		}
	}
	r.unleased = unleased
	return dead
}

func (r *Reporter) send(ctx context.Context, w write, p versioned) error {
	if err := r.limiter.Wait(ctx); err != nil {
		return err
	}
	var name types.NamespacedName
	name.Namespace, name.Name, _ = strings.Cut(w.name, "/")
	var err error
	if p.first { // this is harmless on any object, whatever its status
		err = r.client.Patch(ctx, r.kind, types.MergePatchType, name, json.RawMessage(`{"status": {"replicas": {}}}`), "status")
	}
	if err == nil {
		// The test keeps the patch off a later object of the same name. A UID in a merge patch would
		// not, as the status subresource ignores metadata.
		guarded := append(patch{{"test", "/metadata/uid", p.uid}}, p.patch...)
		err = r.client.Patch(ctx, r.kind, types.JSONPatchType, name, guarded, "status")
	}
	if err == nil && p.alarm != nil {
		eventErr := recordEvent(ctx, r.client, name, p.uid, p.alarm)
		r.mu.Lock()
		r.eventErr = eventErr
		r.mu.Unlock()
	}
	if apierrors.IsNotFound(err) {
		err = nil // the object is gone
	}
	r.record(w, err)
	return err
}

func (r *Reporter) record(w write, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil {
		delete(r.failures, w)
	} else {
		r.failures[w] = err
	}
}

// Warning says what keeps some status from being written, or is empty.
func (r *Reporter) Warning() string {
	if err := r.member.Err(); err != nil {
		return fmt.Sprintf("the status of EnvoyConfigs is not written: renewing the Lease: %v", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var warning string
	if r.eventErr != nil && len(r.failures) == 0 {
		warning = fmt.Sprintf("an Event of an EnvoyConfig was not recorded: %v", r.eventErr)
	}
	for w, err := range r.failures {
		warning = max(warning, fmt.Sprintf("EnvoyConfig %s: writing the %s: %v", w.name, w.part, err))
	}
	return warning
}
