package status

import (
	"context"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pushqueue"
)

// Observed is the status that one version of an object has.
type Observed struct {
	ResourceVersion string
	Status          any // as [Of] returns it
}

// A Writer writes statuses in the background. One goroutine calls Write, Forget and Resign.
type Writer struct {
	client *client.Client
	kinds  map[string]*client.Kind
	queue  *pushqueue.Queue[translate.ID, Observed]
	// asked has the writes whose result the watch has not shown yet, so that none is made twice.
	asked map[translate.ID]Observed

	mu       sync.Mutex
	failures map[translate.ID]error
}

// NewWriter starts workers that run until Close. The kinds are keyed by their names.
func NewWriter(c *client.Client, kinds map[string]*client.Kind) *Writer {
	w := &Writer{client: c, kinds: kinds, asked: map[translate.ID]Observed{}, failures: map[translate.ID]error{}}
	w.queue = pushqueue.NewQueue(pushqueue.QueueConfig{Workers: 4}, func(_, newer Observed) Observed { return newer }, w.send)
	return w
}

// Close drops the writes that wait. The context has ended.
func (w *Writer) Close(ctx context.Context) { _ = w.queue.Shutdown(ctx) }

// Write gives an object a status, unless it has it. If the object has changed meanwhile, nothing is
// written, and the caller must call again when its watch shows that change.
func (w *Writer) Write(id translate.ID, have Observed, status any) {
	want := Observed{have.ResourceVersion, status}
	if same.DeepEqual(have, want) {
		w.Forget(id)
	} else if !same.DeepEqual(w.asked[id], want) {
		w.asked[id] = want
		w.queue.Add(id, want, pushqueue.Normal)
	}
}

// same counts an empty list as none, and ignores times, since they change only with something else.
var same = func() conversion.Equalities {
	e := equality.Semantic.Copy()
	_ = e.AddFunc(func(_, _ metav1.Time) bool { return true }) // it fails only for another signature
	return e
}()

// Forget drops any write of an object that waits.
func (w *Writer) Forget(id translate.ID) {
	if _, asked := w.asked[id]; asked {
		delete(w.asked, id)
		w.queue.Forget(id)
		w.record(id, nil)
	}
}

// Resign drops all writes that wait, as another replica makes them now.
func (w *Writer) Resign() {
	for id := range w.asked {
		w.Forget(id)
	}
}

func (w *Writer) send(ctx context.Context, id translate.ID, want Observed) error {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	// The API server answers a version that is out of date with a conflict.
	patch := []operation{{"replace", "/metadata/resourceVersion", want.ResourceVersion}, {"add", "/status", want.Status}}
	err := w.client.Patch(ctx, w.kinds[id.Kind], types.JSONPatchType, types.NamespacedName{Namespace: id.Namespace, Name: id.Name}, patch, "status")
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = nil
	}
	w.record(id, err)
	return err
}

func (w *Writer) record(id translate.ID, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if delete(w.failures, id); err != nil {
		w.failures[id] = err
	}
}

// Warning says what keeps some status from being written, or is empty.
func (w *Writer) Warning() (warning string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for id, err := range w.failures {
		warning = max(warning, fmt.Sprintf("%s: writing the status: %v", id, err))
	}
	return warning
}
