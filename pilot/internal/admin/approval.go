package admin

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// awaitingApproval returns the documents that do, and a digest of their edits.
func (s *Server) awaitingApproval() (documents []string, edits string) {
	hash := sha256.New()
	for _, doc := range slices.DeleteFunc(s.opts.Gate.Status().Documents, func(doc source.Verdict) bool { return !doc.NeedsApproval }) {
		documents = append(documents, doc.Name)
		_, _ = fmt.Fprintf(hash, "%q %s %s\n", doc.Name, doc.AcceptedDigest, doc.Digest)
	}
	return documents, hex.EncodeToString(hash.Sum(nil)[:8])
}

// approvalPreview shows what approving every held removal would change.
func (s *Server) approvalPreview(r *http.Request) (approval api.Approval, err error) {
	done, err := s.awaitPreviewTurn(r)
	if err != nil {
		return approval, err
	}
	defer done()
	// The digest is taken first. An edit that comes in between then fails the approval.
	if approval.Documents, approval.Edits = s.awaitingApproval(); approval.Documents == nil {
		return approval, requestError{http.StatusConflict, errors.New("no edit waits for approval")}
	}
	before, err := s.opts.Fleet.Config(s.opts.Fleet.State().Read)
	if err != nil {
		return approval, err
	}
	approval.Diff, err = s.compare(before, s.opts.Gate.TryApproval(), true)
	return approval, err
}
