package discovery

import (
	"sync"
	"time"
)

const (
	// entryCost is what an entry and its key are taken to weigh.
	entryCost = 256
	// generationAge drops results soon after the push that needed them, since each keeps
	// an old version of some set in memory.
	generationAge = 2 * time.Second
)

// A cache shares the results of pure functions between streams. A key is made of the
// digests of the inputs and nothing else. So proxies in the same state share one
// computation whatever their views, and none can get a result that its own inputs would
// not give.
//
// It keeps two generations, each of at most half the limit. An entry that is used moves
// to the young one, and the old one is dropped whole.
type cache struct {
	limit int

	mu         sync.Mutex
	young, old map[digest]*cacheEntry
	size       int // of young
	born       time.Time
}

type cacheEntry struct {
	once  sync.Once
	value any
	size  int // guarded by cache.mu
}

// An operation tells apart the functions that share a cache.
type operation uint64

const (
	opDiff operation = iota + 1
	opOverlay
	opWithout
	opMatching
	opPick
	opNamedBy
	opLostReferences
	opLingering
	opBlocked
	opRestoreSet
	opRestoreResources
	opRoutedClusters
	opStage
	opOpeners
	opSensitiveText
	opExpiring
	opNewFetches
	opHalves
	opBody
	opAbsent
	opNames
	opHandover
	opEmptyLayers
	opDefaultFilters
	opSlowClusters
	opRecalled
	opRecalledListeners
	opChangingTransport
	opCutovers
	opResumedCutovers
	opServerListener
	opAggregateAlias
	opRoutedToAliases
	opChunk
	opJoinedBody
	opHostRun
)

// on returns the cache key of the operation on the given inputs.
func (op operation) on(inputs ...digest) digest {
	key := digest{hi: uint64(op)}
	for _, d := range inputs {
		key = key.then(d)
	}
	return key
}

func digestOfNumber[N ~uint8 | ~uint64](n N) digest { return digest{hi: uint64(n)} }

func digestOfFlag(set bool) digest {
	if set {
		return digest{hi: 1}
	}
	return digest{}
}

// cached returns the result of compute, which also returns the size of that result in
// bytes. Concurrent calls with one key compute it once.
func cached[V any](c *cache, key digest, compute func() (V, int)) V {
	e := c.entry(key)
	e.once.Do(func() {
		value, size := compute()
		e.value = value
		c.mu.Lock()
		defer c.mu.Unlock()
		e.size += size
		c.size += size
	})
	return e.value.(V) // the operation in the key fixes the type
}

func (c *cache) entry(key digest) *cacheEntry {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.young[key]; e != nil {
		return e
	}
	e := c.old[key]
	if e == nil {
		e = &cacheEntry{size: entryCost}
	}
	if now := time.Now(); c.young == nil || c.size > c.limit/2 || now.Sub(c.born) > generationAge {
		c.young, c.old, c.size, c.born = map[digest]*cacheEntry{}, c.young, 0, now
	}
	c.young[key] = e
	c.size += e.size
	return e
}
