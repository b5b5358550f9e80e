package e2e_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// marked returns the numbers of the lines that end in "#!".
func marked(text string) (lines []int) {
	for i, line := range strings.Split(text, "\n") {
		if strings.HasSuffix(line, "#!") {
			lines = append(lines, i+1)
		}
	}
	return lines
}

func TestEnvoyIsAskedAboutEveryKindOfResource(t *testing.T) {
	t.Parallel()
	file := filepath.Join("testdata", "refused-by-envoy.yaml")
	configValidate(t, 0, file) // or the test would show nothing about Envoy

	var got []int
	verdict := configValidate(t, 1, file, "--envoy", tools.Find(t, "envoy"))
	for _, p := range verdict.Problems {
		if p.Severity == "error" {
			t.Logf("%d: %s", p.Line, p.Message)
			got = append(got, p.Line)
		}
	}
	if want := marked(harness.ReadFile(t, file)); !slices.Equal(got, want) {
		t.Errorf("errors are at the lines %v, want %v", got, want)
	}
}

func TestWhatOnlyProxiesHaveIsNoErrorToEnvoy(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := filepath.Join(dir, "envoy.yaml")
	harness.WriteFile(t, file, strings.ReplaceAll(harness.ReadFile(t, filepath.Join("testdata", "needs-proxy-files.yaml")), "$DIR", dir))

	var skipped []int
	for _, p := range configValidate(t, 0, file, "--envoy", tools.Find(t, "envoy"), "--external-cluster", "outside-*").Problems {
		if strings.Contains(p.Message, "Envoy was not asked") {
			skipped = append(skipped, p.Line)
		}
	}
	if want := marked(harness.ReadFile(t, file)); !slices.Equal(skipped, want) {
		t.Errorf("the extensions at the lines %v were left out, want %v", skipped, want)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("validation made files: %v", entries)
	}
}

func TestEnvoysComplaintsShowNoSecret(t *testing.T) {
	t.Parallel()
	const password = "hunter2-hunter2"
	cert := harness.NewCA(t).Issue("example.test")
	tls := fmt.Sprintf(`transport_socket: {name: tls, typed_config: %s}`, conf.Typed("extensions.transport_sockets.tls.v3.DownstreamTlsContext",
		fmt.Sprintf(`common_tls_context: {tls_certificates: [{certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}]}`, cert.CertPEM, cert.KeyPEM)))
	// Envoy answers a type that it was built without by quoting the whole config.
	contrib := `{name: squash, typed_config: ` + conf.Typed("extensions.filters.http.checksum.v3alpha.ChecksumConfig") + `}`
	users := `{name: auth, typed_config: ` + conf.Typed("extensions.filters.http.basic_auth.v3.BasicAuth", "users: {inline_string: "+strconv.Quote(password+":{SHA}"+strings.Repeat("A", 27)+"=\n"+password+":{SHA}"+strings.Repeat("A", 27)+"=")+"}") + `}`
	file := filepath.Join(t.TempDir(), "envoy.yaml")
	harness.WriteFile(t, file, conf.File(
		conf.Listener("a", "127.0.0.1:1", conf.HTTP(conf.Inline(conf.Reply("a")), contrib), tls),
		conf.Listener("b", "127.0.0.1:2", conf.HTTP(conf.Inline(conf.Reply("b")), users)),
	))

	temp := t.TempDir()
	cmd := exec.Command(harness.PilotBinary(t), "validate", file, "--envoy", tools.Find(t, "envoy"))
	cmd.Env = append(os.Environ(), "TMPDIR="+temp)
	result := harness.Run(t, cmd)
	out := result.Stdout + result.Stderr
	if result.Code != 1 || strings.Count(out, "refuses listener") != 2 {
		t.Errorf("want both listeners refused, got exit code %d:\n%s", result.Code, out)
	}
	if strings.Contains(out, password) || strings.Contains(out, strings.Fields(cert.KeyPEM)[3]) {
		t.Errorf("the output holds a secret:\n%s", out)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("temporary files were left: %v", left)
	}
}

func TestEachEnvoyOfAMixedFleetIsAsked(t *testing.T) {
	t.Parallel()
	dir, envoy := t.TempDir(), tools.Find(t, "envoy")
	// The same binary, less one extension, behaves like an older release.
	older := filepath.Join(dir, "older-envoy")
	harness.WriteFile(t, older, "#!/bin/sh\nexec '"+envoy+"' --disable-extensions envoy.filters.http/envoy.filters.http.cors \"$@\"\n")
	if err := os.Chmod(older, 0o700); err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(dir, "envoy.yaml")
	cors := `{name: cors, typed_config: ` + conf.Typed("extensions.filters.http.cors.v3.Cors") + `}`
	harness.WriteFile(t, file, conf.File(conf.Listener("web", "127.0.0.1:1", conf.HTTP(conf.Inline(conf.Reply("hi")), cors))))

	configValidate(t, 0, file, "--envoy", envoy)
	if verdict := configValidate(t, 1, file, "--envoy", envoy, "--envoy", older); verdict.Errors != 1 {
		t.Errorf("want one error, got %+v", verdict.Problems)
	}
	for _, wrong := range []string{filepath.Join(dir, "missing"), harness.PilotBinary(t)} {
		if result := harness.RunPilot(t, "validate", file, "--envoy", wrong); result.Code != 2 || !strings.Contains(result.Stderr, wrong) {
			t.Errorf("--envoy %s exits with %d: %s", wrong, result.Code, result.Stderr)
		}
	}
}

// The examples name outside hosts, so Envoy runs where there is only loopback.
func TestEnvoyAcceptsItsOwnExamplesThroughValidate(t *testing.T) {
	t.Parallel()
	root := filepath.Join(tools.Root(), "..", "shared", "envoy-examples")
	if _, err := os.Stat(root); err != nil {
		t.Skipf("Envoy's examples are not here: %v", err)
	}
	envoy := tools.Find(t, "envoy")
	if !harness.InNamespace(t) {
		return
	}
	passed := 0
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		together := err == nil && entry.Name() == "dynamic-config-fs"
		if err != nil || !together && filepath.Ext(path) != ".yaml" {
			return err
		}
		result := harness.RunPilot(t, "validate", path, "--envoy", envoy)
		switch {
		case result.Code == 0:
			passed++
		case strings.Contains(result.Stdout, "could not find @type"):
			t.Logf("needs an extension that this Envoy lacks: %s", path[len(root)+1:])
		default:
			t.Errorf("%s%s", result.Stdout, result.Stderr)
		}
		if together {
			return fs.SkipDir
		}
		return nil
	})
	t.Logf("%d examples passed", passed)
	if err != nil || passed < 30 {
		t.Errorf("only %d examples passed: %v", passed, err)
	}
}

func TestValidateFailsWithNothingToServe(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{"empty": "", "blank": "\n \n", "comments": "# to do\n", "dashes": "---\n", "other YAML": "replicas: 3\n"} {
		file := filepath.Join(t.TempDir(), "envoy.yaml")
		harness.WriteFile(t, file, text)
		if result := harness.RunPilot(t, "validate", file); result.Code != 1 || !strings.Contains(result.Stdout, "nothing to serve") {
			t.Errorf("%s: exit code %d:\n%s", name, result.Code, result.Stdout)
		}
	}

	dir := t.TempDir()
	harness.WriteFile(t, filepath.Join(dir, "empty.yaml"), "")
	harness.WriteFile(t, filepath.Join(dir, "none.yaml"), "resources: []\n")
	configValidate(t, 0, dir)
}
