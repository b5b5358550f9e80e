package fleet

import (
	"fmt"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
)

func TestANewReplicaRecallsRevisionsThatNeverSettled(t *testing.T) {
	inTrio(t, "", func(g *trio) {
		for i := range 5 {
			g.edit(version(fmt.Sprint("passing", i)))
		}
		g.replace(g.c)
		g.c.connect("late")

		versions := map[string]bool{}
		for _, past := range g.c.Recall(g.c.Proxies()[0].Proxy) {
			versions[past.Get(discovery.Key{Type: discovery.Cluster, Name: "main"}).Version()] = true
		}
		if history := g.c.History().Revisions; len(versions) != 6 || len(history) != 2 {
			g.Errorf("%d revisions are recalled, and history has %d", len(versions), len(history))
		}
	})
}
