package metrics

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// These tests hold the alert rules, the dashboard and the manual to what is exported.

const (
	alertsFile    = "deploy/monitoring/alerts.yaml"
	dashboardFile = "deploy/monitoring/dashboard.json"
	manualFile    = "docs/monitoring.md"
)

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(tools.Root(), name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), tools.Find(t, "promtool"), args...)
	cmd.Dir = tools.Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func dashboardQueries(t *testing.T) []string {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(read(t, dashboardFile)), &dashboard); err != nil {
		t.Fatal(err)
	}
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	const testsFile = "deploy/monitoring/alerts_test.yaml"
	promtool(t, "check", "rules", alertsFile)
	promtool(t, "test", "rules", testsFile)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, alertsFile), -1) {
		for _, file := range []string{testsFile, "docs/incident.md"} {
			if !strings.Contains(read(t, file), alert[1]) {
				t.Errorf("%s lacks %s", file, alert[1])
			}
		}
	}
}

func TestDashboardQueriesAreValid(t *testing.T) {
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - {record: query%d, expr: %q}\n", i, strings.ReplaceAll(query, "$__rate_interval", "5m"))
	}
	file := filepath.Join(t.TempDir(), "rules.yaml")
	if err := os.WriteFile(file, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "check", "rules", file)
}

// The job that the dashboard is set to also scrapes other installations, and another Go program in
// the chosen namespace. Nothing of theirs may show.
func TestDashboardShowsOnlyTheChosenInstallation(t *testing.T) {
	tests := "tests:\n- interval: 1m\n  input_series:\n"
	for line := range strings.Lines(scrape(t, exercised())) {
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, "go_") {
			continue
		}
		name, labels, _ := strings.Cut(strings.TrimSuffix(strings.Fields(line)[0], "}"), "{")
		targets := []string{`cluster="us",namespace="edge"`, `cluster="eu",namespace="mesh"`, `cluster="eu",namespace="edge",installation="b"`}
		if strings.HasPrefix(name, "process_") {
			targets = append(targets, `cluster="eu",namespace="edge"`)
		}
		for _, target := range targets {
			tests += fmt.Sprintf("  - {series: '%s{job=\"pods\",instance=\"x\",%s,%s}', values: 1+1x5}\n", name, target, labels)
		}
	}
	chosen := strings.NewReplacer("$job", "pods", "$cluster", "eu", "$namespace", "edge", "$installation", "", "$instance", ".*", "$__rate_interval", "5m")
	tests += "  promql_expr_test:\n"
	for _, query := range dashboardQueries(t) {
		tests += fmt.Sprintf("  - {expr: %q, eval_time: 5m}\n", chosen.Replace(query))
	}
	file := filepath.Join(t.TempDir(), "tests.yaml")
	if err := os.WriteFile(file, []byte(tests), 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "test", "rules", file)
}

func TestOnlyExportedSeriesAreNamed(t *testing.T) {
	exported := scrape(t, exercised())
	selector := regexp.MustCompile(`\b((?:pilot|process|go)_\w+)(\{[^}]*\})?`)
	matcher := regexp.MustCompile(`(\w+)=~?"([^"$]+)"`) // but for Grafana's variables
	for file, text := range map[string]string{
		alertsFile:    read(t, alertsFile),
		dashboardFile: strings.Join(dashboardQueries(t), "\n"),
		manualFile:    read(t, manualFile),
	} {
		for _, series := range selector.FindAllStringSubmatch(text, -1) {
			patterns := []string{`^(# TYPE )?` + series[1] + `\b`}
			for _, label := range matcher.FindAllStringSubmatch(series[2], -1) {
				for value := range strings.SplitSeq(label[2], "|") {
					patterns = append(patterns, fmt.Sprintf(`^%s\{.*\b%s=%q`, series[1], label[1], value))
				}
			}
			for _, pattern := range patterns {
				if !regexp.MustCompile("(?m)" + pattern).MatchString(exported) {
					t.Errorf("%s names %s, but no series matches %s", file, series[0], pattern)
				}
			}
		}
	}
}

func TestManualListsEveryMetric(t *testing.T) {
	manual := read(t, manualFile)
	for _, metric := range regexp.MustCompile(`# TYPE (pilot_\w+)`).FindAllStringSubmatch(scrape(t, exercised()), -1) {
		if !strings.Contains(manual, "| `"+metric[1]+"`") {
			t.Errorf("%s has no row for %s", manualFile, metric[1])
		}
	}
}
