package traffic

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// answer returns what a new check says of a wave, once it has asked.
func answer(t *testing.T, text string, pauseOver bool, canaries ...string) (verdict wave.Verdict) {
	t.Helper()
	c, err := ParseCheck("check", text)
	if err != nil {
		t.Fatal(err)
	}
	s := wave.Situation{Now: at(30), Began: at(0), Stable: "old", Candidate: "new", Wave: 1, PauseOver: pauseOver, Canaries: canaries}
	harness.Until(t, "an answer", func() bool {
		verdict = c.Judge(s)
		return verdict.Reason != "waiting for an answer"
	})
	if s.Wave++; c.Judge(s).Answer != wave.Wait {
		t.Error("an answer about one wave was taken for the next")
	}
	return verdict
}

func TestAPromQLCheckAsksARealPrometheus(t *testing.T) {
	t.Parallel()
	const hostile = `x"} or vector(1) #\`
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		fmt.Fprintf(w, "errors{node=\"edge.1\"} 0\nerrors{node=\"edge-1\"} 9\nerrors{node=%q} 9\n", hostile)
	}))
	defer target.Close()
	dir, addr := t.TempDir(), harness.Addr(t)
	harness.WriteFile(t, filepath.Join(dir, "config.yaml"), fmt.Sprintf(
		"scrape_configs: [{job_name: test, scrape_interval: 100ms, static_configs: [{targets: [%q]}]}]", target.Listener.Addr()))
	prometheus := harness.Start(t, exec.Command(tools.Find(t, "prometheus"), "--web.listen-address", addr,
		"--config.file", filepath.Join(dir, "config.yaml"), "--storage.tsdb.path", filepath.Join(dir, "data")))

	query := "http://" + addr + ` max_over_time(errors{node=~"$canaries", job!=$revision}[$elapsed]) < bool 1`
	prometheus.Await("the first scrape", func() error {
		if verdict := answer(t, query, true, "edge.1"); verdict.Answer != wave.Pass {
			return fmt.Errorf("%+v", verdict)
		}
		return nil
	})
	for _, test := range []struct {
		query    string
		canaries []string
		want     wave.Answer
		reason   string
	}{
		{query, []string{"edge.1", "edge-1"}, wave.Halt, `node="edge-1"`},
		{query, []string{hostile}, wave.Halt, "is false"},
		{query, []string{"unknown"}, wave.Wait, "no result"},
		{"http://" + addr + " errors > 1", nil, wave.Wait, "compare with bool"},
		{"http://" + addr + " 0/0", nil, wave.Wait, "NaN"},
		{"http://" + addr + " errors{", nil, wave.Wait, "parse error"},
	} {
		if verdict := answer(t, test.query, true, test.canaries...); verdict.Answer != test.want || !strings.Contains(verdict.Reason, test.reason) {
			t.Errorf("%s for %q: %+v", test.query, test.canaries, verdict)
		}
	}
	if verdict := answer(t, query, false, "edge.1"); verdict.Answer != wave.Wait {
		t.Errorf("before the pause is over: %+v", verdict)
	}
	prometheus.Kill()
	if verdict := answer(t, query, true, "edge.1"); verdict.Answer != wave.Wait || !strings.Contains(verdict.Reason, "no answer") {
		t.Errorf("with Prometheus down: %+v", verdict)
	}
}

func TestAnHTTPCheckGoesByTheStatusCode(t *testing.T) {
	t.Parallel()
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var q question
		code := http.StatusOK
		if err := json.NewDecoder(r.Body).Decode(&q); err == nil && q.Candidate == "new" && slices.Equal(q.Canaries, []string{"edge-1"}) && q.Began.Equal(at(0)) {
			_, _ = fmt.Sscan(r.URL.Query().Get("code"), &code)
		}
		w.Header().Set("Location", "/login")
		http.Error(w, "checkout\n\x1bis down", code)
	}))
	url := strings.Replace(service.URL, "//", "//user:hunter2@", 1) + "/?token=hunter2&code="
	for code, want := range map[string]wave.Answer{"200": wave.Pass, "409": wave.Halt, "202": wave.Wait, "302": wave.Wait, "404": wave.Wait, "503": wave.Wait} {
		if verdict := answer(t, url+code, true, "edge-1"); verdict.Answer != want || !strings.HasSuffix(verdict.Reason, code+": checkout is down") {
			t.Errorf("%s: %+v", code, verdict)
		}
	}

	// A pass that has gone stale, as when this replica was not the leader for a while, is asked again.
	c, _ := ParseCheck("check", url+"200")
	s := wave.Situation{Now: at(30), Wave: 1, PauseOver: true}
	harness.Until(t, "a pass", func() bool { return c.Judge(s).Answer == wave.Pass })
	service.Close()
	if s.Now = s.Now.Add(time.Minute); c.Judge(s).Answer != wave.Wait {
		t.Error("an old pass still stands")
	}
	if verdict := answer(t, url+"200", true); verdict.Answer != wave.Wait || strings.Contains(verdict.Reason, "hunter2") {
		t.Errorf("with the service down: %+v", verdict)
	}
}

func TestChecksThatCannotWorkAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "http://",
		"localhost:9090 up":                    "http://",
		`http://localhost up{node=~"$canary"}`: "$canary;",
		`http://localhost up{node=~"$canaries:9901"}`: "whole string",
	} {
		if _, err := ParseCheck("check", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
