package wave

import (
	"cmp"
	"encoding/json"
	"slices"
)

// A Report is what one replica's proxies have made of a rollout. Its size does
// not follow their number.
type Report struct {
	// Replica is empty in a report that stands for replicas which cannot be heard.
	Replica string `json:"-"`
	// Rollout and Round say which [State] the replica is serving.
	Rollout uint64 `json:"rollout"`
	Round   int    `json:"round"`
	// Starting says that proxies may still be on their way to this replica.
	Starting bool `json:"starting,omitempty"`
	Tally

	// Present lists the seats whose canary is connected here, and Left those
	// whose canary was here, and went without being sent away.
	Present []int `json:"present,omitempty"`
	Left    []int `json:"left,omitempty"`
	NACK    *NACK `json:"nack,omitempty"`
	// Groups is whom [State.Upcoming] can take, by the group's name.
	Groups map[string]Group `json:"groups,omitempty"`
	// Gates holds what each [Reporter] gave, by its name.
	Gates map[string]json.RawMessage `json:"gates,omitempty"`
}

// A Tally counts proxies.
type Tally struct {
	Concerned    int `json:"concerned"`
	Reached      int `json:"reached"`
	Acknowledged int `json:"acknowledged"`
}

// A NACK is a canary's refusal of the revision's own content.
type NACK struct {
	Proxy   string          `json:"proxy"`
	Refusal json.RawMessage `json:"refusal,omitempty"`
}

// A sum is the reports on one rollout, added up.
type sum struct {
	Tally
	round             int
	missing, starting string // a replica that has not reported on the round; one that is starting
	present, left     []int
	nack              *NACK
	reports           []Report
}

func (s sum) complete() bool { return s.missing == "" && s.starting == "" }

func sumUp(s State, reports []Report) sum {
	total := sum{round: s.Round}
	for _, r := range reports {
		if r.Rollout != s.ID || r.Round != s.Round {
			total.missing = cmp.Or(r.Replica, "the other replicas")
		}
		if r.Rollout != s.ID {
			continue
		}
		if r.Starting {
			total.starting = r.Replica
		}
		if r.NACK != nil {
			total.nack = r.NACK
		}
		total.Concerned += r.Concerned
		total.Reached += r.Reached
		total.Acknowledged += r.Acknowledged
		total.present, total.left = slices.Concat(total.present, r.Present), slices.Concat(total.left, r.Left)
		total.reports = append(total.reports, r)
	}
	return total
}

// Count adds up the reports on s.
func (s State) Count(reports []Report) Tally { return sumUp(s, reports).Tally }
