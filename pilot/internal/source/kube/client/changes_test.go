package client

import (
	"maps"
	"testing"

	"pgregory.net/rapid"
)

// However events and listings are merged before they are taken, a reader ends
// with what the API server has.
func TestMergedChangesKeepACopyExact(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		keys := rapid.SampledFrom([]string{"a/1", "a/2", "ab/1", "b/1"})
		server, reader := map[string]*int{}, map[string]*int{}
		var pending Changes[int]
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				server[key] = new(int)
				pending.set(key, server[key])
			},
			"delete": func(t *rapid.T) {
				key := keys.Draw(t, "key")
				delete(server, key)
				pending.set(key, nil)
			},
			"list after a missed deletion": func(t *rapid.T) {
				namespace := rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "namespace")
				if key := keys.Draw(t, "key"); within(key, namespace) {
					delete(server, key)
				}
				listing := maps.Clone(server)
				maps.DeleteFunc(listing, func(key string, _ *int) bool { return !within(key, namespace) })
				pending.replace(namespace, listing)
			},
			"take": func(t *rapid.T) {
				pending.ApplyTo(reader)
				if pending = (Changes[int]{}); !maps.Equal(reader, server) {
					t.Fatalf("the reader has %v, and the server %v", reader, server)
				}
			},
		})
	})
}
