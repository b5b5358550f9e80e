package config

import (
	"testing"
	"unicode/utf8"

	"github.com/xdspilot/xdspilot/discovery"
)

// FuzzRead checks that any input is read without a panic, that its problems are
// placed, and that what is accepted prints and reads back unchanged.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		splitBootstrap,
		listenerWith(chain("filter_chain_match: {server_names: a},", "a")),
		envoyConfigHead + "spec: {match: {metadata: {a: {b: c}}}, resources: [{$Wrapper, ttl: 1m, resource: {$Runtime, name: a}}]}",
		`{$Runtime, "name": "\u00e9", "layer": {"a": [1.5, null, true]}}`,
		"!ignore a: &a {name: a}\nresources:\n- <<: *a\n  $Cluster\n  connect_timeout: 5ms",
		`{$Extension, name: a, typed_config: {$TypedStruct, type_url: $T.upstreams.tcp.v3.TcpProtocolOptions, value: {idle_timeout: 1m}}}`,
		"\xff\xfea\x00:\x00",
	} {
		f.Add([]byte(short.Replace(seed)))
	}
	reader := Reader{Limits{AliasBytes: 1 << 16}}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, problems := reader.Read("fuzz.json", data)
		for _, p := range problems {
			if p.File != "fuzz.json" || p.Message == "" || !utf8.ValidString(p.Detail()) {
				t.Errorf("malformed problem: %#v", p)
			}
		}
		for _, r := range resourcesOf(file) {
			m := messageOf(t, r)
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
	})
}
