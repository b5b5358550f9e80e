package discovery

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/xdspilot/xdspilot/pushqueue"
)

// A Journal keeps a server's recent resource sets across restarts. A proxy that
// reconnects names what it has only by version; with a journal, a change that
// was under way when the server stopped still goes on in order.
//
// Calls never overlap, and no lock is held during one. A journal whose Append and
// Replace only queue their work may also have a method Sync(context.Context) error,
// which is then called after each batch. Records may contain private keys. A journal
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
	queue        *pushqueue.Debouncer[journalWrite]
	lastDone     atomic.Pointer[chan struct{}] // closed once the last write added is stored
	writingSince atomic.Pointer[time.Time]     // nil between writes
}

// A journalWrite is what the journal has yet to be given. A replacement discards
// the records before it, so what waits for a stalled journal stays bounded.
type journalWrite struct {
	records [][]byte
	replace bool
	done    []chan struct{}
}

func (w journalWrite) then(later journalWrite) journalWrite {
	if !later.replace {
		later.records, later.replace = append(w.records, later.records...), w.replace
	}
	later.done = append(w.done, later.done...)
	return later
}

func newJournalWriter(journal Journal) *journalWriter {
	jw := &journalWriter{}
	jw.queue = pushqueue.NewDebouncer(pushqueue.DebounceConfig{}, journalWrite.then, func(w journalWrite) {
		jw.writingSince.Store(new(time.Now()))
		if w.replace {
			journal.Replace(w.records)
		} else {
			for _, record := range w.records {
				journal.Append(record)
			}
		}
		if queued, ok := journal.(interface{ Sync(context.Context) error }); ok {
			_ = queued.Sync(context.Background()) // it reports its own errors
		}
		jw.writingSince.Store(nil)
		for _, done := range w.done {
			close(done)
		}
	})
	return jw
}

// add queues a write. Calls must not overlap.
func (jw *journalWriter) add(w journalWrite) {
	if jw != nil {
		w.done = []chan struct{}{make(chan struct{})}
		jw.lastDone.Store(new(w.done[0]))
		jw.queue.Add(w)
	}
}

// await returns when all that was added is stored, or the journal has stalled.
func (jw *journalWriter) await() {
	if jw == nil || jw.lastDone.Load() == nil {
		return
	}
	done, patience := *jw.lastDone.Load(), journalPatience
	if since := jw.writingSince.Load(); since != nil {
		patience -= time.Since(*since)
	}
	select {
	case <-done:
	case <-time.After(patience):
	}
}

// close waits until the journal has been given everything.
func (jw *journalWriter) close() {
	if jw != nil {
		jw.queue.Close()
	}
}
