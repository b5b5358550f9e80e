package server

import "github.com/xdspilot/xdspilot/pilot/internal/fleet"

// replica returns this server's part in its fleet.
func (s *server) replica() *fleet.Replica {
	return &fleet.Replica{Controller: s.rollout, Approver: s.gate.Approve}
}
