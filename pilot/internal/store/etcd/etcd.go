// Package etcd keeps a fleet's store under one prefix of an etcd cluster, version
// 3.4 or later. A key's version is its modification revision.
package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/singleflight"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// relistPeriod is how often a watch starts afresh. The client resumes a watch by
// revision, so it would stay silent after etcd was restored to an earlier one.
const relistPeriod = 15 * time.Second

// Store implements [store.Store].
type Store struct {
	address
	options  Options
	tls      *tls.Config // nil for plain text
	lifetime context.Context
	end      context.CancelFunc
	dialing  singleflight.Group
	client   atomic.Pointer[clientv3.Client]
}

// New checks the options and their files. It does not connect yet.
func New(o Options) (*Store, error) {
	a, err := parseURL(o.URL)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--store: %w", err)
	case (o.CertFile == "") != (o.KeyFile == ""):
		return nil, errors.New("--store-cert and --store-key need each other")
	case (o.User == "") != (o.PasswordFile == ""):
		return nil, errors.New("--store-user and --store-password-file need each other")
	}
	if _, err := o.password(); err != nil {
		return nil, err
	}
	s := &Store{address: a, options: o}
	if a.secure || o.CAFile != "" || o.CertFile != "" {
		if s.tls, err = o.tlsConfig(); err != nil {
			return nil, err
		}
	}
	s.lifetime, s.end = context.WithCancel(context.Background())
	return s, nil
}

// Encrypted reports whether the connection uses TLS.
func (s *Store) Encrypted() bool { return s.tls != nil }

// String implements [store.Store].
func (s *Store) String() string { return s.options.URL }

// Close implements [store.Store].
func (s *Store) Close() {
	s.end()
	s.disconnect(s.client.Load())
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string) (store.Entry, error) {
	entries, _, err := s.read(ctx, key)
	if len(entries) == 0 {
		return store.Entry{Key: key}, err
	}
	return entries[0], nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, dir string) ([]store.Entry, error) {
	entries, _, err := s.read(ctx, dir+"/", clientv3.WithPrefix())
	return entries, err
}

// Keys implements [store.Store].
func (s *Store) Keys(ctx context.Context, dir string) ([]store.Entry, error) {
	entries, _, err := s.read(ctx, dir+"/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
	return entries, err
}

func (s *Store) read(ctx context.Context, key string, opts ...clientv3.OpOption) (entries []store.Entry, revision int64, err error) {
	response, err := call(ctx, s, func(c *clientv3.Client) (*clientv3.GetResponse, error) { return c.Get(ctx, s.prefix+key, opts...) })
	if err != nil {
		return nil, 0, err
	}
	for _, kv := range response.Kvs {
		entries = append(entries, s.entry(kv))
	}
	return entries, response.Header.Revision, nil
}

func (s *Store) entry(kv *mvccpb.KeyValue) store.Entry {
	return store.Entry{Key: strings.TrimPrefix(string(kv.Key), s.prefix), Value: kv.Value, Version: version(kv.ModRevision)}
}

func version(revision int64) store.Version { return store.Version(strconv.FormatInt(revision, 10)) }

// Watch implements [store.Store].
func (s *Store) Watch(ctx context.Context, dir string, update func([]store.Entry)) error {
	for {
		if err := s.follow(ctx, dir, update); err != nil {
			return err
		}
	}
}

// follow lists a directory, and then reports its changes for relistPeriod.
func (s *Store) follow(ctx context.Context, dir string, update func([]store.Entry)) error {
	listing, cancel := context.WithTimeout(ctx, requestTimeout)
	entries, revision, err := s.read(listing, dir+"/", clientv3.WithPrefix())
	cancel()
	if err != nil {
		return err
	}
	update(entries)
	client, err := s.connect(ctx)
	if err != nil {
		return err
	}

	// Without WithRequireLeader, a member that is cut off from its cluster would keep the watch open.
	watching, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), relistPeriod)
	defer cancel()
	for response := range client.Watch(watching, s.prefix+dir+"/", clientv3.WithPrefix(), clientv3.WithRev(revision+1)) {
		if err := response.Err(); err != nil && watching.Err() == nil {
			return err
		}
		for _, event := range response.Events {
			changed := s.entry(event.Kv)
			if event.Type == mvccpb.DELETE {
				changed.Version = store.Absent
			}
			entries = store.With(entries, changed)
		}
		update(entries)
	}
	if watching.Err() == nil {
		return errors.New("etcd closed the watch")
	}
	return ctx.Err()
}

// Put implements [store.Store].
func (s *Store) Put(ctx context.Context, key string, value []byte, prev store.Version) (store.Version, error) {
	if err := store.CheckWrite(key, value, 0); err != nil {
		return store.Absent, err
	}
	return s.swap(ctx, prev, clientv3.OpPut(s.prefix+key, string(value)))
}

// Lease implements [store.Store]. Each write gets a new etcd lease; the one before
// it is left with no key, and runs out.
func (s *Store) Lease(ctx context.Context, key string, value []byte, prev store.Version, ttl time.Duration) (store.Version, error) {
	if err := store.CheckWrite(key, value, ttl); err != nil {
		return store.Absent, err
	}
	lease, err := call(ctx, s, func(c *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
		return c.Grant(ctx, int64(math.Ceil(ttl.Seconds())))
	})
	if err != nil {
		return store.Absent, err
	}
	return s.swap(ctx, prev, clientv3.OpPut(s.prefix+key, string(value), clientv3.WithLease(lease.ID)))
}

// Delete implements [store.Store].
func (s *Store) Delete(ctx context.Context, key string, prev store.Version) error {
	if prev == store.Absent {
		return store.ErrConflict
	}
	_, err := s.swap(ctx, prev, clientv3.OpDelete(s.prefix+key))
	return err
}

// swap applies write if its key is at version prev.
func (s *Store) swap(ctx context.Context, prev store.Version, write clientv3.Op) (store.Version, error) {
	revision, err := strconv.ParseInt(string(prev), 10, 64) // zero, as for a missing key, if prev is Absent
	if err != nil && prev != store.Absent {
		return store.Absent, store.ErrConflict
	}
	unchanged := clientv3.Compare(clientv3.ModRevision(string(write.KeyBytes())), "=", revision)
	response, err := call(ctx, s, func(c *clientv3.Client) (*clientv3.TxnResponse, error) {
		return c.Txn(ctx).If(unchanged).Then(write).Commit()
	})
	switch {
	case err != nil:
		return store.Absent, err
	case !response.Succeeded:
		return store.Absent, store.ErrConflict
	}
	return version(response.Header.Revision), nil
}
