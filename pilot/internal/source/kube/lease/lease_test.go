package lease

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// apiServer keeps Leases, and checks resource versions as the real one does.
type apiServer struct {
	mu      sync.Mutex
	leases  map[string]coordinationv1.Lease
	version int
}

func (a *apiServer) has(name string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, exists := a.leases[name]
	return exists
}

func (a *apiServer) answer(r *http.Request) any {
	a.mu.Lock()
	defer a.mu.Unlock()
	if r.Method == http.MethodGet {
		list := coordinationv1.LeaseList{TypeMeta: metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "LeaseList"}}
		for _, lease := range a.leases {
			list.Items = append(list.Items, lease)
		}
		return list
	}
	var body struct {
		coordinationv1.Lease

		Preconditions struct{ ResourceVersion string }
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return metav1.StatusReasonBadRequest
	}
	name := path.Base(r.URL.Path)
	if r.Method == http.MethodPost {
		name = body.Name
	}
	old, exists := a.leases[name]
	switch expected := body.ResourceVersion + body.Preconditions.ResourceVersion; {
	case r.Method == http.MethodPost && exists:
		return metav1.StatusReasonAlreadyExists
	case expected != "" && expected != old.ResourceVersion:
		return metav1.StatusReasonConflict
	case r.Method == http.MethodDelete:
		delete(a.leases, name)
	case body.Spec.HolderIdentity != nil: // else it only sets the label, which all Leases here have
		a.version++
		body.ResourceVersion = strconv.Itoa(a.version)
		a.leases[name] = body.Lease
	}
	return body.Lease
}

// replica is a member, and its own link to the API server.
type replica struct {
	*Member

	api  *apiServer
	cut  atomic.Bool
	stop func()
}

func (r *replica) RoundTrip(request *http.Request) (*http.Response, error) {
	if r.cut.Load() {
		return nil, errors.New("no route to the API server")
	}
	response := httptest.NewRecorder()
	response.Header().Set("Content-Type", "application/json")
	answer := r.api.answer(request)
	if reason, failed := answer.(metav1.StatusReason); failed {
		response.WriteHeader(http.StatusConflict)
		answer = metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Reason: reason}
	}
	err := json.NewEncoder(response).Encode(answer)
	return response.Result(), err
}

// start runs members, of which the first leads.
func start(t *testing.T, names ...string) (api *apiServer, replicas []*replica) {
	api = &apiServer{leases: map[string]coordinationv1.Lease{}}
	for _, name := range names {
		r := &replica{api: api}
		c, err := client.New(&rest.Config{Host: "https://cluster.invalid", Transport: r})
		if err != nil {
			t.Fatal(err)
		}
		r.Member = NewMember(c, "ns", EnvoyConfigs, name)
		ctx, cancel := context.WithCancel(t.Context())
		r.stop = func() { cancel(); synctest.Wait() }
		go r.Run(ctx)
		synctest.Wait()
		replicas = append(replicas, r)
	}
	advance(renewPeriod)
	return api, replicas
}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func leaders(replicas ...*replica) (names []string) {
	for _, r := range replicas {
		if r.Group().Leads() {
			names = append(names, r.Name())
		}
	}
	return names
}

func expect(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s are %q, want %q", what, got, want)
	}
}

func TestOneMemberLeadsAndAllKnowEachOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, replicas := start(t, "b", "a", "c")
		advance(3 * duration)
		expect(t, "the leaders", leaders(replicas...), "b")
		for _, r := range replicas {
			expect(t, "the replicas that "+r.Name()+" knows", r.Group().Replicas, "a", "b", "c")
		}
	})
}

func TestALeaderThatIsCutOffStepsDownBeforeAnotherTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, replicas := start(t, "a", "b", "c")
		replicas[0].cut.Store(true)
		for range 2 * duration / time.Second {
			if advance(time.Second); len(leaders(replicas...)) > 1 {
				t.Fatalf("%q lead at once", leaders(replicas...))
			}
		}
		if replicas[0].Err() == nil {
			t.Error("the member that is cut off reports no error")
		}
		successor := leaders(replicas[1:]...)
		if len(successor) != 1 {
			t.Fatalf("the new leaders are %q", successor)
		}
		expect(t, "the live replicas", replicas[1].Group().Replicas, "b", "c")
		if api.has("xdspilot-replica-a") {
			t.Error("the dead replica's Lease is still there")
		}

		replicas[0].cut.Store(false)
		advance(2 * renewPeriod)
		expect(t, "the leaders after its return", leaders(replicas...), successor...)
		expect(t, "the live replicas", replicas[1].Group().Replicas, "a", "b", "c")
	})
}

func TestALeaderThatStopsHandsOverAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, replicas := start(t, "a", "b")
		replicas[0].stop()
		advance(renewPeriod)
		expect(t, "the leaders", leaders(replicas[1]), "b")
		expect(t, "the live replicas", replicas[1].Group().Replicas, "b")
	})
}
