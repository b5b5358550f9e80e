package fleet

import (
	"flag"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/store"
	"github.com/xdspilot/xdspilot/pilot/internal/store/local"
	"github.com/xdspilot/xdspilot/pilot/internal/store/storetest"
)

var smallFleet = flag.Int("proxies", 99, "the smaller of the two fleets whose writes are compared; the other has ten times as many")

type writes struct{ decisions, reports, bytes int64 }

// It counts what reaches the store while proxies connect, one revision goes out in three
// waves and is rolled back. The clock is fake, so the counts do not depend on the machine.
func TestWritesToTheStoreFollowNeitherProxiesNorEndpoints(t *testing.T) {
	t.Parallel()
	base := countWrites(t, *smallFleet, 0)
	for name, other := range map[string]writes{
		"ten times the proxies": countWrites(t, 10**smallFleet, 0),
		"endpoint churn":        countWrites(t, *smallFleet, 10),
	} {
		t.Logf("%s: %.2f times the writes, %.2f times the bytes", name,
			float64(other.decisions+other.reports)/float64(base.decisions+base.reports), float64(other.bytes)/float64(base.bytes))
		// The order in which replicas hear of each other moves the counts a little.
		if other.decisions > base.decisions+3 || other.reports > base.reports*12/10 {
			t.Errorf("%s: %+v, against %+v", name, other, base)
		}
	}
}

// countWrites changes an assignment so many times a second.
func countWrites(t *testing.T, proxies, churn int) (counted writes) {
	const pause, seconds = 5 * time.Second, 30
	synctest.Test(t, func(t *testing.T) {
		g := newTrio(t, "1,10%", local.New(nil))
		var decisions, reports, bytes atomic.Int64
		g.inject(func(c storetest.Call) storetest.Fault {
			if c.Writes() {
				map[bool]*atomic.Int64{false: &decisions, true: &reports}[store.Dir(c.Key) == store.Leases].Add(1)
				bytes.Add(int64(c.Bytes))
			}
			return storetest.Fault{}
		})
		for _, f := range g.all {
			f.opts.Pause = pause
		}
		g.start(proxies / 3)
		port, steps := 1, max(churn, 1)
		for range seconds * steps {
			port += min(churn, 1)
			for _, f := range g.all {
				f.apply(version("v2") + assignment(port))
			}
			time.Sleep(time.Second / time.Duration(steps))
		}
		g.expect(api.Complete, labels{"v2": proxies / 3 * 3})
		g.a.must(g.b.Rollback(t.Context(), admin, "", false))
		time.Sleep(pause)
		g.expect(api.RolledBack, labels{"v1": proxies / 3 * 3})
		counted = writes{decisions.Load(), reports.Load(), bytes.Load()}
	})
	t.Log(fmt.Sprintf("%6d proxies, %2d endpoint changes a second:", proxies/3*3, churn),
		counted.decisions, "writes of decisions and content,", counted.reports, "of reports,", counted.bytes, "bytes")
	return counted
}
