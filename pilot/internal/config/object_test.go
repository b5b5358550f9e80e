package config

import (
	"strings"
	"testing"
)

func TestProblemsInAnObjectHaveAFieldAndNoLine(t *testing.T) {
	file, problems := Reader{}.ReadObject("prod/edge", []byte(short.Replace(`{"apiVersion": "xdspilot.dev/v1", "kind": "EnvoyConfig",
		"metadata": {"name": "edge"}, "spec": {"resources": [{$Cluster, "name": "a", "conect_timeout": "1s"}]}}`)))
	origin := OriginOf(resourcesOf(file)[0])
	for got, want := range map[string]string{
		problems[0].Error():                     `prod/edge: spec.resources[0].conect_timeout: unknown field "conect_timeout" in Cluster (did you mean "connect_timeout"?)`,
		origin.Errorf("name", "taken").Detail(): "prod/edge: error: taken\n    at: spec.resources[0].name\n",
		origin.String():                         "prod/edge spec.resources[0]",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestValuesThatKubectlWouldChange(t *testing.T) {
	runtime := func(layer string) string { return "resources: {$Runtime, name: a, layer: {" + layer + "}}" }
	for spec, want := range map[string]string{
		"resources: {$Cluster, name: 1.10}": "change 1.10 to 1.1",
		"resources: {$Cluster, name: off}":  "change off to false",
		"resources: {$Cluster, name: 0755}": "change 0755 to 493",
		"match: {version: 1.40}":            "change 1.40 to 1.4",
		"match: {metadata: {y: a}}":         "change y to true",
		runtime("a: [1.10]"):                "change 1.10 to 1.1",
		runtime("on: a"):                    "change on to true",
		"resources: {$Secret, name: a, generic_secret: {secret: {inline_string: 1e3}}}": "take the value for a number",

		`resources: {$Cluster, name: "1.10", alt_stat_name: 10.0.0.1, connect_timeout: 1.50s}`:                   "",
		"resources: {$Cluster, name: 80, respect_dns_ttl: on, per_connection_buffer_limit_bytes: 0x10}":          "",
		runtime("a: off, b: 010, c: 1.5, d: 2026-01-02, e: -x, f: true, g: !!float 1.50, h: 1.2.3, i: 12:30:00"): "",
	} {
		text := []byte(short.Replace(envoyConfigHead + "spec: {" + spec + "}\n---\n{$Cluster, name: 2.10}"))
		if _, problems := (Reader{Kubectl: true}).Read("test.yaml", text); want != "" {
			requireProblem(t, problems, "test.yaml:4:", "warning: kubectl would "+want, "put it in quotes")
		} else if len(problems) > 0 {
			t.Errorf("%s: %v", spec, problems)
		}
		if _, problems := (Reader{}).Read("test.yaml", text); len(problems) > 0 {
			t.Errorf("%s, not for kubectl: %v", spec, problems)
		}
	}
}

func TestALineWithASyntaxErrorIsShownUnlessItMayBeSecret(t *testing.T) {
	for line, shown := range map[string]bool{
		"name: web: 80":                       true,
		`name: "envoy.filters.http.ext_authz`: true,
		"alt_stat_name: *web":                 true,
		`"@type": "type.googleapis.com/envoy`: true,
		`value: "hunter2`:                     false,
		`users: "hunter2`:                     false,
		`pasword: "hunter2`:                   false,
		`name: {pin: "hunter2`:                false,
		`name: a password "hunter2: x`:        false,
	} {
		_, problems := read("# This file has a secret.\ntype: EDS\n" + line)
		if len(problems) != 1 || (problems[0].Source == line) != shown || strings.Contains(problems[0].Detail(), "hunter2") {
			t.Errorf("%s: got %#v", line, problems)
		}
	}
}
