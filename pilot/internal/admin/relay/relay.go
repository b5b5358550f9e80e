// Package relay lets a replica ask questions of the other replicas of its fleet.
//
// Replicas have no addresses or credentials for each other, so questions and
// answers travel through the store. Each replica has one key there, its mailbox,
// which only it writes, and watches the mailboxes of the others. A mailbox is
// written only while somebody is asking, and one write carries all that is new.
//
// A question may be answered twice, as after a restart, so answering must be harmless.
package relay

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/wake"
)

const (
	directory = "relay"

	// maxOpen bounds a replica's open questions, and so what readers can make the others do.
	maxOpen = 64
	// maxAnswer is the size of the largest answer once it is compressed. In base64, it fits a mailbox.
	maxAnswer = store.MaxValue / 2
	// maxExpanded bounds an answer that is being decompressed.
	maxExpanded = 64 << 20

	writeInterval = 50 * time.Millisecond // the least time between two writes
	writeTimeout  = 5 * time.Second
	retryInterval = time.Second
)

// Options connect a Relay to its replica.
type Options struct {
	// Self is this replica's name.
	Self string
	// Store returns nil while there is no shared store.
	Store func() store.Store
	// Answer answers another replica's question.
	Answer func(ctx context.Context, question string) []byte
	// Member reports whether a replica is in the fleet. The mailboxes of others are deleted.
	Member func(name string) bool
}

// A mailbox holds a replica's open questions, and its answers to the open
// questions of others. Both are keyed by the question's random id.
type mailbox struct {
	Questions map[string]question `json:"questions,omitempty"`
	Answers   map[string]answer   `json:"answers,omitempty"`
}

type question struct {
	To   string `json:"to"`
	Text string `json:"text"`
}

type answer struct {
	Gzip     []byte `json:"gzip,omitempty"`
	TooLarge bool   `json:"tooLarge,omitempty"`
}

// A Relay asks and answers for one replica. It is safe for concurrent use.
type Relay struct {
	opts    Options
	changed wake.Signal // wakes the writer

	mu        sync.Mutex
	own       mailbox
	waiting   map[string]chan answer // for each of own.Questions
	taken     map[string]bool        // the open questions to this replica, answered or not
	abandoned []store.Entry          // the mailboxes of replicas that have left
}

// New returns a Relay, which does nothing until Run.
func New(opts Options) *Relay {
	return &Relay{
		opts: opts, changed: wake.NewSignal(), waiting: map[string]chan answer{},
		own: mailbox{Questions: map[string]question{}, Answers: map[string]answer{}},
	}
}

// Ask returns another replica's answer. If that replica or the store is down,
// it waits until ctx ends.
func (r *Relay) Ask(ctx context.Context, replica, text string) ([]byte, error) {
	id, answered := rand.Text(), make(chan answer, 1)
	r.mu.Lock()
	if len(r.waiting) >= maxOpen {
		r.mu.Unlock()
		return nil, fmt.Errorf("%d questions to other replicas are open already", maxOpen)
	}
	r.own.Questions[id], r.waiting[id] = question{replica, text}, answered
	r.mu.Unlock()
	r.changed.Notify()
	var a answer
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.own.Questions, id)
		delete(r.waiting, id)
		// The answer takes room in the other's mailbox until the question is
		// withdrawn. For a small one, that can wait until the next write.
		if len(a.Gzip) > maxAnswer/maxOpen {
			r.changed.Notify()
		}
	}()

	select {
	case a = <-answered:
		return a.expand()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func compress(data []byte) answer {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := writer.Write(data); err != nil || writer.Close() != nil || packed.Len() > maxAnswer {
		return answer{TooLarge: true}
	}
	return answer{Gzip: packed.Bytes()}
}

func (a answer) expand() ([]byte, error) {
	if a.TooLarge {
		return nil, errors.New("its answer is too large to pass through the store; ask for less, or ask that replica directly")
	}
	reader, err := gzip.NewReader(bytes.NewReader(a.Gzip))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(reader, maxExpanded))
}

// Run sends and answers questions until ctx ends.
func (r *Relay) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { r.writeChanges(ctx) })
	for ok := true; ok; ok = wake.Sleep(ctx, retryInterval) {
		if shared := r.opts.Store(); shared != nil {
			// The fleet reports a store that is out of reach, so the error adds nothing.
			_ = shared.Watch(ctx, directory, func(entries []store.Entry) {
				for id, text := range r.read(entries) {
					group.Go(func() { r.reply(id, compress(r.opts.Answer(ctx, text))) })
				}
			})
		}
	}
}

// read delivers the answers in the mailboxes, and returns the new questions to this replica.
func (r *Relay) read(entries []store.Entry) map[string]string {
	var mailboxes []mailbox
	var abandoned []store.Entry
	for _, entry := range entries {
		var theirs mailbox
		if json.Unmarshal(entry.Value, &theirs) == nil {
			mailboxes = append(mailboxes, theirs)
		}
		if name := strings.TrimPrefix(entry.Key, directory+"/"); name != r.opts.Self && !r.opts.Member(name) {
			abandoned = append(abandoned, entry)
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	fresh, open := map[string]string{}, map[string]bool{}
	for _, theirs := range mailboxes {
		for id, a := range theirs.Answers {
			select {
			case r.waiting[id] <- a:
			default: // it is for another replica, or was delivered already
			}
		}
		for id, q := range theirs.Questions {
			if q.To == r.opts.Self {
				if open[id] = true; !r.taken[id] {
					fresh[id] = q.Text
				}
			}
		}
	}
	maps.DeleteFunc(r.own.Answers, func(id string, _ answer) bool { return !open[id] })
	r.taken, r.abandoned = open, abandoned
	return fresh
}

func (r *Relay) reply(id string, a answer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	size := len(a.Gzip)
	for _, other := range r.own.Answers {
		size += len(other.Gzip)
	}
	if size > maxAnswer {
		a = answer{TooLarge: true}
	}
	if r.taken[id] {
		r.own.Answers[id] = a
		r.changed.Notify()
	}
}

func (r *Relay) writeChanges(ctx context.Context) {
	version := store.Absent
	for pause := time.Duration(0); wake.Sleep(ctx, pause); {
		select {
		case <-r.changed:
		case <-ctx.Done():
			return
		}
		var err error
		pause = writeInterval
		if version, err = r.write(ctx, version); err != nil {
			pause = retryInterval
			r.changed.Notify()
		}
	}
}

// write stores the mailbox, given the version that it was last seen at.
func (r *Relay) write(ctx context.Context, version store.Version) (store.Version, error) {
	r.mu.Lock()
	value, err := json.Marshal(r.own)
	abandoned := r.abandoned
	r.mu.Unlock()
	shared, key := r.opts.Store(), directory+"/"+r.opts.Self
	if err != nil || shared == nil {
		return version, err
	}

	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	version, err = shared.Put(ctx, key, value, version)
	if errors.Is(err, store.ErrConflict) { // it is from before a restart, or a failed write was applied
		var current store.Entry
		if current, err = shared.Get(ctx, key); err == nil {
			version, err = shared.Put(ctx, key, value, current.Version)
		}
	}
	for _, entry := range abandoned {
		_ = shared.Delete(ctx, entry.Key, entry.Version) // another replica may have been quicker
	}
	return version, err
}
