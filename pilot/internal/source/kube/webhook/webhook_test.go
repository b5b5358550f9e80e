package webhook

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	admissionv1 "k8s.io/api/admission/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

func reviewOf(object, old string) string {
	return fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
		"request": {"uid": "u", "kind": {"kind": "EnvoyConfig"}, "namespace": "shop", "object": %s, "oldObject": %s}}`, object, old)
}

func post(h http.Handler, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodPost, Path, strings.NewReader(body)))
	return w
}

func verdict(t *testing.T, problems config.Problems, body string) *admissionv1.AdmissionResponse {
	t.Helper()
	w := post(New(func(source.Document) config.Problems { return problems }), body)
	var review admissionv1.AdmissionReview
	if err := json.Unmarshal(w.Body.Bytes(), &review); err != nil || review.Kind != "AdmissionReview" || review.Response.UID != "u" {
		t.Fatalf("%d: %s", w.Code, w.Body)
	}
	return review.Response
}

const edited = `{"metadata": {"name": "a"}, "spec": {"priority": 1, "resources": []}}`

func TestOnlyANewSpecIsJudged(t *testing.T) {
	for name, c := range map[string]struct {
		object, old string
		allowed     bool
	}{
		"a creation":          {edited, "null", false},
		"an edit":             {edited, `{"spec": {"priority": 2}}`, false},
		"a deletion":          {"null", edited, true},
		"an edit of metadata": {edited, `{"spec": {"resources": [], "priority": 1}}`, true},
		"a return to the spec in service": {
			edited, `{"spec": {}, "status": {"lastAccepted": {"spec": "{\"priority\":1,\"resources\":[]}"}}}`, true,
		},
	} {
		if got := verdict(t, config.Problems{{Severity: config.Error, Message: "wrong"}}, reviewOf(c.object, c.old)); got.Allowed != c.allowed {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestWarningsAdmitAndLongListsAreCut(t *testing.T) {
	got := verdict(t, slices.Repeat(config.Problems{{Severity: config.Warning, Message: "odd"}}, maxProblems+5), reviewOf(edited, "null"))
	if want := append(slices.Repeat([]string{"odd"}, maxProblems), "and 5 more"); !got.Allowed || !slices.Equal(got.Warnings, want) {
		t.Errorf("got %+v", got)
	}
}

func TestABadRequestGetsNoVerdict(t *testing.T) {
	h := New(func(source.Document) config.Problems { return nil })
	for want, body := range map[string]string{
		"reading the AdmissionReview": "{",
		"has no request":              "{}",
		"reading the object":          reviewOf("[]", "null"),
		"reading the old object":      reviewOf(edited, "1"),
		"too large":                   reviewOf(`"`+strings.Repeat("a", maxReview)+`"`, "null"),
	} {
		if w := post(h, body); w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), want) {
			t.Errorf("want %q, got %d: %s", want, w.Code, w.Body)
		}
	}
}

func TestAReviewThatGetsNoTurnGetsNoVerdict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		h := New(func(source.Document) config.Problems { <-release; return nil })
		var slow sync.WaitGroup
		for range concurrency {
			slow.Go(func() { post(h, reviewOf(edited, "null")) })
		}
		synctest.Wait()
		if w := post(h, reviewOf(edited, "null")); w.Code != http.StatusServiceUnavailable {
			t.Errorf("while busy: %d", w.Code)
		}
		close(release)
		slow.Wait()
		if w := post(h, reviewOf(edited, "null")); w.Code != http.StatusOK {
			t.Errorf("afterwards: %d", w.Code)
		}
	})
}

func TestCallersThatStallKeepNoOtherWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := New(func(source.Document) config.Problems { return nil })
		stall, end := io.Pipe()
		var stalled sync.WaitGroup
		for i := range 4 * concurrency {
			body := io.MultiReader(strings.NewReader(strings.Repeat(" ", i%2*2*smallReview)), stall)
			stalled.Go(func() { h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, Path, body)) })
		}
		synctest.Wait()
		if w := post(h, reviewOf(edited, "null")); w.Code != http.StatusOK {
			t.Errorf("a review gets %d", w.Code)
		}
		_ = end.Close()
		stalled.Wait()
		if w := post(h, strings.Repeat(" ", 2*smallReview)+reviewOf(edited, "null")); w.Code != http.StatusOK {
			t.Errorf("a large review gets %d", w.Code)
		}
	})
}
