package fleet

import (
	"slices"
	"time"
)

// Replicas read their sources at different times, and a revision's name says nothing
// of its age. So proposals work like a push in git: only a replica that had the fleet's
// latest revision, and has since read another, may propose that one. A replica that is
// behind passes through old and half-copied states in silence, until it has caught up.

// echoLimit is how long after a revision a replica that skipped it may still come upon it late.
const echoLimit = 2 * time.Minute

// A position is where a replica's sources stand against the decision. It is a stored format.
type position struct {
	Fleet string `json:"fleet,omitempty"`
	Read  string `json:"read,omitempty"`
	// Base is the last serial at which Read was the latest revision, and Seen the last
	// whose revision the sources are known to have passed. Seen is 0 for a new replica.
	Base uint64 `json:"base,omitempty"`
	Seen uint64 `json:"seen,omitempty"`
	// Moved says that Read is news: the fleet has not had it since Seen.
	Moved bool `json:"moved,omitempty"`

	was string // the replica's name before a restart, which may have come between a proposal and a save
}

// follow brings the position up to date with a decision, and with what the sources of replica self hold.
func (p *position) follow(d *decision, self, read string, now time.Time) {
	if d.empty() {
		return
	}
	if p.Fleet != d.Fleet || p.Seen == 0 || p.Seen > d.Serial {
		*p = position{Fleet: d.Fleet, Read: read, Seen: d.Serial, Moved: true}
	}
	if d.Proposer == self || d.Proposer == p.was && p.was != "" {
		p.Base, p.Seen = d.Serial, d.Serial
	}
	if read != p.Read {
		p.Read, p.Moved = read, true
		if p.Base == d.Serial && now.Sub(d.Proposed) > echoLimit {
			p.Seen = d.Serial
		}
	}
	if unseen := d.Trail[len(d.Trail)-min(int(d.Serial-p.Seen), len(d.Trail)):]; p.Moved {
		if i := slices.Index(unseen, read); i >= 0 {
			p.Seen, p.Moved = d.Serial-uint64(len(unseen)-1-i), false
		}
	}
	if read == d.latest().Name {
		p.Base, p.Moved = d.Serial, false
	}
}

// ahead reports whether the replica has an edit that the fleet lacks.
func (p position) ahead(d *decision) bool { return d.empty() || p.Moved && p.Base == d.Serial }
