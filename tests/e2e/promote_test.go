package e2e_test

import (
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestPromoteEndsAWaveThatWaitsForAPerson(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s")), "--rollout", "cluster=staging,promote,100%", "--rollout-pause", "100ms")
	staging, live := opsProxy(t, pilot, "staging-1", "staging"), opsProxy(t, pilot, "live-1", "live")
	pilot.Run("wait").OK(t)
	opsExpect(t, pilot.Run("rollout", "promote"), 1)

	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s")))
	staging.Ack(staging.Recv())
	harness.Until(t, "the wave to wait for a person", func() bool {
		metrics := pilot.Get("/metrics")
		return strings.Contains(metrics, `pilot_rollout_verdicts{gate="person",verdict="wait"} 1`) &&
			strings.Contains(metrics, `pilot_rollout_proxies{stage="acknowledged"} 1`)
	})
	opsExpect(t, pilot.Run("rollout", "status"), 0, "Canaries  staging-1\n", "GATE", "person", "promote")
	opsExpect(t, pilot.Run("get", "cluster", "a", "--proxy", "live-1"), 0, "connect_timeout: 1s")

	opsExpect(t, pilot.Run("rollout", "promote", "--reason", "staging looks fine"), 0)
	live.Ack(live.Recv())
	opsExpect(t, pilot.Run("wait"), 0, "2 of 2 proxies")
	opsExpect(t, pilot.Run("log"), 0, "promote", "(unverified)", "staging looks fine")
}
