package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"go.uber.org/zap"
)

func TestWrongUsageExitsWith2(t *testing.T) {
	for args, want := range map[string]string{
		"serv":                                           "serve",
		"version -o xml":                                 "text or json",
		"serve":                                          "--config PATH",
		"serve envoy.yaml":                               "--config envoy.yaml",
		"serve -c x --no-such-flag":                      "--no-such-flag",
		"serve -c x --max-streams 0":                     "above zero",
		"serve -c x --ack-timeout -1s":                   "above zero",
		"serve -c x --approve-percent 101":               "from 0 to 100",
		"serve -c x --drain-time -1s":                    "negative",
		"serve -c x --rollout-pause -1s":                 "negative",
		"serve -c x --rollout-grace 0":                   "above zero",
		"serve -c x --rollout-low-traffic wait":          "need --rollout",
		"serve -c x --history -1":                        "above zero",
		"serve -c x --webhook":                           "needs --kube",
		"serve --kube --webhook":                         "needs --tls-cert",
		"serve --kube --config-namespace-selector a=b=c": "not a label selector",
		"serve --kube --config-namespace-selector a --config-namespace *": "all of them",
		"serve -c x --log-level loud":                                     "debug, info, warn or error",
		"serve -c x --log-format handwritten":                             "console, json or auto",
	} {
		var stdout, stderr bytes.Buffer
		code := Run(t.Context(), strings.Fields(args), &stdout, &stderr)
		if code != exitUsage || !strings.Contains(stderr.String(), want) || stdout.Len() > 0 {
			t.Errorf("pilot %s: exit code %d, output %q, errors %q; want %q", args, code, &stdout, &stderr, want)
		}
	}
}

func TestHelpOfServeListsEachFlagOnceAndTheCommonOnesFirst(t *testing.T) {
	var help bytes.Buffer
	if code := Run(t.Context(), []string{"serve", "--help"}, &help, io.Discard); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	var listed, all []string
	for _, match := range regexp.MustCompile(`(?m)^  (?:-\w,|   ) --([\w-]+)`).FindAllStringSubmatch(help.String(), -1) {
		listed = append(listed, match[1])
	}
	if first := []string{"config", "kube", "xds-addr", "http-addr", "rollout"}; len(listed) < len(first) || !slices.Equal(listed[:len(first)], first) {
		t.Errorf("the help does not start with %q:\n%s", first, &help)
	}
	newServeCommand().Flags().VisitAll(func(flag *pflag.Flag) { all = append(all, flag.Name) })
	slices.Sort(all)
	if slices.Sort(listed); !slices.Equal(listed, all) {
		t.Errorf("serveGroups lists\n%q\nand the flags are\n%q", listed, all)
	}
}

func TestVersionAsJSON(t *testing.T) {
	var stdout bytes.Buffer
	var info buildInfo
	code := Run(t.Context(), []string{"version", "-o", "json"}, &stdout, &stdout)
	if err := json.Unmarshal(stdout.Bytes(), &info); code != 0 || err != nil || info.Version == "" || !strings.HasPrefix(info.Go, "go") {
		t.Errorf("exit code %d, output %s", code, &stdout)
	}
}

func TestVariablesSetTheFlagsThatAreNotGiven(t *testing.T) {
	t.Setenv("PILOT_CONFIG", "a,b")
	t.Setenv("PILOT_ACK_TIMEOUT", "7s")
	t.Setenv("PILOT_XDS_ADDR", "127.0.0.1:1")
	flags := newServeCommand().Flags()
	if err := errors.Join(flags.Parse([]string{"--xds-addr", "127.0.0.1:2"}), setFromEnvironment(flags)); err != nil {
		t.Fatal(err)
	}
	paths, _ := flags.GetStringArray("config")
	timeout, _ := flags.GetDuration("ack-timeout")
	addr, _ := flags.GetString("xds-addr")
	if !slices.Equal(paths, []string{"a", "b"}) || timeout != 7*time.Second || addr != "127.0.0.1:2" {
		t.Errorf("got %q, %v, %q", paths, timeout, addr)
	}

	t.Setenv("PILOT_MAX_STREAMS", "many")
	if err := setFromEnvironment(newServeCommand().Flags()); err == nil || !strings.Contains(err.Error(), "PILOT_MAX_STREAMS") {
		t.Errorf("a bad value gives %v", err)
	}
}

func TestLoggedTextStaysTextAndIsCut(t *testing.T) {
	claim := "a\nb\x1b[2J\u009b\u202e" + strings.Repeat("é", 100_000)
	for _, format := range []string{"console", "json"} {
		var out bytes.Buffer
		log, _, err := (&logFlags{level: "info", format: format}).logger(&out)
		if err != nil {
			t.Fatal(err)
		}
		log.With(zap.String("proxy", claim)).Info(claim, zap.String("text", claim), zap.Error(errors.New(claim)))
		line := strings.TrimSuffix(out.String(), "\n")
		if strings.ContainsAny(line, "\n\x1b\u009b\u202e") || len(line) > 5*maxLoggedText || strings.Count(line, "é…") != 4 {
			t.Errorf("%s: a line of %d bytes that starts with %.80q", format, len(line), line)
		}
	}
}
