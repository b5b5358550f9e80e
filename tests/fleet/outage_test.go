package fleet_test

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

// inTimedWaves are the flags for waves that the leader advances by itself.
func inTimedWaves() []string { return []string{"--rollout", "1,100%", "--rollout-pause", "12s"} }

// leaderAndOthers waits until the replicas agree on a leader among them.
func (f *fleet) leaderAndOthers(replicas []*harness.Pilot) (leader *harness.Pilot, others []*harness.Pilot) {
	f.t.Helper()
	harness.Until(f.t, "a leader", func() bool {
		var named []string
		leader, others = nil, nil
		for _, p := range replicas {
			s := f.status(p)
			if named = append(named, s.leader()); s.leader() == s.Fleet.Self {
				leader = p
			} else {
				others = append(others, p)
			}
		}
		return leader != nil && len(slices.Compact(named)) == 1
	})
	return leader, others
}

// The leader wakes up believing that it leads, and that the next wave is due.
func leaderSuspended(t *testing.T, store []string) {
	f, good := startFleet(t, store, inTimedWaves())
	leader, others := f.leaderAndOthers(f.replicas)
	expectExposed := f.watchExposure()
	f.release("bad", soundScript)
	f.awaitWave(1, 1)
	f.await("the next wave to have a time", func(s status) bool { return !s.Rollout.NextWave.IsZero() }, leader)
	due := f.status(leader).Rollout.NextWave

	leader.Signal(syscall.SIGSTOP)
	others[0].Run("rollout", "abort").OK(t)
	f.awaitPhase("aborted", good, others...)
	f.leaderAndOthers(others)
	harness.Until(t, "the next wave to be due", func() bool { return time.Now().After(due) })
	leader.Signal(syscall.SIGCONT)

	f.awaitPhase("aborted", good)
	f.leaderAndOthers(f.replicas)
	f.awaitOnly("v1")
	expectExposed(1)
	f.expectOneLog("abort", 1)
	f.traffic.RequireNoFailures()
}

func leaderKilled(t *testing.T, store []string) {
	f, _ := startFleet(t, store, inTimedWaves())
	leader, others := f.leaderAndOthers(f.replicas)
	f.release("v2", soundScript)
	f.awaitWave(1, 1)

	leader.Kill()
	f.awaitWave(2, envoyCount, others...)
	leader.Restart()
	f.awaitPhase("complete", f.status(leader).Rollout.Latest)
	f.awaitOnly("v2")
	f.expectOneLog("revision", 2)
	f.traffic.RequireNoFailures()
}

func storeStopped(t *testing.T, b backing) {
	f, good := startFleet(t, b.newStore(t), inWaves())
	f.release("v2", soundScript)
	f.awaitWave(1, 1)
	second := f.promoteToAll()
	f.awaitOnly("v2")

	b.stop()
	back := time.After(*outage)
	f.await("the outage to show", func(s status) bool { return s.Fleet.Store.Error != "" })

	// Endpoints go on, and a new proxy is served.
	f.releaseTo("v2", "moved", soundScript)
	f.traffic.AwaitBackend("moved")
	f.addEnvoy()
	f.awaitOnly("v2")

	// No wave starts.
	expectExposed := f.watchExposure()
	f.release("v3", soundScript)
	f.await("the edit to be read", func(s status) bool { return s.Rollout.Read != second })
	f.awaitConnected()
	expectExposed(0)

	f.run("rollback", good, "--hold").OK(t)
	f.awaitOnly("v1")
	expectExposed = f.watchExposure()

	// The rollback outlasts a restart, though the store does not have it yet.
	f.replicas[2].Args = append(f.replicas[2].Args, b.quickStart...)
	f.replicas[2].Restart()
	f.awaitPhase("rolled-back", good)
	f.run("rollback", good, "--hold").OK(t) // the others know that replica only by its old name

	<-back
	b.start(t)
	f.await("the rollback to be shared", func(s status) bool { return s.Fleet.Store.Error == "" && s.Rollout.Unshared == 0 })
	f.replace(f.replicas[0])
	f.awaitPhase("rolled-back", good)
	f.leaderAndOthers(f.replicas)
	expectExposed(0)
	f.expectOneLog("rollback", 1)
	f.traffic.RequireNoFailures()
}

// etcdEmptied has an etcd of its own, which also loses its leases and counts its revisions from 1 again.
func etcdEmptied(t *testing.T) {
	etcd := controlplane.StartEtcd(t, nil)
	f, good := startFleet(t, []string{"--store", "etcd://" + etcd.Addr + "/fleet"})
	f.release("bad", soundScript)
	f.wait()
	f.replicas[1].Run("rollback", "--hold").OK(t)
	f.awaitOnly("v1")
	expectExposed := f.watchExposure()

	f.replicas[0].Run("freeze").OK(t)
	etcd.RestartEmpty(t)
	for _, p := range f.replicas {
		p.AwaitLog("the store lacked the fleet's last decision")
	}
	f.leaderAndOthers(f.replicas)
	f.expectOneLog("freeze", 1)

	// An empty replica has only the store to learn from.
	f.replace(f.replicas[2])
	f.awaitPhase("rolled-back", good)
	f.expectOneLog("freeze", 1)
	expectExposed(0)
	f.traffic.RequireNoFailures()
}
