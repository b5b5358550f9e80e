package kube

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/envoyconfig"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/lease"
)

// silentOnStatus is an API server that grants Leases, and never answers a write of a status.
type silentOnStatus struct{ waiting atomic.Int32 }

func (s *silentOnStatus) RoundTrip(request *http.Request) (*http.Response, error) {
	if strings.HasSuffix(request.URL.Path, "/status") {
		s.waiting.Add(1)
		defer s.waiting.Add(-1)
		<-request.Context().Done()
		return nil, request.Context().Err()
	}
	response := httptest.NewRecorder()
	response.Header().Set("Content-Type", "application/json")
	_, err := io.WriteString(response, `{"apiVersion": "coordination.k8s.io/v1", "kind": "LeaseList"}`)
	return response.Result(), err
}

func TestAWriteThatIsNoLongerNeededLeavesNoWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &silentOnStatus{}
		c, err := client.New(&rest.Config{Host: "https://cluster.invalid", Transport: api})
		if err != nil {
			t.Fatal(err)
		}
		objects := envoyconfig.NewObjects(gate.New(gate.Options{}).Inlet(SourceName))
		objects.Submit(client.Everything(map[string]*envoyconfig.Object{"ns/edge": {Generation: 1, Spec: `{"resources": []}`}}))
		reporter := envoyconfig.NewReporter(c, objects, lease.NewMember(c, "ns", lease.EnvoyConfigs, "replica"),
			func() map[string]source.Progress { return map[string]source.Progress{} }, func() map[string]string { return nil })
		go reporter.Run(t.Context())

		time.Sleep(client.RequestTimeout / 2)
		if api.waiting.Load() == 0 {
			t.Fatalf("no status is being written; the warning is %q", reporter.Warning())
		}
		objects.Submit(client.Everything(map[string]*envoyconfig.Object{}))
		time.Sleep(client.RequestTimeout)
		if warning := reporter.Warning(); warning != "" {
			t.Errorf("the object is gone, and the warning is %q", warning)
		}
	})
}
