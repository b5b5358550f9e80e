package fleet

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
)

// A scrubCounter is a disk that keeps nothing.
type scrubCounter struct{ scrubs atomic.Int32 }

func (*scrubCounter) All() map[string][]byte      { return nil }
func (*scrubCounter) Write(map[string][]byte)     {}
func (*scrubCounter) Flush(context.Context) error { return nil }
func (c *scrubCounter) Scrub()                    { c.scrubs.Add(1) }

// A scrub rewrites the whole state directory, which an ordinary edit must not cost.
func TestOnlyAChangedSecretHasTheDiskScrubbed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		config := func(edit int, password string) string {
			text := version(fmt.Sprint("v", edit)) + fmt.Sprintf(
				"---\n{'@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret, name: s, generic_secret: {secret: {inline_string: %s}}}\n", password)
			for i := range 30 { // so that an edit is saved as a difference
				text += "---\n" + cluster(fmt.Sprint("other", i), "same") + "\n"
			}
			return text
		}
		disk, f := &scrubCounter{}, newRig(t, "")
		f.disk, f.content, f.opts.History = storetest.NewFaulty(local.New(disk)), config(0, "old"), 2
		f.start()
		edits := func(first int, password string) int32 {
			for i := range 5 {
				time.Sleep(time.Second)
				f.edit(config(first+i, password))
			}
			return disk.scrubs.Load()
		}
		if n := edits(1, "old"); n > 0 {
			t.Errorf("edits beside a secret caused %d scrubs", n)
		}
		if edits(6, "new") == 0 {
			t.Error("revisions with a secret of their own were deleted without a scrub")
		}
	})
}
