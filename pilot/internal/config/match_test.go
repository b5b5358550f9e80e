package config

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"pgregory.net/rapid"
)

func TestMatches(t *testing.T) {
	node := new(corev3.Node)
	if err := protojson.Unmarshal([]byte(`{"id": "edge-1", "cluster": "edge", "locality": {"region": "eu-west"},
		"metadata": {"canary": true, "shard": 3, "tags": ["a", "b"], "labels": {"app.example.com/name": "web"}}}`), node); err != nil {
		t.Fatal(err)
	}
	for match, want := range map[string]bool{
		"{}":                                                true,
		"{cluster: [mesh, edge], id: edge-*}":               true,
		"{cluster: edge, id: mesh-*}":                       false,
		"{cluster: edg}":                                    false,
		"{locality: {region: eu-*}}":                        true,
		"{locality: {zone: a}}":                             false,
		"{locality: {sub_zone: a}}":                         false,
		"{identity: 'spiffe://*/edge'}":                     true,
		"{identity: edge-1}":                                false,
		"{metadata: {canary: true, shard: 3, tags: b}}":     true,
		"{metadata: {labels: {app.example.com/name: web}}}": true,
		"{metadata: {canary: false}}":                       false,
		"{metadata: {absent: '*'}}":                         false,
	} {
		m := mustRead(t, envoyConfigHead+"spec: {match: "+match+"}").Groups[0].Match
		if got := m.Matches(node, "spiffe://example.com/ns/edge"); got != want {
			t.Errorf("%s: got %t", match, got)
		}
		if (m.String() == "") != (match == "{}") {
			t.Errorf("%s: String() = %q", match, m)
		}
	}
}

func TestOnlyAVerifiedIdentityMatches(t *testing.T) {
	anyone := Match{Identity: []string{"*"}}
	if anyone.Matches(nil, "") || anyone.MatchesIdentity("") || !anyone.MatchesIdentity("a") || (Match{}).MatchesIdentity("a") {
		t.Error("an identity must be both named and verified")
	}
}

func TestMatchStringIsCanonical(t *testing.T) {
	of := func(patterns ...string) string { return Match{Cluster: patterns}.String() }
	if of("b", "a", "b") != "cluster=a,b" || of("a,b") == of("a", "b") || of("") == of() {
		t.Errorf("got %q, %q and %q", of("b", "a", "b"), of("a,b"), of(""))
	}
}

func TestGlobAgreesWithRegexp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern, s := rapid.StringMatching(`[ab/*]{0,5}`).Draw(t, "pattern"), rapid.StringMatching(`[ab/]{0,5}`).Draw(t, "s")
		if want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(s); Glob(pattern, s) != want {
			t.Errorf("want %t", want)
		}
	})
}

func TestSuggest(t *testing.T) {
	candidates := slices.Values([]string{"payments", "web-b", "web-a", "db"})
	for name, want := range map[string]string{"paymnets": "payments", "PAYMENTS": "payments", "web-c": "web-a", "ledger": "", "xy": ""} {
		if got := Suggest(name, candidates); got != didYouMean(want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
