package config

import (
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
)

func matchOf(t *testing.T, fields string) Match {
	t.Helper()
	return mustRead(t, envoyConfigHead+"spec: {match: {"+fields+"}}").Groups[0].Match
}

func TestMatchByRelease(t *testing.T) {
	envoy := &corev3.Node{UserAgentVersionType: &corev3.Node_UserAgentBuildVersion{
		UserAgentBuildVersion: &corev3.BuildVersion{Version: &typev3.SemanticVersion{MajorNumber: 1, MinorNumber: 40, Patch: 2}},
	}}
	grpc := &corev3.Node{UserAgentVersionType: &corev3.Node_UserAgentVersion{UserAgentVersion: "1.40.2"}}
	for version, want := range map[string]bool{
		`1.40`: true, `1.4`: false, `1.40.*`: true, `v1.40.2`: true, `1.40.3`: false, `[1.39, 1.40]`: true,
		`">=1.40"`: true, `">= 1.9"`: true, `">1.40"`: false, `">1.40.1"`: true,
		`"<=1.40"`: true, `"<1.40"`: false, `"<2.0"`: true, `">=1.35 <1.40.2"`: false, `">=1.35, <1.41"`: true,
	} {
		if m := matchOf(t, "version: "+version); m.Matches(envoy, "") != want || m.Matches(grpc, "") {
			t.Errorf("%s: Envoy fits: %t, gRPC fits: %t", version, m.Matches(envoy, ""), m.Matches(grpc, ""))
		}
	}
	for _, version := range []string{"1", "latest", "1.3*", `""`, `"~1.36"`, `">=1.38 <1.36"`, `"1.36, 1.37"`} {
		_, problems := read(envoyConfigHead + "spec: {match: {version: " + version + "}}")
		requireProblem(t, problems, "error", "is not a release of Envoy")
	}
	if got := matchOf(t, `version: [">=1.37", 1.35], cluster: edge`).String(); got != `cluster=edge version=1.35,">=1.37"` {
		t.Errorf("String() = %s", got)
	}
}

func TestImplies(t *testing.T) {
	for _, c := range []struct {
		narrow, wide string
		want         bool
	}{
		{"cluster: edge", "", true},
		{"", "cluster: '*'", false},
		{"cluster: edge-*, id: a", "cluster: [e*, mesh]", true},
		{"cluster: [edge, mesh]", "cluster: edge", false},
		{"metadata: {a: b, c: d}", "metadata: {a: b}", true},
		{"metadata: {a: b}", "metadata: {c: d}", false},
		{"version: [1.38, 1.39.1]", `version: ">=1.38"`, true},
		{`version: ">=1.37"`, `version: ">=1.38"`, false},
		{"version: 1.38", "version: 1.38.0", false},
		{"cluster: edge", "cluster: edge, version: 1.38", false},
	} {
		if got := matchOf(t, c.narrow).Implies(matchOf(t, c.wide)); got != c.want {
			t.Errorf("{%s} implies {%s}: %t", c.narrow, c.wide, got)
		}
	}
}
