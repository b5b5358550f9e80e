package fleet

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/rollout"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// saveCluster edits a file that has one cluster, of the file's name.
func (f *rig) saveCluster(name, label string) {
	f.gate.Inlet("files").Submit(source.Batch{Changed: []source.Document{{Name: name + ".yaml", Data: []byte(cluster(name, label))}}})
	time.Sleep(moment)
}

// wantCause checks the newest push to any proxy.
func (f *rig) wantCause(want string) {
	f.Helper()
	var pushes []rollout.Push
	for _, p := range f.Proxies() {
		pushes = append(pushes, p.Pushes()...)
	}
	if got := strings.Join(slices.MaxFunc(pushes, func(a, b rollout.Push) int { return a.At.Compare(b.At) }).Reasons, "; "); got != want {
		f.Errorf("the last push went for %q, want %q", got, want)
	}
}

func TestTheCauseNamesTheFilesThatDiffer(t *testing.T) {
	inBubble(t, "", func(f *rig) {
		f.opts.Settle = time.Minute
		f.restart(version("v1"))
		f.connect("p")
		time.Sleep(2 * time.Minute)
		f.saveCluster("a", "1")
		f.saveCluster("b", "1")
		f.wantCause("config: b.yaml")
		if got := f.History().Revisions[0].Cause; got != "config: a.yaml, b.yaml" {
			f.Errorf("the one entry of two quick edits has the cause %q", got)
		}

		time.Sleep(2 * time.Minute)
		f.edit(version("v2"))
		f.edit(version("v1"))
		f.wantCause("config: main.yaml")
	})
}

func TestAWaveNamesEveryFileThatItBrings(t *testing.T) {
	inBubble(t, "1,100%", func(f *rig) {
		f.connect("p", "q")
		f.saveCluster("a", "1")
		f.saveCluster("b", "1")
		time.Sleep(testPause + moment)
		f.wantCause("rollout: wave 2, for config: a.yaml, b.yaml")
	})
}
