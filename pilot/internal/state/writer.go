package state

import (
	"maps"
	"time"

	"go.uber.org/zap"
)

// keepWriting is the one goroutine that writes to the directory.
func (d *Dir) keepWriting(stop <-chan struct{}) {
	defer close(d.writerDone)
	upkeep := time.NewTicker(upkeepInterval)
	defer upkeep.Stop()
	for err := d.write(true); ; {
		wake := d.wake
		if err != nil {
			wake = nil // a failing disk is tried only at each upkeep
		}
		select {
		case <-wake:
			err = d.write(false)
		case <-upkeep.C:
			err = d.write(true)
		case <-stop:
			_ = d.write(true) // it reports its own failure
			d.db.close()
			d.lock.release()
			d.mu.Lock()
			defer d.mu.Unlock()
			d.err = errClosed
			close(d.wrote)
			return
		}
	}
}

// wakeWriter has the writer save what has changed. The caller holds d.mu.
func (d *Dir) wakeWriter() {
	if d.busySince.IsZero() {
		d.busySince = time.Now()
	}
	d.wake.Notify()
}

// write saves all changes so far in one transaction.
func (d *Dir) write(upkeep bool) error {
	alarm := time.AfterFunc(stallAlarm, func() { d.report(errStalled) })
	err := d.lock.hold()
	if err != nil || !d.db.inPlace() {
		d.db.close()
		d.db = nil
	}
	var next batch
	if err == nil {
		next = d.takeBatch(d.db == nil, upkeep)
		err = d.save(next)
	}
	alarmed := !alarm.Stop()
	if err != nil || alarmed || next.whole || len(next.contents) > 0 {
		d.report(err)
	}
	d.finish(next, err)
	return err
}

// A batch is what one write saves.
type batch struct {
	contents
	whole   bool               // contents are all that there is, and make a new file
	changes map[*Bucket]uint64 // how many changes each bucket had had
}

func (d *Dir) takeBatch(whole, upkeep bool) batch {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := batch{contents{}, whole || d.rewrite || upkeep && d.scrub, map[*Bucket]uint64{}}
	if next.whole {
		d.rewrite, d.scrub = false, false
	}
	for name, b := range d.buckets {
		if next.whole {
			next.contents[name] = maps.Clone(b.values)
		} else if len(b.unsaved) > 0 {
			next.contents[name] = b.unsaved
		}
		b.unsaved, next.changes[b] = map[string][]byte{}, b.changes
	}
	d.busySince = time.Now()
	return next
}

func (d *Dir) save(next batch) (err error) {
	if next.whole {
		d.db.close()
		if d.db, err = createDatabase(d.lock.dir, next.contents); err == nil {
			removeFormat1(d.lock.dir)
		}
	} else if len(next.contents) > 0 {
		// After a failure it is unknown what reached the disk, so the file is made anew.
		if err = d.db.update(next.contents); err != nil {
			d.db.close()
			d.db = nil
		}
	}
	return err
}

// finish lets the callers of Sync know how a write ended.
func (d *Dir) finish(written batch, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err = err; err == nil {
		for b, changes := range written.changes {
			b.saved = changes
		}
	}
	if d.busySince = time.Now(); len(d.wake) == 0 {
		d.busySince = time.Time{}
	}
	close(d.wrote)
	d.wrote = make(chan struct{})
}

// report counts an attempt to write. It logs when the directory starts and stops
// failing, and not in between.
func (d *Dir) report(err error) {
	if d.onWrite != nil {
		d.onWrite(err)
	}
	d.mu.Lock()
	wasFailing := d.err != nil
	if d.err = err; err != nil {
		d.status.WriteFailures++
	}
	d.mu.Unlock()
	switch path := zap.String("path", d.lock.dir); {
	case err != nil && !wasFailing:
		d.log.Warn("cannot write to the state directory; serving goes on, but a restart would find older state", path, zap.Error(err))
	case err == nil && wasFailing:
		d.log.Info("the state directory is writable again", path)
	}
}
