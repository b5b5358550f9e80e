package client

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

func TestAThrottledListingGoesOnWhereItWas(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 2 {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		name, next := "first", "more"
		if r.URL.Query().Get("continue") == next {
			name, next = "second", ""
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "SecretList", "metadata": {"continue": %q}, "items": [{"metadata": {"name": %q}}]}`, next, name)
	}))
	defer server.Close()
	c, err := New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()

	var names []string
	err = List(t.Context(), c, Query{Kind: Secrets()}, func(s *corev1.Secret) { names = append(names, s.Name) })
	if err != nil || !slices.Equal(names, []string{"first", "second"}) {
		t.Errorf("listed %q, %v", names, err)
	}
}
