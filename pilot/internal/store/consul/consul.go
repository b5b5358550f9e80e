// Package consul keeps a fleet's store under one prefix of Consul's key/value store.
//
// Consul does not tell a writer the index of its write, except in a transaction, which is too small
// for the largest values. So each write puts a random number in the key's flags, and that is its
// version. Sessions last for ten seconds at least and may linger for as long again, so they are not
// used: the flags also have the length of a lease, and a replica that watches the key deletes it once
// it has seen it unchanged for that long.
package consul

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xdspilot/xdspilot/pilot/internal/consulagent"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

const (
	urlForm = "consul://HOST:PORT/PREFIX"
	// connections is enough for a replica's watches and its writers.
	connections = 16
	// The low randomBits of a key's flags are random, and the rest are the seconds of its lease.
	randomBits = 48
)

// Options says how to reach Consul.
type Options struct {
	// URL is consul://HOST:PORT/PREFIX, or consuls:// for TLS. With no host, the agent is Agent.Address.
	URL   string
	Agent consulagent.Options
}

// Store implements [store.Store].
type Store struct {
	client *consulagent.Client
	name   string
	prefix string // ends with a slash
}

// IsURL reports whether a --store names Consul.
func IsURL(text string) bool {
	return strings.HasPrefix(text, "consul://") || strings.HasPrefix(text, "consuls://")
}

// New checks the options and their files. It does not connect yet.
func New(o Options) (*Store, error) {
	scheme, rest, _ := strings.Cut(o.URL, "://")
	host, prefix, _ := strings.Cut(rest, "/")
	prefix = strings.Trim(prefix, "/")
	switch {
	case strings.ContainsAny(o.URL, "@?"): // it may hold a token, so it is not repeated
		return nil, errors.New("--store: the URL takes no user, password or query; set CONSUL_HTTP_TOKEN_FILE or CONSUL_HTTP_TOKEN")
	case slices.ContainsFunc(strings.Split(prefix, "/"), func(step string) bool { return strings.Trim(step, ".") == "" }):
		return nil, fmt.Errorf("--store: %q lacks a plain prefix that keeps this fleet apart from others; write %s", o.URL, urlForm)
	case strings.Contains(host, ","):
		return nil, fmt.Errorf("--store: %q has several hosts, and Consul is reached through one agent; write %s", o.URL, urlForm)
	case host == "" && (o.Agent.Address == "" || scheme == "consuls"):
		return nil, fmt.Errorf("--store: %q has no host; write %s, or consul:///PREFIX for the agent of --consul", o.URL, urlForm)
	case scheme == "consuls":
		o.Agent.Address = "https://" + host
	case host != "":
		o.Agent.Address = host
	}
	o.Agent.Connections = connections
	client, err := consulagent.New(o.Agent)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	return &Store{client: client, name: o.URL, prefix: prefix + "/"}, nil
}

// Exposed reports whether the connection leaves this machine without TLS.
func (s *Store) Exposed() bool { return s.client.Exposed }

// String implements [store.Store].
func (s *Store) String() string { return s.name }

// Close implements [store.Store].
func (s *Store) Close() { s.client.Close() }

// path returns Consul's key for one of ours. That is part of a URL, which Consul cleans and some of
// its versions decode twice, so the name is escaped with "=" in place of "%".
func (s *Store) path(key string) string {
	dir, name, _ := strings.Cut(key, "/")
	return s.prefix + dir + "/" + strings.NewReplacer("%", "=", ".", "=2E").Replace(url.QueryEscape(name))
}

// entryOf fails for a key that [Store.path] did not make, such as the folder that Consul's UI adds.
func (s *Store) entryOf(pair *api.KVPair) (store.Entry, bool) {
	key, err := url.QueryUnescape(strings.ReplaceAll(strings.TrimPrefix(pair.Key, s.prefix), "=", "%"))
	return store.Entry{Key: key, Value: pair.Value, Version: versionOf(pair)}, err == nil && s.path(key) == pair.Key && !strings.HasSuffix(pair.Key, "/")
}

func versionOf(pair *api.KVPair) store.Version {
	if pair.Flags == 0 { // written by hand
		return store.Version(fmt.Sprint("index ", pair.ModifyIndex))
	}
	return store.Version(fmt.Sprintf("%x", pair.Flags))
}

func consistent(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx)
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	pair, _, err := s.client.KV().Get(s.path(key), consistent(ctx))
	if pair == nil {
		return store.Entry{Key: key}, s.explain(err)
	}
	return store.Entry{Key: key, Value: pair.Value, Version: versionOf(pair)}, nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, dir string) ([]store.Entry, error) {
	pairs, _, err := s.list(dir, consistent(ctx))
	return s.entriesOf(pairs), s.explain(err)
}

func (s *Store) list(dir string, q *api.QueryOptions) (api.KVPairs, *api.QueryMeta, error) {
	pairs, meta, err := s.client.KV().List(s.prefix+dir+"/", q)
	switch {
	case err != nil:
	case meta.ResultsFilteredByACLs:
		return nil, nil, s.denied()
	case len(pairs) == 0: // Consul leaves out of a list what the token may not read, but refuses a single key
		_, _, err = s.client.KV().Get(s.prefix+dir+"/", consistent(q.Context()))
	}
	return pairs, meta, err
}

func (s *Store) entriesOf(pairs api.KVPairs) (entries []store.Entry) {
	for _, pair := range pairs {
		if entry, ours := s.entryOf(pair); ours {
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, store.ByKey)
	return entries
}

// Keys implements [store.Store]. Consul gives no versions without the values.
func (s *Store) Keys(ctx context.Context, dir string) ([]store.Entry, error) {
	entries, err := s.List(ctx, dir)
	for i := range entries {
		entries[i].Value = nil
	}
	return entries, err
}

// Put implements [store.Store].
func (s *Store) Put(ctx context.Context, key string, value []byte, prev store.Version) (store.Version, error) {
	return s.Lease(ctx, key, value, prev, 0)
}

// Lease implements [store.Store].
func (s *Store) Lease(ctx context.Context, key string, value []byte, prev store.Version, ttl time.Duration) (store.Version, error) {
	if err := store.CheckWrite(key, value, ttl); err != nil {
		return store.Absent, err
	}
	index, err := s.indexOf(ctx, key, prev)
	if err != nil {
		return store.Absent, err
	}
	seconds := uint64(min(math.Ceil(ttl.Seconds()), math.MaxUint16))
	pair := &api.KVPair{Key: s.path(key), Value: value, ModifyIndex: index, Flags: seconds<<randomBits | (1 + rand.Uint64N(1<<randomBits-1))}
	switch swapped, _, err := s.client.KV().CAS(pair, new(api.WriteOptions).WithContext(ctx)); {
	case err != nil:
		return store.Absent, s.explain(err)
	case !swapped:
		return store.Absent, store.ErrConflict
	}
	return versionOf(pair), nil
}

// indexOf returns the index that a compare-and-swap must name, if a key is at the given version.
func (s *Store) indexOf(ctx context.Context, key string, version store.Version) (uint64, error) {
	if version == store.Absent {
		return 0, nil
	}
	switch pair, _, err := s.client.KV().Get(s.path(key), consistent(ctx)); {
	case err != nil:
		return 0, s.explain(err)
	case pair == nil || versionOf(pair) != version:
		return 0, store.ErrConflict
	default:
		return pair.ModifyIndex, nil
	}
}

// Delete implements [store.Store].
func (s *Store) Delete(ctx context.Context, key string, prev store.Version) error {
	if prev == store.Absent {
		return store.ErrConflict
	}
	index, err := s.indexOf(ctx, key, prev)
	if err != nil {
		return err
	}
	// Consul's own conditional deletion also succeeds for a key that is gone.
	deleted, response, _, err := s.client.Txn().Txn(api.TxnOps{
		{KV: &api.KVTxnOp{Verb: api.KVCheckIndex, Key: s.path(key), Index: index}},
		{KV: &api.KVTxnOp{Verb: api.KVDelete, Key: s.path(key)}},
	}, new(api.QueryOptions).WithContext(ctx))
	switch {
	case err != nil || deleted:
		return s.explain(err)
	case slices.ContainsFunc(response.Errors, func(e *api.TxnError) bool { return strings.Contains(e.What, "Permission denied") }):
		return s.denied()
	}
	return store.ErrConflict
}

func (s *Store) explain(err error) error {
	if consulagent.Denied(err) {
		return fmt.Errorf("%w (%w)", s.denied(), err)
	}
	return consulagent.Explain(err)
}

func (s *Store) denied() error {
	return fmt.Errorf(`%w: the Consul token needs key_prefix %q {policy = "write"}`, store.ErrDenied, s.prefix)
}
