package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
)

func TestALongRunOfEditsGetsNewBasesThatShareMemory(t *testing.T) {
	f, config := &rig{TB: t}, revision.Empty(revision.Policy{})
	edit := func(i int, label string) {
		r, err := discovery.NewResource(&clusterv3.Cluster{Name: fmt.Sprint(i), AltStatName: label + strings.Repeat("x", 4<<10)}, nil)
		f.must(err)
		config = config.With([]revision.Edit{{Placement: revision.Placement{Resource: r, Selector: &revision.Selector{}}}})
	}
	for i := range 200 {
		edit(i, "old")
	}
	writer := shelf{Store: local.New(nil)}
	first, err := writer.put(t.Context(), config, 0, nil)
	f.must(err)
	last, bases := first, 1
	for i := range 40 {
		edit(i, "new")
		next, err := writer.put(t.Context(), config, 0, map[string]content{"": last})
		if f.must(err); !slices.Equal(next.Base, last.Base) {
			bases++
		}
		last = next
	}
	if bases != 2 {
		t.Fatalf("40 small edits were written on %d bases, want 2", bases)
	}

	reader := shelf{Store: writer.Store}
	var untouched []*discovery.Resource
	for _, c := range []content{first, last} {
		read, err := reader.get(t.Context(), c, nil)
		f.must(err)
		untouched = append(untouched, read.View(revision.ViewKey{}).Snapshot().Get(discovery.Key{Type: discovery.Cluster, Name: "199"}))
		if c.Diff != nil && read.Revision() != config.Revision() {
			t.Error("the last revision comes back as another")
		}
	}
	if untouched[0] == nil || untouched[0] != untouched[1] {
		t.Error("two bases each have their own copy of a cluster that never changed")
	}
}
