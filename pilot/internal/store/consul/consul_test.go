package consul

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/pilot/internal/consulagent"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
)

func open(t *testing.T, o Options) *Store {
	t.Helper()
	s, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	return ctx
}

func TestTheContract(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	agent := registry.StartConsul(t, registry.ConsulOptions{TLS: ca})
	storetest.Run(t, func(t *testing.T) (a, b store.Store) {
		prefix := "/fleets/" + rand.Text()
		return open(t, Options{URL: "consul://" + prefix, Agent: consulagent.Options{Address: agent.Addr}}),
			open(t, Options{URL: "consuls://" + agent.TLSAddr + prefix + "/", Agent: consulagent.Options{CAFile: ca.CertFile}})
	})
}

func TestKeysThatWereWrittenByHand(t *testing.T) {
	t.Parallel()
	agent, ctx := registry.StartConsul(t, registry.ConsulOptions{}), patient(t)
	s := open(t, Options{URL: "consul://" + agent.Addr + "/fleet"})
	write := func(key, value string) store.Version {
		if _, err := agent.KV().Put(&api.KVPair{Key: key, Value: []byte(value)}, nil); err != nil {
			t.Fatal(err)
		}
		entry, _ := s.Get(ctx, "dir/key")
		return entry.Version
	}
	write("fleet/dir/", "")
	write("fleet/dir/notes/read.me", "")
	first, second := write("fleet/dir/key", "1"), write("fleet/dir/key", "2")
	if entries, err := s.List(ctx, "dir"); len(entries) != 1 || entries[0].Version != second {
		t.Errorf("the directory has %q (%v)", entries, err)
	}
	if _, err := s.Put(ctx, "dir/key", nil, first); !errors.Is(err, store.ErrConflict) {
		t.Errorf("a write over an edit that it had not seen: %v", err)
	}
	if _, err := s.Put(ctx, "dir/key", nil, second); err != nil {
		t.Error(err)
	}
}

func TestAMissingRightIsNamed(t *testing.T) {
	const enough = `key_prefix "fleet/" {policy = "write"}`
	agent, ctx := registry.StartConsul(t, registry.ConsulOptions{ACLs: true}), patient(t)
	token, setRules := agent.Token(enough)
	t.Setenv("CONSUL_HTTP_TOKEN", token)
	s := open(t, Options{URL: "consul://" + agent.Addr + "/fleet"})
	version, err := s.Put(ctx, "dir/key", nil, store.Absent)
	if err != nil {
		t.Fatal(err)
	}
	denied := func(what string, err error) {
		if !errors.Is(err, store.ErrDenied) || !strings.Contains(err.Error(), enough) {
			t.Errorf("%s: %v", what, err)
		}
	}
	setRules(`key_prefix "fleet/" {policy = "read"}`)
	_, err = s.Put(ctx, "dir/key", nil, version)
	denied("a write", err)
	denied("a deletion", s.Delete(ctx, "dir/key", version))

	setRules(`key_prefix "another/" {policy = "write"}`)
	_, err = s.Get(ctx, "dir/key")
	denied("a read", err)
	_, err = s.List(ctx, "dir")
	denied("a list", err)
}

func TestWrongURLsAreNamed(t *testing.T) {
	for url, want := range map[string]string{
		"consul://127.0.0.1:1":                    "lacks a plain prefix",
		"consul://127.0.0.1:1/a/../b":             "lacks a plain prefix",
		"consul:///fleet":                         "has no host",
		"consul://127.0.0.1:1,127.0.0.1:2/fleet":  "several hosts",
		"consul://127.0.0.1:port/fleet":           "is not HOST:PORT",
		"consul://127.0.0.1:1/fleet?token=hidden": "takes no user, password or query",
	} {
		if _, err := New(Options{URL: url}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}
