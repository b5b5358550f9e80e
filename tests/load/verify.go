package load

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

const (
	recheckInterval = 200 * time.Millisecond
	auditBatch      = 100
)

// A fingerprint is equal for equal content, however the server encoded it.
type fingerprint [sha256.Size]byte

func fingerprintOf(m proto.Message) fingerprint {
	// JSON looks inside Any, but only for the types that are linked in.
	data, err := protojson.Marshal(m)
	if err != nil {
		data, _ = proto.MarshalOptions{Deterministic: true}.Marshal(m) // complete even on error
	}
	return sha256.Sum256(data)
}

// An item is a resource that a proxy should hold.
type item struct {
	name    *name
	content fingerprint
}

// Verify waits until each proxy holds just the resources that want returns for
// it. If ctx ends first, it returns the first difference. It is much faster when
// want returns the same messages for many proxies, rather than copies.
func (f *Fleet) Verify(ctx context.Context, want func(proxy int) []proto.Message) error {
	known := map[proto.Message]item{}
	var items []item
	for _, p := range f.proxies {
		items = items[:0]
		for _, m := range want(p.index) {
			it, ok := known[m]
			if !ok {
				it = item{f.catalog.nameOf(m), fingerprintOf(m)}
				known[m] = it
			}
			items = append(items, it)
		}
		if err := eventually(ctx, func() error { return p.compare(items) }); err != nil {
			return f.explain(err)
		}
	}
	return nil
}

// Audit is Verify for a config that the caller does not know: it waits until each
// proxy holds what the server gives a new proxy with the same node. That finds
// updates and removals that were lost on the way.
func (f *Fleet) Audit(ctx context.Context) error {
	for batch := range slices.Chunk(f.proxies, auditBatch) {
		if err := f.audit(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (f *Fleet) audit(ctx context.Context, batch []*proxy) error {
	opts := f.opts
	opts.Proxies, opts.ConnectRate, opts.Delay, opts.Refuse, opts.Stall = len(batch), 0, 0, false, false
	twins := start(opts, f.catalog, batch[0].index)
	defer twins.forget()
	defer twins.Close()
	if err := twins.WaitSynced(ctx); err != nil {
		return fmt.Errorf("connecting new proxies to compare with: %w", err)
	}
	for i, p := range batch {
		if err := eventually(ctx, func() error { return p.compare(twins.proxies[i].items()) }); err != nil {
			return f.explain(err)
		}
	}
	return nil
}

// forget takes a closed fleet out of the counts of a catalog that lives on.
func (f *Fleet) forget() {
	for _, p := range f.proxies {
		for k := range kinds {
			for v := range p.watches[k].all() {
				f.account(v.name, v, nil, time.Time{})
			}
		}
	}
}

func eventually(ctx context.Context, check func() error) error {
	for {
		if err := check(); err == nil || !sleep(ctx, recheckInterval) {
			return err
		}
	}
}

func (p *proxy) items() []item {
	p.mu.Lock()
	defer p.mu.Unlock()
	var items []item
	for k := range kinds {
		for v := range p.watches[k].all() {
			items = append(items, item{v.name, v.fingerprint()})
		}
	}
	return items
}

// compare returns the first difference between want, which has no repeats, and what p holds.
func (p *proxy) compare(want []item) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var counts [kinds]int
	for _, it := range want {
		counts[it.name.kind]++
		switch v := p.watches[it.name.kind].get(it.name); {
		case v == nil:
			return fmt.Errorf("%s lacks %s", p.node.Id, it.name)
		case v.fingerprint() != it.content:
			return fmt.Errorf("%s holds the wrong content for %s", p.node.Id, it.name)
		}
	}
	for k := range kinds {
		if p.watches[k].count == counts[k] {
			continue
		}
		for v := range p.watches[k].all() {
			if !slices.ContainsFunc(want, func(it item) bool { return it.name == v.name }) {
				return fmt.Errorf("%s holds %s, which it should not", p.node.Id, v.name)
			}
		}
	}
	return nil
}
