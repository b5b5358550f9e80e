package discovery

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
)

// The pause between rounds of retries doubles from the first to the longest.
const (
	firstRetryPause   = 10 * time.Second
	longestRetryPause = time.Minute
)

var (
	// addressTrouble matches Envoy's NACKs of a listener that it has built, and
	// cannot give a socket.
	addressTrouble = regexp.MustCompile(`cannot bind|duplicate address|reuse port cannot`)
	// otherLocalTrouble matches NACKs for a file on the proxy's machine, and for a
	// shared DNS cache that a draining listener may still keep alive.
	otherLocalTrouble = regexp.MustCompile(`(?i)\b(files?|directory)\b|invalid path|failed to load|with different settings`)
)

// causedByProxy reports whether a NACK's cause may go away with no change of config.
func causedByProxy(message string) bool {
	return addressTrouble.MatchString(message) || otherLocalTrouble.MatchString(message) && !strings.Contains(message, "<inline>")
}

// retries is the schedule by which NACKed resources are sent again. Each goes in
// a response of its own, and counts as NACKed until the proxy ACKs it.
type retries struct {
	enabled bool
	rounds  int
	pause   time.Duration
	nextAt  time.Time // of the next round; zero during one
	due     *set      // what this round has yet to try
	attempt *Resource // what is being tried now

	// A listener is first tried as a probe, with no other listener removed for it,
	// since each removal would drain connections. If only its address is then in
	// the way, it is tried in earnest, unless that has failed for its address before.
	inEarnest bool
	probeOnly *set
}

// probe returns the attempt, if it is only a probe.
func (r *nackState) probe() *set {
	if r == nil || r.retry.attempt == nil || r.retry.inEarnest {
		return nil
	}
	return newSet(r.retry.attempt)
}

// excluded returns the suspects that other changes must not count on.
func (r *nackState) excluded() *set {
	switch {
	case r == nil:
		return nil
	case r.retry.inEarnest:
		return r.suspects.edited([]edit{{r.retry.attempt, true}})
	}
	return r.suspects
}

// endAttempt returns the resource that has passed its retry, if one has. It also
// gives up an attempt that the view has overtaken.
func (m *machine) endAttempt(w *watch) (passed *set) {
	r, attempt := w.nack, w.nack.retry.attempt
	if attempt == nil {
		return nil
	}
	tried := w.inView(attempt)
	if attempt.Equal(w.acked.get(attempt.key.Name)) {
		passed = newSet(tried)
		// Secrets without files were in doubt only for coming with those that had some.
		if r.unproven = m.without(r.unproven, passed); !slices.ContainsFunc(r.unproven.list(), readsFiles) {
			r.unproven = nil
		}
	} else if tried.Equal(w.selected.get(tried.key.Name)) && r.inDoubt(tried.key.Name) {
		return nil
	}
	r.retry.attempt, r.retry.inEarnest = nil, false
	return passed
}

// nextAttempt returns the suspect to send again now, if there is one.
func (m *machine) nextAttempt(w *watch) *set {
	r, retry := w.nack, &w.nack.retry
	quiet := len(w.flights) == 0 && len(r.halves) == 0 && w.owed == nil && w.sent.equal(w.acked)
	for retry.enabled && quiet && retry.attempt == nil {
		inDoubt := m.overlay(r.suspects, r.unproven)
		if retry.due = m.common(retry.due, inDoubt); retry.due == nil {
			if retry.nextAt.IsZero() {
				retry.pause = min(max(2*retry.pause, firstRetryPause), longestRetryPause)
				retry.nextAt = m.now.Add(retry.pause)
			}
			if inDoubt == nil || m.waitUntil(retry.nextAt) {
				return nil
			}
			retry.nextAt, retry.due = time.Time{}, inDoubt
			retry.rounds++
		}
		next := retry.due.list()[0]
		retry.due = retry.due.edited([]edit{{next, true}})
		switch {
		case w.typ != Secret:
			retry.attempt = next
		case readsFiles(next):
			retry.attempt = respelled(next, retry.rounds)
		}
	}
	if retry.attempt == nil {
		return nil
	}
	return newSet(retry.attempt)
}

// attemptFailed takes in a NACK that blames suspects, and reports whether it was
// about nothing but a retry.
func (m *machine) attemptFailed(w *watch, suspects *set, message string) (onlyRetry bool) {
	r, retry := w.nack, &w.nack.retry
	retry.enabled = retry.enabled || !m.grpc && causedByProxy(message)
	var tried *Resource
	if retry.attempt != nil {
		tried = suspects.get(retry.attempt.key.Name)
	}
	if addressTrouble.MatchString(message) {
		if tried != nil && !retry.inEarnest && !tried.Equal(retry.probeOnly.get(tried.key.Name)) {
			retry.inEarnest, r.hasLast = true, false
			return suspects.len() == 1
		}
		retry.probeOnly = m.overlay(m.common(retry.probeOnly, r.suspects), suspects)
	}
	if tried == nil {
		return false
	}
	retry.attempt, retry.inEarnest = nil, false
	if r.isUnproven(tried.key.Name) && tried.Equal(w.acked.get(tried.key.Name)) {
		// This shows that the earlier ACK of the secret meant nothing.
		r.unproven = m.without(r.unproven, newSet(tried))
		m.setAcked(w, m.without(w.acked, newSet(tried)))
	}
	return suspects.len() == 1
}

// respelled returns a secret with "./" put into its file names. Envoy ACKs a
// repeat of the secret that it saw last without reading the files again, so the
// spelling differs from one round to the next.
func respelled(secret *Resource, round int) *Resource {
	return secret.standIn(func(m proto.Message) {
		eachFile(m, func(source *corev3.DataSource_Filename) {
			dir, name := path.Split(source.Filename)
			source.Filename = dir + strings.Repeat("./", 1+round%2) + name
		})
	})
}

func readsFiles(r *Resource) (reads bool) {
	if m, err := r.Message(); err == nil {
		eachFile(m, func(*corev3.DataSource_Filename) { reads = true })
	}
	return reads
}

func eachFile(m proto.Message, visit func(*corev3.DataSource_Filename)) {
	walk(m, func(f field) {
		source, _ := f.owner.Interface().(*corev3.DataSource)
		if file, ok := source.GetSpecifier().(*corev3.DataSource_Filename); ok && f.desc.Name() == "filename" {
			visit(file)
		}
	})
}
