package config

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/xdspilot/xdspilot/discovery"
)

var fuzzSeeds = []string{
	splitBootstrap,
	listenerWith(chain("filter_chain_match: {server_names: a},", "a")),
	envoyConfigHead + "spec: {match: {metadata: {a: {b: c}}}, resources: [{$Wrapper, ttl: 1m, resource: {$Runtime, name: a}}]}",
	`{$Runtime, "name": "\u00e9", "layer": {"a": [1.5, null, true]}}`,
	"!ignore a: &a {name: a}\nresources:\n- <<: *a\n  $Cluster\n  connect_timeout: 5ms",
	`{$Extension, name: a, typed_config: {$TypedStruct, type_url: $T.upstreams.tcp.v3.TcpProtocolOptions, value: {idle_timeout: 1m}}}`,
	"\xff\xfea\x00:\x00",
}

func FuzzRead(f *testing.F) {
	for _, seed := range fuzzSeeds {
		f.Add([]byte(short.Replace(seed)))
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkAnyInput(t, data) })
}

// Edits of whole words get past the parser more often than the fuzzer's do.
func TestMangledConfigs(t *testing.T) {
	word := regexp.MustCompile(`"[^"]*"|[\w./@$-]+|(?s:.)`)
	odd := []string{"", "~", "[]", "{}", "[[]]", "[~]", "{a: b}", "-1", "1e999", ".nan", "NaN", "&a ", "*a", "<<", "!ignore ", "\t", "\n---\n", ":", `"\/"`, "\u2028"}
	rapid.Check(t, func(t *rapid.T) {
		words := word.FindAllString(rapid.SampledFrom(fuzzSeeds).Draw(t, "seed"), -1)
		replacements := rapid.OneOf(rapid.SampledFrom(odd), rapid.SampledFrom(slices.Clone(words)))
		for range rapid.IntRange(1, 3).Draw(t, "edits") {
			words[rapid.Uint32().Draw(t, "place")%uint32(len(words))] = replacements.Draw(t, "word")
		}
		checkAnyInput(t, []byte(short.Replace(strings.Join(words, ""))))
	})
}

// checkAnyInput checks that data is read without a panic, that its problems are
// placed, and that what is accepted prints and reads back unchanged.
func checkAnyInput(t rapid.TB, data []byte) {
	reader := Reader{Limits: Limits{AliasBytes: 1 << 16}, Checker: Rules, Kubectl: true}
	file, problems := reader.Read("fuzz.json", data)
	for _, p := range problems {
		if p.File != "fuzz.json" || p.Message == "" || !utf8.ValidString(p.Detail()) {
			t.Errorf("malformed problem: %#v", p)
		}
	}
	for _, r := range resourcesOf(file) {
		m, err := r.Message()
		if err != nil {
			t.Fatal(err)
		}
		for _, ref := range discovery.References(m) {
			if p := OriginOf(r).Errorf(ref.Path, "dangling"); p.Line == 0 {
				t.Errorf("%s has no place", ref.Path)
			}
		}
		if problems.HasErrors() || r.TTL() != 0 || r.Key().Type == discovery.LocalityEndpoint {
			continue
		}
		text, err := MarshalResource(m)
		again, problems := reader.Read("printed.yaml", text)
		if err != nil || problems.HasErrors() || resourcesOf(again)[0].Version() != r.Version() {
			t.Errorf("%s does not read back (%v, %v):\n%s", r.Key(), err, problems, text)
		}
	}
}
