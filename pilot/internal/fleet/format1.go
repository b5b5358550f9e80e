package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/rollout/wave"
)

// The first release kept an index, and a file for each revision. This file turns them into a decision.
const (
	format1Index  = "rollout"
	format1Prefix = "revision-"
)

// Blobs holds the first release's files by name.
type Blobs interface {
	All() map[string][]byte
	// Write deletes the names whose value is nil.
	Write(changes map[string][]byte)
}

type format1 struct {
	Format  int `json:"format"`
	History []struct {
		Name     string    `json:"name"`
		At       time.Time `json:"at"`
		Cause    string    `json:"cause"`
		Served   bool      `json:"served,omitempty"`
		Accepted []string  `json:"accepted,omitempty"`
		Refused  []string  `json:"refused,omitempty"`
		File     string    `json:"file"`
		Base     string    `json:"base,omitempty"` // File is the difference from this one
	} `json:"history"`
	Stable string `json:"stable"`
	Pin    *struct {
		Revision string    `json:"revision"`
		Over     string    `json:"over"`
		Since    time.Time `json:"since"`
	} `json:"rollback,omitempty"`
	Rollout *format1Rollout `json:"rollout,omitempty"`
}

type format1Rollout struct {
	Revision string          `json:"revision"`
	Phase    wave.Phase      `json:"phase"`
	Since    time.Time       `json:"since"`
	Why      string          `json:"why,omitempty"`
	Refusal  json.RawMessage `json:"refusal,omitempty"`
	Wave     int             `json:"wave"`
	Tally    wave.Tally      `json:"tally"`
	Canaries []string        `json:"canaries,omitempty"` // node ids
}

// loadFormat1 returns nil if there is no index. It leaves out any revision that cannot be read.
func loadFormat1(blobs Blobs, plan wave.Plan) (*saved, map[string]*revision.Config, error) {
	files := blobs.All()
	if files[format1Index] == nil {
		return nil, nil, nil
	}
	var index format1
	if err := json.Unmarshal(files[format1Index], &index); err != nil {
		return nil, nil, err
	}
	if index.Format != 1 {
		return nil, nil, fmt.Errorf("unknown format %d", index.Format)
	}

	d := &decision{Serial: uint64(len(index.History)), Stable: index.Stable}
	record := &saved{Decision: d, Answers: map[string]rollout.Answers{}}
	configs, bases := map[string]*revision.Config{}, map[string]*revision.Config{}
	for i, old := range index.History {
		if old.Base != "" && bases[old.Base] == nil {
			if bases[old.Base], _ = revision.Decode(nil, files[old.Base]); bases[old.Base] == nil {
				continue
			}
		}
		config, err := revision.Decode(bases[old.Base], files[old.File])
		if err != nil {
			continue
		}
		configs[old.Name], record.Answers[old.Name] = config, rollout.Answers{AcceptedBy: old.Accepted, RefusedBy: old.Refused}
		d.History = append(d.History, entry{
			Serial: d.Serial - uint64(i), Name: old.Name, At: old.At.UTC(), Cause: old.Cause, Settled: true, Served: old.Served,
			Standing: rollout.Standing{
				Accepted: len(old.Accepted) > 0, Refused: len(old.Refused) > 0,
				Rejected: slices.ContainsFunc(old.Refused, func(view string) bool { return !slices.Contains(old.Accepted, view) }),
			},
		})
	}
	if d.named(d.Stable) == nil {
		return nil, nil, errors.New("the revision that was being served cannot be read")
	}
	record.Position = position{Read: d.latest().Name, Base: d.Serial, Seen: d.Serial}

	if p := index.Pin; p != nil && d.named(p.Revision) != nil {
		d.Pin, d.Repinned = &pin{Act: Act{At: p.Since.UTC()}, Revision: p.Revision, Over: []string{p.Over}}, p.Since.UTC()
		if d.pinned() {
			d.latest().end(RolledBack, "")
		}
	}
	if old := index.Rollout; old != nil && len(plan) > 0 && d.named(old.Revision) != nil {
		d.Rollouts, d.Rollout = 1, old.state(plan)
		if stop := d.Rollout.Stop; stop != nil {
			d.named(old.Revision).end(Outcome(old.Phase), stop.Why)
		}
	}
	return record, configs, nil
}

func (old *format1Rollout) state(plan wave.Plan) *wave.State {
	s := wave.State{ID: 1, Revision: old.Revision, Plan: plan, Phase: old.Phase, Since: old.Since.UTC(), Wave: min(old.Wave, len(plan))}
	if old.Phase == wave.Halted || old.Phase == wave.Aborted {
		return new(s.Stopped(old.Phase, wave.Stop{Why: old.Why, Refusal: old.Refusal, Tally: old.Tally}))
	}
	// The wave is filled up again from whoever reconnects, which also covers those too many to name.
	s.Began, s.Short, s.Last = s.Since, s.Wave > 0, s.Wave == len(plan)
	for seat, id := range old.Canaries[:min(len(old.Canaries), 2*wave.MaxGroups)] {
		s.Canaries = append(s.Canaries, wave.Canary{Seat: seat, ID: id, Wave: s.Wave})
	}
	return &s
}

func removeFormat1(blobs Blobs) {
	gone := map[string][]byte{}
	for name := range blobs.All() {
		if name == format1Index || strings.HasPrefix(name, format1Prefix) {
			gone[name] = nil
		}
	}
	blobs.Write(gone)
}
