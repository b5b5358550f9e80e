package fleet_test

import (
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// An upgrade is a fleet of the first release, with an active rollback.
type upgrade struct {
	*fleet
	good          string
	expectExposed func(int)
}

func startUpgrade(t *testing.T, flags ...string) upgrade {
	u := upgrade{fleet: newFleet(t, flags...)}
	for _, p := range u.replicas {
		p.Binary = harness.ReleasedBinary(t)
	}
	u.release("v1", soundScript)
	u.good = u.start()
	u.release("bad", soundScript)
	u.wait()
	u.awaitOnly("bad")
	u.run("rollback").OK(t)
	u.awaitOnly("v1")
	u.expectExposed = u.watchExposure()
	return u
}

func (u upgrade) check() {
	u.t.Helper()
	u.awaitConnected()
	u.awaitPhase("rolled-back", u.good)
	u.expectExposed(0)
}

// replacePods upgrades as a Deployment does: each new replica has an empty state directory.
func (u upgrade) replacePods() {
	u.t.Helper()
	for _, p := range u.replicas {
		p.Binary = ""
		u.replace(p)
		u.check()
	}
}

// finish checks that the replicas are now one fleet, whose store has the rollback.
func (u upgrade) finish() {
	u.t.Helper()
	u.await("a fleet", func(s status) bool { return s.Fleet.ID != "" && s.Fleet.Store.Error == "" && s.Rollout.Unshared == 0 })
	u.leaderAndOthers(u.replicas)
	u.replace(u.replicas[0])
	u.check()
	u.run("rollback", "--clear", "--force").OK(u.t)
	u.awaitOnly("bad")
	u.traffic.RequireNoFailures()
}

// The first release had no store, so each replica brings the rollback in its state directory.
func upgradeToEtcd(t *testing.T, store []string) {
	u := startUpgrade(t)
	for _, p := range u.replicas {
		p.Stop()
		p.Binary, p.Args = "", append(p.Args, store...)
		p.Restart()
		u.check()
	}
	u.finish()
}

func upgradeWithNewRBAC(t *testing.T, store []string) {
	u := startUpgrade(t, store...)
	u.replacePods()
	u.finish()
}

func (c cluster) upgradeWithOldRBAC(t *testing.T) {
	c.Apply(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: first-release-replica}, rules: [
  {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create, update, patch, delete]},
  {apiGroups: [""], resources: [secrets], resourceNames: [xdspilot-rollback], verbs: [create, patch, delete]}]}`)
	namespace, flags := c.newNamespace(t)
	c.grant(t, namespace, "first-release-replica")
	u := startUpgrade(t, flags...)
	u.replacePods()
	for _, p := range u.replicas {
		p.AwaitLog("RBAC lacks the right to", namespace)
	}

	c.grant(t, namespace, "xdspilot-replica")
	u.finish()
}
