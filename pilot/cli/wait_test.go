package cli

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// A replica counts a proxy as synced if all that it lacks is newer than "since",
// so that time must not be from before the change was in service.
func TestWaitCoversProxiesThatGetTheChangeLate(t *testing.T) {
	for name, test := range map[string]struct {
		want   expectation
		before api.Rollout
	}{
		"after the waves":   {expectation{}, api.Rollout{Phase: api.Progressing, Latest: "bb", Serving: "aa"}},
		"after its arrival": {expectation{name: "bb"}, api.Rollout{Phase: api.Complete, Latest: "aa", Serving: "aa"}},
	} {
		t.Run(name, func(t *testing.T) {
			// The replica's clock counts requests. One proxy never acknowledges.
			const inService = 4
			var clock atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				now := clock.Add(1)
				var body any = api.Reloaded{At: time.Unix(now, 0)}
				if since, err := time.Parse(time.RFC3339Nano, r.URL.Query().Get("since")); err == nil {
					progress := api.Progress{Ready: true, Rollout: test.before, Proxies: api.Counts{Total: 1, Synced: 1}}
					if now >= inService {
						progress.Rollout = api.Rollout{Phase: api.Complete, Latest: "bb", Serving: "bb"}
					}
					if since.Unix() >= inService {
						progress.Proxies = api.Counts{Total: 1, Pending: 1}
					}
					body = progress
				}
				_ = json.NewEncoder(w).Encode(body)
			}))
			defer server.Close()

			f := follower{replica: &replica{url: server.URL, client: server.Client()}, want: test.want}
			for range inService {
				s, err := f.poll(t.Context())
				if err != nil || s.failure != nil {
					t.Fatal(err, s.failure)
				}
				if s.waitingFor == "" && s.progress.Proxies.Pending == 0 {
					t.Fatal("it passes, though the proxy has not acknowledged")
				}
			}
		})
	}
}

func TestAPreviewLeavesAnEmptyFileToTheServer(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"empty.yaml": "", "main.yaml": "resources: []"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if request, err := readPreview(dir, 0); err != nil || len(request.Files) != 2 {
		t.Errorf("%+v, %v", request, err)
	}
}
