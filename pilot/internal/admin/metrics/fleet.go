package metrics

import (
	"hash/crc32"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func (out sink) fleet(s api.Status) {
	f := s.Fleet
	out.gauge("pilot_frozen", "1 while new revisions wait for pilot unfreeze.", oneIf(s.Rollout.Freeze != nil))
	out.gauge("pilot_endpoint_drains", "Drains of endpoints that are in force.", len(s.Rollout.Drains))
	digests := map[string]int{}
	for typeName, label := range map[string]string{"endpoint": "eds", "secret": "sds"} {
		// Anyone may read metrics, so 16 bits: enough to compare, and too few to confirm a guessed secret.
		if digest, ok := f.Digests[typeName]; ok {
			digests[label] = int(uint16(crc32.ChecksumIEEE([]byte(digest))))
		}
	}
	out.gauges("pilot_live_digest", "type", "A number that is equal on replicas that serve the same endpoints or secrets.", digests)
	if f.Store == nil {
		return
	}

	var self api.Member
	states := map[string]int{"ready": 0, "not-ready": 0, "gone": 0}
	for _, m := range f.Replicas {
		switch {
		case m.Gone:
			states["gone"]++
		case m.Ready && !m.Draining:
			states["ready"]++
		default:
			states["not-ready"]++
		}
		if m.Name == f.Self {
			self = m
		}
	}
	differs := map[string]int{}
	for _, part := range []string{"sources", "endpoints", "secrets"} {
		differs[part] = oneIf(slices.Contains(self.Differs, part))
	}
	out.gauge("pilot_store_up", "1 while this replica can use the shared store.", oneIf(f.Store.Error == ""))
	out.gauge("pilot_store_unshared", "Commands and halts that hold only on this replica, until the store is back.", s.Rollout.Unshared)
	out.gauge("pilot_fleet_leader", "1 on the replica that leads the fleet.", oneIf(self.Leader))
	out.gauges("pilot_fleet_replicas", "state", "Replicas of the fleet, as this one knows them.", states)
	out.gauges("pilot_fleet_differs", "part", "1 where this replica has long differed from the others.", differs)
}
