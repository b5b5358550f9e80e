package check

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/tests/interop/samples"
	"github.com/xdspilot/xdspilot/tests/tools"
)

var rewrite = flag.Bool("rewrite", false, "write the table of gRPC's rules into docs/grpc-rules.md")

func TestTheDocsHaveTheTableOfGRPCRules(t *testing.T) {
	path := filepath.Join(tools.Root(), "docs", "grpc-rules.md")
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(string(page), "\n## ")
	var want strings.Builder
	want.WriteString(intro)
	for _, section := range grpcRules {
		fmt.Fprintf(&want, "\n## %s\n\n| Config | %s | Validation | What works |\n|---|---|---|---|---|---|---|\n", section.title, strings.Join(languages[:], " | "))
		for _, rule := range section.rules {
			cells := []string{rule.subject}
			for _, r := range rule.byLanguage {
				cells = append(cells, string(r))
			}
			severity := ""
			if rule.find != nil {
				severity = string(rule.severity())
			}
			fmt.Fprintf(&want, "| %s |\n", strings.Join(append(cells, severity, rule.instead), " | "))
		}
	}
	if *rewrite {
		if err := os.WriteFile(path, []byte(want.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(want.String(), string(page)); diff != "" {
		t.Errorf("run this test with -rewrite (-want +got):\n%s", diff)
	}
}

// tests/interop gives the same samples to the real clients.
func TestEachGRPCRuleFindsItsSampleAndNoOther(t *testing.T) {
	backends := map[string]string{}
	for i, name := range []string{samples.Main, samples.Other, samples.Slow, samples.Flaky, samples.TLS} {
		backends[name] = fmt.Sprint("127.0.0.1:", i+1)
	}
	for _, section := range grpcRules {
		for _, rule := range section.rules {
			t.Run(rule.subject, func(t *testing.T) {
				sample, ok := samples.ByRule[rule.subject]
				if !ok {
					t.Fatal("it has no sample")
				}
				var problems config.Problems
				for _, text := range sample.Resources("sample", "127.0.0.1:80", backends) {
					file, own := read(text)
					if problems = append(problems, own...); !own.HasErrors() {
						problems = append(problems, GRPC(file.Groups[0].Resources[0])...)
					}
				}
				problems = slices.DeleteFunc(problems, func(p config.Problem) bool {
					return p.Severity == config.Warning && !strings.HasPrefix(p.Message, "gRPC")
				})
				if rule.find == nil {
					requireProblem(t, problems, "")
				} else {
					requireProblem(t, problems, "test.yaml:1:", string(rule.severity())+": "+strings.ReplaceAll(rule.message(), "`", ""))
				}
			})
		}
	}
}
