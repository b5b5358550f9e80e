package admin

import (
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
)

// KubernetesStatus is what the watches of Kubernetes know, and the gate does not.
type KubernetesStatus struct {
	// Error says why the local cluster is not up to date, if it is not.
	Error    string
	Remotes  []api.Source
	Warnings []string
}

// gateStatus is the gate's status, with any error of the local cluster.
func (s *Server) gateStatus() gate.Status {
	status := s.opts.Gate.Status()
	for i, source := range status.Sources {
		if s.opts.Kubernetes == nil || kindOf(source.Name) != kubernetes {
			continue
		}
		if problem := s.opts.Kubernetes().Error; problem != "" {
			status.Sources[i].Error = problem
			if !source.Synced {
				status.Reason = strings.Replace(status.Reason, source.Name+": "+source.Error, source.Name+": "+problem, 1)
			}
		}
	}
	return status
}

func (s *Server) addKubernetes(status *api.Status) {
	if s.opts.Kubernetes == nil {
		return
	}
	watches := s.opts.Kubernetes()
	status.Sources = append(status.Sources, watches.Remotes...)
	for _, warning := range watches.Warnings[:min(len(watches.Warnings), maxProblems)] {
		status.Problems = append(status.Problems, api.Problem{Severity: "warning", Message: warning})
	}
}
