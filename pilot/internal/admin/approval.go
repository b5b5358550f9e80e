package admin

import (
	"errors"
	"net/http"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// approvalPreview shows what approving every held removal would change.
func (s *Server) approvalPreview(r *http.Request) (approval api.Approval, err error) {
	done, err := s.awaitPreviewTurn(r)
	if err != nil {
		return approval, err
	}
	defer done()
	// The digest is taken first. An edit that comes in between then fails the approval.
	if approval.Documents, approval.Edits = s.opts.Fleet.AwaitingApproval(); approval.Documents == nil {
		return approval, requestError{http.StatusConflict, errors.New("no edit waits for approval")}
	}
	before, err := s.opts.Fleet.Config(s.opts.Fleet.State().Read)
	if err != nil {
		return approval, err
	}
	approval.Diff, err = s.compare(before, s.opts.Gate.TryApproval(), true)
	return approval, err
}
