package discovery

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pushqueue"
)

// A Journal keeps a server's recent resource sets across restarts. A proxy that
// reconnects names what it has only by version; with a journal, a change that
// was under way when the server stopped still goes on in order.
//
// Calls never overlap, and no lock is held during one. A journal whose Append and
// Replace only queue their work may also have a method Sync(context.Context) error,
// which is then called after each batch. Records may contain private keys: a method
// Scrub(), if there is one, is called once any such may have been replaced. A journal
// reports its own errors: a lost record only costs the order of one reconnect.
type Journal interface {
	// Records returns what was stored before. It is called once, by NewServer.
	Records() [][]byte
	// Append stores a record, before any proxy is sent what it describes. If a
	// write takes more than a second, responses stop waiting until it is done.
	Append(record []byte)
	// Replace stores these records in place of all others.
	Replace(records [][]byte)
}

// journalPatience is how long a write may take before it counts as stalled.
const journalPatience = time.Second

// A journalWriter writes to a journal from a goroutine of its own. A nil one does nothing.
type journalWriter struct {
	queue *pushqueue.Debouncer[journalWrite]

	mu            sync.Mutex
	added, stored uint64 // count writes
	stalled       bool
	waiting       []journalWaiter // oldest first
}

// A journalWaiter is called once a number of writes are stored. It is no goroutine,
// because a whole fleet waits for the same write.
type journalWaiter struct {
	writes uint64
	call   func()
}

// A journalWrite is what the journal has yet to be given. A replacement discards
// the records before it, so what waits for a stalled journal stays bounded.
type journalWrite struct {
	records [][]byte
	replace bool
	scrub   bool   // what is replaced has something sensitive
	number  uint64 // of the last write that it includes
}

func (w journalWrite) then(later journalWrite) journalWrite {
	if later.scrub = later.scrub || w.scrub; !later.replace {
		later.records, later.replace = append(w.records, later.records...), w.replace
	}
	return later
}

func newJournalWriter(journal Journal) *journalWriter {
	jw := &journalWriter{}
	jw.queue = pushqueue.NewDebouncer(pushqueue.DebounceConfig{}, journalWrite.then, func(w journalWrite) {
		stall := time.AfterFunc(journalPatience, func() {
			jw.update(func() { jw.stalled = jw.stalled || jw.stored < w.number })
		})
		if w.replace {
			journal.Replace(w.records)
		} else {
			for _, record := range w.records {
				journal.Append(record)
			}
		}
		if disk, ok := journal.(interface{ Scrub() }); ok && w.scrub {
			disk.Scrub()
		}
		if queued, ok := journal.(interface{ Sync(context.Context) error }); ok {
			_ = queued.Sync(context.Background()) // it reports its own errors
		}
		stall.Stop()
		jw.update(func() { jw.stored, jw.stalled = w.number, false })
	})
	return jw
}

// add queues a write.
func (jw *journalWriter) add(w journalWrite) {
	if jw != nil {
		jw.mu.Lock()
		defer jw.mu.Unlock()
		jw.added++
		w.number = jw.added
		jw.queue.Add(w)
	}
}

// postpone has call made once all that was added is stored, or the journal has stalled.
// If that is so already, it does nothing and returns false. The call must not block.
func (jw *journalWriter) postpone(call func()) bool {
	if jw == nil {
		return false
	}
	jw.mu.Lock()
	defer jw.mu.Unlock()
	if jw.stalled || jw.stored == jw.added {
		return false
	}
	jw.waiting = append(jw.waiting, journalWaiter{jw.added, call})
	return true
}

// update makes a change under the lock, and calls the waiters that it releases.
func (jw *journalWriter) update(change func()) {
	jw.mu.Lock()
	change()
	var due []journalWaiter
	if i := slices.IndexFunc(jw.waiting, func(w journalWaiter) bool { return !jw.stalled && w.writes > jw.stored }); i >= 0 {
		due, jw.waiting = jw.waiting[:i], slices.Clone(jw.waiting[i:])
	} else {
		due, jw.waiting = jw.waiting, nil
	}
	jw.mu.Unlock()
	for i, w := range due {
		if w.call(); (i+1)%turnsPerYield == 0 {
			runtime.Gosched()
		}
	}
}

// close waits until the journal has been given everything.
func (jw *journalWriter) close() {
	if jw != nil {
		jw.queue.Close()
	}
}
