package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"go/parser"
	"go/token"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/server"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

func TestTheSampleSourceIsSmallAndKnowsOnlyTheContract(t *testing.T) {
	const name = "catalog_test.go"
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
	if err != nil {
		t.Fatal(err)
	}
	allowed := regexp.MustCompile(`^"([a-z]+|.*/go-control-plane/envoy/.*|.*/krt|.*/internal/source)"$`)
	for _, spec := range file.Imports {
		if !allowed.MatchString(spec.Path.Value) {
			t.Errorf("it imports %s", spec.Path.Value)
		}
	}
	if lines := strings.Count(harness.ReadFile(t, name), "\n"); lines >= 150 {
		t.Errorf("it has %d lines", lines)
	}
}

// serve runs a server in this process, and returns a handle for commands against it.
func serve(t *testing.T, from source.Source) *harness.Pilot {
	t.Helper()
	p := harness.NewPilot(t)
	opts := server.Options{XDSAddr: p.XDSAddr, HTTPAddr: p.HTTPAddr, StateDir: t.TempDir(), Log: zap.NewNop(), LogLevel: zap.NewAtomicLevel()}
	opts.Gate.Sources, opts.Rollout.Pause = []source.Source{from}, time.Hour
	if err := opts.Rollout.Waves.Set("1"); err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- server.Serve(ctx, opts) }()
	t.Cleanup(func() {
		if stop(); <-done != nil {
			t.Error("the server failed")
		}
	})
	harness.Eventually(t, "the server to be ready", func() error {
		_, err := harness.Fetch(http.MethodGet, p.URL("/ready"))
		return err
	})
	return p
}

func TestANewSourceGetsHoldsStatusHistoryWavesAndRollback(t *testing.T) {
	services := newCatalog(service{"web", "first", "web"})
	p := serve(t, services)
	var envoys []*harness.Envoy
	for _, id := range []string{"a", "b"} {
		envoys = append(envoys, harness.StartEnvoy(t, harness.Bootstrap{Server: p.XDSAddr, ID: id}.YAML()))
	}
	put := func(s service) {
		if err := services.put(s); err != nil {
			t.Fatal(err)
		}
	}
	awaitEnvoysWith := func(statName string, want int) {
		t.Helper()
		harness.Eventually(t, "the Envoys", func() error {
			got := 0
			for _, e := range envoys {
				got += strings.Count(e.Admin("/config_dump?resource=dynamic_active_clusters"), `"alt_stat_name": "`+statName+`"`)
			}
			if got != want {
				return fmt.Errorf("%d have %q, want %d", got, statName, want)
			}
			return nil
		})
	}
	wantOutput := func(command string, parts ...string) {
		t.Helper()
		output := p.Run(command).Stdout
		for _, part := range parts {
			if !strings.Contains(output, part) {
				t.Fatalf("pilot %s lacks %q:\n%s", command, part, output)
			}
		}
	}
	p.Run("wait").OK(t)

	put(service{"web", "held", "nowhere"})
	wantOutput("status", "catalog: synced", "service web, held", "forward", `cluster "nowhere" is not defined`)
	put(service{"", "held", "web"})
	wantOutput("status", "statName", "needs a name")
	awaitEnvoysWith("first", 2)

	put(service{"web", "second", "web"})
	awaitEnvoysWith("second", 1)
	awaitEnvoysWith("first", 1)
	wantOutput("history", "service web")
	p.Run("rollback").OK(t)
	awaitEnvoysWith("first", 2)
}

func TestTheDebugGraphLeadsFromSourcesToViews(t *testing.T) {
	var graph []krt.CollectionDump
	if err := json.Unmarshal([]byte(serve(t, newCatalog(service{"web", "", "web"})).Get("/debug/krtz")), &graph); err != nil {
		t.Fatal(err)
	}
	reached := map[string]bool{"services": true}
	for _, collection := range graph {
		if slices.ContainsFunc(collection.Reads, func(name string) bool { return reached[name] }) {
			reached[collection.Name] = true
		}
	}
	if !reached["views"] {
		t.Errorf("the source's input leads only to %v", reached)
	}
}

func TestATakenAddressStopsTheServer(t *testing.T) {
	taken := serve(t, newCatalog())
	err := server.Serve(t.Context(), server.Options{XDSAddr: taken.XDSAddr, HTTPAddr: harness.Addr(t), StateDir: t.TempDir(), Log: zap.NewNop()})
	if err == nil || !strings.Contains(err.Error(), "--xds-addr") {
		t.Errorf("got %v, want an error that names the flag", err)
	}
}
