package admin

import (
	"strings"

	"github.com/xdspilot/xdspilot/pilot/internal/admin/api"
	"github.com/xdspilot/xdspilot/pilot/internal/compile"
)

// gateStatus adds to the gate's status what only the watches of Kubernetes know.
func (s *Server) gateStatus() compile.Status {
	status := s.opts.Gate.Status()
	for i, source := range status.Sources {
		if s.opts.Kubernetes == nil || kindOf(source.Name) != "kubernetes" {
			continue
		}
		if problem, _ := s.opts.Kubernetes(); problem != "" {
			status.Sources[i].Error = problem
			if !source.Synced {
				status.Reason = strings.Replace(status.Reason, source.Name+": "+source.Error, source.Name+": "+problem, 1)
			}
		}
	}
	return status
}

func (s *Server) kubernetesWarnings() (problems []api.Problem) {
	if s.opts.Kubernetes == nil {
		return nil
	}
	_, warnings := s.opts.Kubernetes()
	for _, warning := range warnings[:min(len(warnings), maxProblems)] {
		problems = append(problems, api.Problem{Severity: "warning", Message: warning})
	}
	return problems
}
