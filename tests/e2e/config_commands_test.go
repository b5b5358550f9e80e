package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// The starter config has fixed ports, so it runs in a network of its own.
func TestInitGetsAUserStarted(t *testing.T) {
	t.Parallel()
	if !harness.InNamespace(t) {
		return
	}
	dir := filepath.Join(t.TempDir(), "my config")
	file := filepath.Join(dir, "envoy.yaml")
	if out := harness.RunPilot(t, "init", dir).OK(t); !strings.Contains(out, "pilot serve --config '"+dir+"'") {
		t.Errorf("init does not say how to serve it:\n%s", out)
	}
	pilot := harness.StartPilot(t, "--config", dir)
	bootstrap := configBootstrap(t, pilot, file, "--delta")
	if !strings.Contains(bootstrap, "DELTA_GRPC") || !strings.Contains(bootstrap, "9901") {
		t.Errorf("want Delta and the file's admin port in:\n%s", bootstrap)
	}
	harness.StartEnvoy(t, bootstrap)
	harness.AwaitBody(t, "http://127.0.0.1:10000/", "Hello from xdspilot\n")

	edited := strings.Replace(harness.ReadFile(t, file), "Hello from", "Goodbye from", 1)
	harness.WriteFile(t, file, edited)
	harness.AwaitBody(t, "http://127.0.0.1:10000/", "Goodbye from xdspilot\n")
	if revision := configValidate(t, 0, dir).Revision; revision == "" || !strings.Contains(pilot.Run("status", "-o", "json").OK(t), revision) {
		t.Errorf("the server does not have the revision %q that validate printed", revision)
	}

	if again := harness.RunPilot(t, "init", dir); again.Code != 1 || harness.ReadFile(t, file) != edited {
		t.Errorf("a second init exited with %d, and must leave the file alone", again.Code)
	}
}

func TestValidateReportsEveryError(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	clusters, routes := filepath.Join(dir, "clusters.YAML"), filepath.Join(dir, "sub", "routes.yml")
	harness.WriteFile(t, clusters, "static_resources:\n  clusters:\n  - name: payments\n    conect_timeout: 1s\n")
	harness.WriteFile(t, routes, `"@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
name: web
virtual_hosts:
- name: all
  domains: ["*"]
  routes:
  - {match: {prefix: /a}, route: {cluster: payments}}
  - {match: {prefix: /b}, route: {cluster: paymnets}}
`)
	harness.WriteFile(t, filepath.Join(dir, "kustomization.yaml"), "resources: [clusters.YAML]\n")

	var got []string
	for _, p := range configValidate(t, 1, dir).Problems {
		got = append(got, fmt.Sprintf("%s %s:%d:%d %s", p.Severity, filepath.Base(p.File), p.Line, p.Column, p.Suggestion))
	}
	want := `error clusters.YAML:4:5 did you mean "connect_timeout"?
warning kustomization.yaml:1:1 
error routes.yml:8:44 did you mean "payments"?`
	if strings.Join(got, "\n") != want {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), want)
	}

	text := harness.RunPilot(t, "validate", clusters, filepath.Join(dir, "missing"))
	for _, want := range []string{clusters + ":4:5: error: unknown field", "4 |     conect_timeout: 1s", "no such file", "invalid: 2 errors"} {
		if text.Code != 1 || !strings.Contains(text.Stdout, want) {
			t.Errorf("exit code %d; want 1, and %q in:\n%s", text.Code, want, text.Stdout)
		}
	}
	configValidate(t, 0, routes, "--external-cluster", "pay*")
}

func TestConfigCommandsRefuseWrongUsage(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"validate":                           "at least 1 arg",
		"validate . --descriptors missing":   "--descriptors",
		"bootstrap --xds-addr 0.0.0.0:15010": "an address to listen on",
		"bootstrap --token-file token":       "add --tls-ca",
		"bootstrap --grpc --delta":           "not for --grpc",
	} {
		if r := harness.RunPilot(t, strings.Fields(args)...); r.Code != 2 || r.Stdout != "" || !strings.Contains(r.Stderr, want) {
			t.Errorf("pilot %s: got %+v, want exit code 2 and %q", args, r, want)
		}
	}
}

func TestSchemaIsJSON(t *testing.T) {
	t.Parallel()
	var schema struct{ Definitions map[string]json.RawMessage }
	if err := json.Unmarshal([]byte(harness.RunPilot(t, "schema").OK(t)), &schema); err != nil || schema.Definitions["EnvoyConfig"] == nil {
		t.Errorf("got %d definitions: %v", len(schema.Definitions), err)
	}
}

func TestEnvoyFollowsARotatedClientCertificate(t *testing.T) {
	t.Parallel()
	ca, dir := harness.NewCA(t), t.TempDir()
	server, config := ca.Issue("localhost"), filepath.Join(t.TempDir(), "config.yaml")
	harness.WriteFile(t, config, "resources: []\n")
	pilot := harness.StartPilot(t, "--config", config, "--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", ca.CertFile)

	// Both files change at once, as in a mounted Kubernetes Secret.
	rotate := func(identity string) {
		cert := ca.Issue(identity)
		harness.WriteFile(t, filepath.Join(dir, identity, "tls.crt"), cert.CertPEM)
		harness.WriteFile(t, filepath.Join(dir, identity, "tls.key"), cert.KeyPEM)
		if os.Symlink(identity, filepath.Join(dir, "..next")) != nil || os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")) != nil {
			t.Fatal("cannot swap the link")
		}
	}
	rotate("old.example.test")
	for _, name := range []string{"tls.crt", "tls.key"} {
		if err := os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	envoy := harness.StartEnvoy(t, configBootstrap(t, pilot, "--tls-ca", ca.CertFile, "--tls-server-name", "localhost",
		"--tls-cert", filepath.Join(dir, "tls.crt"), "--tls-key", filepath.Join(dir, "tls.key"), "--tls-sds-file", filepath.Join(t.TempDir(), "sds.yaml")))

	rotate("new.example.test")
	envoy.AwaitStatAtLeast("cluster.xdspilot.client_ssl_socket_factory.ssl_context_update_by_sds", 2)
	pilot.Restart()
	harness.Until(t, "Envoy to return with its new identity", func() bool {
		return strings.Contains(pilot.Get("/debug/adsz"), "new.example.test")
	})
}
