//go:build linux

package conformance_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/xdspilot/xdspilot/tests/conformance/bed"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestABadRouteHaltsAtItsCanaryAndHoldsUpNoOtherTeam(t *testing.T) {
	s := startSite(t, bed.Installation{Flags: []string{"--rollout=1,100%", "--rollout-pause=2s"}})
	platform, pay, shop := s.newTeam(t, "platform"), s.newTeam(t, "pay"), s.newTeam(t, "shop")
	pay.runBackends("old", "new")
	shop.runBackends("old", "new")
	// With no Envoy yet, these need no waves.
	g := gateway{ref: "{namespace: platform, name: web}"}
	pay.route(g, "pay", to("old"))
	shop.route(g, "shop", to("old"))
	g = platform.runGateway(3, httpListener)
	g.await(t, "/pay", "pay/old")
	g.await(t, "/shop", "shop/old")

	toEachEnvoy := func(path string) *harness.Traffic {
		var callers []harness.Caller
		for _, envoy := range g.envoys {
			callers = append(callers, paced(echoed(harness.HTTP1("http://"+envoy+path, nil))))
		}
		return harness.StartTraffic(t, callers...)
	}
	payments, shopping := toEachEnvoy("/pay"), toEachEnvoy("/shop")

	// Every check passes this edit, and Envoy accepts it. The other team's comes in its midst.
	pay.route(g, "pay", "backendRefs: [{name: new, port: 81}]")
	harness.Until(t, "the bad edit to reach a canary", func() bool { return payments.Report().Failed > 0 })
	shop.route(g, "shop", to("new"))
	pay.awaitRoute("pay", rolledOut, "Halted")
	g.await(t, "/shop", "shop/new")
	shop.awaitRoute("shop", rolledOut, "RolledOut")

	halted := pay.awaitRoute("pay", rolledOut, "Halted")
	if halted.Status != metav1.ConditionFalse || !strings.Contains(halted.Message, "5xx") {
		t.Errorf("the route's status does not say what failed: %+v", halted)
	}
	g.await(t, "/pay", "pay/old")
	harm := payments.Stop()
	t.Logf("%s\n%v", halted.Message, harm)
	if harmed := slices.DeleteFunc(harm.FailedBy, func(failed int) bool { return failed == 0 }); len(harmed) != 1 {
		t.Errorf("the bad edit failed requests on %d Envoys, want its one canary", len(harmed))
	}

	// The team needs no operator to go on.
	payments = toEachEnvoy("/pay")
	pay.route(g, "pay", to("new"))
	g.await(t, "/pay", "pay/new")
	payments.RequireNoFailures()
	shopping.RequireNoFailures()
}

// paced slows a caller to 50 requests a second, which is enough to judge a canary by.
func paced(call harness.Caller) harness.Caller {
	tick := time.Tick(20 * time.Millisecond)
	return func(ctx context.Context) (string, error) {
		<-tick
		return call(ctx)
	}
}
