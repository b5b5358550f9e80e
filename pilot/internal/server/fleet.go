package server

import (
	"github.com/xdspilot/xdspilot/pilot/internal/fleet"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

// newReplica starts this server's part in its fleet. Its callbacks need the
// discovery server, which is there by the time that the gate publishes.
func (s *server) newReplica(shared store.Store) *fleet.Replica {
	opts := s.opts.Rollout
	opts.Log = s.log.Named("rollout")
	opts.Disk = fleet.Disk{Store: s.openLocalStore(), Format1: s.state.Bucket(state.Blobs), Accepted: s.gate.Accepted()}
	// With the first release's RBAC, a server that was not asked to use a store goes on without one.
	opts.Shared, opts.MayGoAlone = shared, s.opts.Store.URL == ""
	s.traffic, opts.Gates = s.newTraffic(s.opts.Traffic)
	opts.Approve = s.gate.Approve
	opts.Fetched = s.resolve
	opts.Ready = func() {
		if !s.draining.Load() {
			s.xds.SetReady(true)
		}
	}
	replica := fleet.New(opts)
	s.traffic.Follow(replica)
	if s.kube != nil {
		replica.ShareRollback(s.kube.SwapRollback)
		s.kube.FollowRollback = replica.FollowRollback
	}
	return replica
}
