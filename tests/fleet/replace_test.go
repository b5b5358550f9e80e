package fleet_test

import "testing"

func replacedDuringAWave(t *testing.T, store []string) {
	f, _ := startFleet(t, store, inWaves())
	expectExposed := f.watchExposure()
	f.release("v2", soundScript)
	f.awaitWave(1, 1)
	f.traffic.AwaitBackend("v2")

	f.replaceAll(func() {
		f.awaitWave(1, 1)
		expectExposed(1)
	})
	f.promoteToAll()
	f.awaitOnly("v2")
	f.traffic.RequireNoFailures()
}

func replacedAfterAHalt(t *testing.T, store []string) {
	f, good := startFleet(t, store, inWaves())
	expectExposed := f.watchExposure()
	f.release("bad", brokenScript)
	f.awaitPhase("halted", good)

	f.replaceAll(func() {
		f.awaitPhase("halted", good)
		expectExposed(1)
	})
	f.awaitOnly("v1")
	f.expectOneLog("halt", 1)
	f.traffic.RequireNoFailures()
}

func replacedDuringARollback(t *testing.T, store []string) {
	f, good := startFleet(t, store)
	f.release("bad", soundScript)
	f.wait()
	f.awaitOnly("bad")
	f.replicas[1].Run("rollback").OK(t)
	f.awaitOnly("v1")
	expectExposed := f.watchExposure()

	f.replaceAll(func() {
		f.awaitPhase("rolled-back", good)
		expectExposed(0)
	})
	f.addEnvoy()
	f.awaitOnly("v1")
	f.expectOneLog("rollback", 1)
	f.traffic.RequireNoFailures()
}
