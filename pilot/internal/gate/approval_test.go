package gate_test

import (
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestTryingAnApprovalShowsWhatItWouldServe(t *testing.T) {
	r := started(t, docs{"many": conf.File(clusters("c", 20)...), "other": cluster("other")})
	r.apply(docs{"many": conf.File(clusters("c", 2)...)})
	r.apply(docs{"invalid": route("r", "nowhere")})
	before := r.latest()

	tried := r.TryApproval()
	if got := tried.Len(discovery.Cluster); got != 3 || r.latest() != before {
		t.Errorf("it would serve %d clusters, want 3; the gate went from %s to %s", got, before.Revision(), r.latest().Revision())
	}
	r.wantHeld("invalid: nowhere", "many: removes 18")
	if r.Approve(); r.latest().Revision() != tried.Revision() {
		t.Errorf("the approval served %s, and the trial had %s", r.latest().Revision(), tried.Revision())
	}
}
