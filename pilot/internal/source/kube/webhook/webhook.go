// Package webhook answers the API server's admission reviews of EnvoyConfigs, so that kubectl apply
// of an invalid one fails with the message that its status would have had.
//
// # Guarantees
//
//   - An object is refused only for a fault of its own. What it names may be applied after it.
//   - Only a new spec is judged. A deletion, a change of metadata or status, and a return to the
//     spec in service are always admitted.
//   - An answer depends on the request and the server's flags, never on what is served. The API
//     server shows no credentials, so anyone may be asking.
//   - A review that cannot be answered gets an HTTP error and no verdict. The API server then
//     applies its failure policy.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/envoyconfig"
)

// Path is where the API server sends reviews.
const Path = "/admission/envoyconfigs"

const (
	// maxReview has room for the new and the old object, at the 3 MiB that the API server takes.
	maxReview = 8 << 20
	// smallReview is the size up to which a review is read at once, so that callers who stall keep
	// none of the usual size waiting.
	smallReview = 256 << 10
	// concurrency bounds the memory and the cores that callers can take from proxies.
	concurrency = 2
	// patience is how long a review may take to get its turn and to arrive.
	patience = 10 * time.Second
	// maxProblems keeps an answer readable in a terminal.
	maxProblems = 20
)

var errBusy = errors.New("too many reviews are under way")

type handler struct {
	check func(source.Document) config.Problems
	// A turn is needed to check a review, and room to hold a large one.
	turns, room *semaphore.Weighted
}

// New returns the handler of [Path]. The function check finds the problems of one document.
func New(check func(source.Document) config.Problems) http.Handler {
	return &handler{check: check, turns: semaphore.NewWeighted(concurrency), room: semaphore.NewWeighted(concurrency)}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "POST an AdmissionReview", http.StatusMethodNotAllowed)
		return
	}
	deadline := time.Now().Add(patience)
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	_ = http.NewResponseController(w).SetReadDeadline(deadline) // if it fails, the server's own applies
	review, status, err := h.review(ctx, http.MaxBytesReader(w, r.Body, maxReview))
	if err != nil {
		http.Error(w, err.Error(), status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review) // the API server may have given up
}

// review returns the answer to a request, or else an HTTP status and the reason for it.
func (h *handler) review(ctx context.Context, body io.Reader) (review admissionv1.AdmissionReview, status int, err error) {
	var text bytes.Buffer
	if _, err = io.CopyN(&text, body, smallReview); err == nil {
		if h.room.Acquire(ctx, 1) != nil {
			return review, http.StatusServiceUnavailable, errBusy
		}
		defer h.room.Release(1)
		_, err = text.ReadFrom(body)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return review, http.StatusBadRequest, fmt.Errorf("reading the AdmissionReview: %w", err)
	}
	if h.turns.Acquire(ctx, 1) != nil {
		return review, http.StatusServiceUnavailable, errBusy
	}
	defer h.turns.Release(1)
	if err := json.Unmarshal(text.Bytes(), &review); err != nil {
		return review, http.StatusBadRequest, fmt.Errorf("reading the AdmissionReview: %w", err)
	}
	if review.Request == nil {
		return review, http.StatusBadRequest, errors.New("the AdmissionReview has no request")
	}
	problems, err := h.problems(review.Request)
	review.Response, review.Request = answer(review.Request, problems), nil
	return review, http.StatusBadRequest, err
}

func (h *handler) problems(request *admissionv1.AdmissionRequest) (config.Problems, error) {
	if request.Kind.Kind != "EnvoyConfig" || request.SubResource != "" || request.Object.Raw == nil {
		return nil, nil
	}
	var object, old envoyconfig.EnvoyConfig
	if err := json.Unmarshal(request.Object.Raw, &object); err != nil {
		return nil, fmt.Errorf("reading the object: %w", err)
	}
	if request.OldObject.Raw != nil {
		if err := json.Unmarshal(request.OldObject.Raw, &old); err != nil {
			return nil, fmt.Errorf("reading the old object: %w", err)
		}
	}
	object.Namespace = cmp.Or(object.Namespace, request.Namespace)
	document, isNew := envoyconfig.Proposed(&object, &old)
	if !isNew {
		return nil, nil
	}
	return h.check(document), nil
}

func answer(request *admissionv1.AdmissionRequest, problems config.Problems) *admissionv1.AdmissionResponse {
	response := &admissionv1.AdmissionResponse{UID: request.UID, Allowed: !problems.HasErrors(), Warnings: lines(problems, config.Warning)}
	if !response.Allowed {
		// With the reason Invalid, kubectl would look for details that a webhook cannot fill in.
		response.Result = &metav1.Status{Code: http.StatusBadRequest, Message: strings.Join(lines(problems, config.Error), "\n")}
	}
	return response
}

func lines(problems config.Problems, severity config.Severity) (all []string) {
	for _, problem := range problems {
		if problem.Severity == severity {
			all = append(all, problem.Error())
		}
	}
	if more := len(all) - maxProblems; more > 0 {
		all = append(all[:maxProblems], fmt.Sprintf("and %d more", more))
	}
	return all
}
