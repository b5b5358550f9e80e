package discovery

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	routeservice "github.com/envoyproxy/go-control-plane/envoy/service/route/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/structpb"
)

func TestPolls(t *testing.T) {
	s := startServer(t, Config{Limits: Limits{RequestBytes: 200}})
	check := func(method, path, body string, code int, want string) {
		t.Helper()
		w := httptest.NewRecorder()
		s.ServeHTTP(w, httptest.NewRequest(method, "/v3/discovery:"+path, strings.NewReader(body)))
		if w.Code != code || !strings.Contains(w.Body.String(), want) {
			t.Errorf("%s %s %s: %d %s, want %d with %q", method, path, body, w.Code, w.Body, code, want)
		}
	}
	check(http.MethodPost, "clusters", `{}`, http.StatusServiceUnavailable, "not loaded")

	view := snapshotOf("cluster/first", "route/r", "route/s")
	s.view.Set(view, "start")
	check(http.MethodPost, "clusters", `{"node": {"id": "a"}, "new_field": 1}`, http.StatusOK, `"first"`)
	check(http.MethodPost, "clusters", `{"version_info": "`+view.Version(Cluster)+`"}`, http.StatusNotModified, "")
	check(http.MethodPost, "clusters", `{"type_url": "`+Route.URL()+`"}`, http.StatusBadRequest, "serves only")
	check(http.MethodPost, "clusters", `{`, http.StatusBadRequest, "malformed")
	check(http.MethodPost, "clusters", strings.Repeat(" ", 201), http.StatusRequestEntityTooLarge, "200 bytes")
	check(http.MethodGet, "clusters", ``, http.StatusMethodNotAllowed, "POST")
	check(http.MethodPost, "things", `{}`, http.StatusNotFound, "")

	fetched := must(routeservice.NewRouteDiscoveryServiceClient(s.dial()).FetchRoutes(t.Context(), &discoveryv3.DiscoveryRequest{ResourceNames: []string{"s"}}))
	if u := toUpdate(fetched); len(u.resources) != 1 || u.resources[0].GetName() != "s" {
		t.Errorf("fetched %v", u.resources)
	}
	if began, ended := len(s.seen(Connected)), len(s.seen(Disconnected)); began != 4 || ended != 4 {
		t.Errorf("%d polls began and %d ended, want 4", began, ended)
	}
}

func TestAPanicInAPollIsToldToTheObserverOnly(t *testing.T) {
	s := startServer(t, Config{Select: func(*Proxy) (*View, error) { panic("a bug") }})
	w := httptest.NewRecorder()
	s.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/v3/discovery:clusters", strings.NewReader(`{}`)))
	if w.Code != http.StatusInternalServerError || strings.Contains(w.Body.String(), "a bug") {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
	if ended := s.seen(Disconnected); len(ended) != 1 || ended[0].Err == nil || !strings.Contains(ended[0].Err.Error(), "a bug") {
		t.Errorf("ended: %+v", ended)
	}
}

func TestClientStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("secret/synced", "cluster/refused", "runtime/stale", "route/unsent>cluster/refused"), "start")
		s.open(delta, "other").sync(Secret, "synced")
		c := s.open(delta, "edge-1")
		c.node = &corev3.Node{Id: "edge-1", Metadata: must(structpb.NewStruct(map[string]any{"track": "stable"}))}
		c.sync(Secret, "synced")
		c.watch(Cluster)
		c.reply(c.next(), "no")
		c.watch(Runtime, "stale")
		c.watch(Route, "unsent")
		synctest.Wait()

		resp := must(statusv3.NewClientStatusDiscoveryServiceClient(s.dial()).FetchClientStatus(t.Context(), &statusv3.ClientStatusRequest{
			NodeMatchers: []*matcherv3.NodeMatcher{{
				NodeId: &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: "EDGE"}, IgnoreCase: true},
				NodeMetadatas: []*matcherv3.StructMatcher{{
					Path:  []*matcherv3.StructMatcher_PathSegment{{Segment: &matcherv3.StructMatcher_PathSegment_Key{Key: "track"}}},
					Value: &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_PresentMatch{PresentMatch: true}},
				}},
			}},
		}))
		var got []string
		for _, proxy := range resp.GetConfig() {
			for _, r := range proxy.GetGenericXdsConfigs() {
				got = append(got, r.GetName()+":"+r.GetConfigStatus().String())
			}
		}
		if want := "stale:STALE refused:ERROR synced:SYNCED unsent:NOT_SENT"; strings.Join(got, " ") != want {
			t.Errorf("got %v, want %s", got, want)
		}
		if text := resp.String(); strings.Contains(text, "KEY") || !strings.Contains(text, redacted) {
			t.Errorf("the key is not redacted: %s", text)
		}
	})
}
