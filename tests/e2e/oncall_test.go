package e2e_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// deployTimeout writes a config whose one cluster has the given timeout, waits for it, and returns its revision.
func deployTimeout(t *testing.T, pilot *harness.Pilot, file, timeout string) string {
	t.Helper()
	harness.WriteFile(t, file, conf.File(opsCluster("a", timeout)))
	return opsJSON[opsWait](t, pilot.Run("wait", "-o", "json")).Revision
}

func expectTimeout(t *testing.T, pilot *harness.Pilot, timeout string) {
	t.Helper()
	opsExpect(t, pilot.Run("get", "cluster", "a"), 0, "connect_timeout: "+timeout)
}

func TestAHeldRollbackOutlastsEditsAndTheLogSaysWho(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s")))
	opsExpect(t, pilot.Run("rollback", "--dry-run"), 1)
	good, bad := deployTimeout(t, pilot, file, "1s"), deployTimeout(t, pilot, file, "2s")
	proxy := opsProxy(t, pilot, "edge-1", "edge")

	opsExpect(t, pilot.Run("rollback", "--dry-run"), 0, "- 2s\n  + 1s", bad+" becomes "+good, "Reaches 1 of 1", "edge-1", "dry run")
	expectTimeout(t, pilot, "2s")
	proxy.Close()

	opsExpect(t, pilot.Run("rollback", "--hold", "--reason", "cart \x1b[2J& 503s"), 0, "ROLLED BACK", "(unverified) from 127.0.0.1", "& 503s")
	harness.WriteFile(t, file, conf.File(opsCluster("a", "3s")))
	opsExpect(t, pilot.Run("wait"), 1, "rollback")
	expectTimeout(t, pilot, "1s")
	opsExpect(t, pilot.Run("status"), 0, "Rollback  by ", "& 503s")
	opsExpect(t, pilot.Run("log"), 0, "rollback", good, "(unverified)", "& 503s")
	pilot.AwaitLog("& 503s", "(unverified)")
	if entries := opsJSON[struct{ Entries []any }](t, pilot.Run("log", "--limit", "1", "-o", "json")).Entries; len(entries) != 1 {
		t.Errorf("--limit 1 gives %v", entries)
	}

	opsExpect(t, pilot.Run("rollback", "--clear", "--dry-run"), 0, "- 1s\n  + 3s")
	opsExpect(t, pilot.Run("rollback", "--clear"), 0)
	expectTimeout(t, pilot, "3s")
	opsExpect(t, pilot.Run("history"), 0, "OUTCOME", "rolled-back", "cluster/a")

	opsExpect(t, pilot.Run("rollback", "--clear", "--hold"), 2)
	opsExpect(t, pilot.Run("rollback", "--force"), 2)
	opsExpect(t, pilot.Run("rollback", "--reason", strings.Repeat("x", 300)), 2, "at most 256")
}

func TestClearingARollbackToAHaltedRevisionAsksForForce(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s")), "--rollout", "1", "--rollout-pause", "1h")
	proxy := opsProxy(t, pilot, "edge-1", "edge")
	pilot.Run("wait").OK(t)
	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s")))
	proxy.Nack(proxy.Recv(), "a: too slow")
	opsExpect(t, pilot.Run("wait"), 1, "halted")

	opsExpect(t, pilot.Run("rollback"), 0, "ROLLED BACK")
	opsExpect(t, pilot.Run("rollback", "--clear"), 1, "--force")
	opsExpect(t, pilot.Run("status"), 0, "ROLLED BACK")
	if cleared := pilot.Run("rollback", "--clear", "--force").OK(t); strings.Contains(cleared, "ROLLED BACK") {
		t.Errorf("--force gives %s", cleared)
	}
}

func TestARevisionMarkedBadIsNotServedAgain(t *testing.T) {
	t.Parallel()
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s")))
	first, bad, last := deployTimeout(t, pilot, file, "1s"), deployTimeout(t, pilot, file, "2s"), deployTimeout(t, pilot, file, "3s")
	opsExpect(t, pilot.Run("history", "mark-bad", last), 1)
	opsExpect(t, pilot.Run("history", "mark-bad", "0000000000"), 1, "unknown revision")
	opsExpect(t, pilot.Run("history", "mark-bad", bad[:6], "--reason", "leaks sockets"), 0, "is marked bad")
	opsExpect(t, pilot.Run("history"), 0, "marked-bad", "leaks sockets")
	opsExpect(t, pilot.Run("rollback", "--dry-run"), 0, "becomes "+first)
	opsExpect(t, pilot.Run("rollback", bad), 1, "bad")

	harness.WriteFile(t, file, conf.File(opsCluster("a", "2s")))
	opsExpect(t, pilot.Run("wait", "--timeout", "20s"), 1, "bad")
	expectTimeout(t, pilot, "3s")
	opsExpect(t, pilot.Run("history", "mark-bad", bad, "--undo"), 0, "is not marked bad")
}

func TestAFreezeStopsRevisionsButNotEndpoints(t *testing.T) {
	t.Parallel()
	config := func(timeout, addr string) string {
		return conf.File(opsCluster("a", timeout), conf.Cluster("b"), conf.Assignment("b", addr))
	}
	pilot, file := opsServe(t, config("1s", "127.0.0.1:1"))
	opsExpect(t, pilot.Run("freeze", "--reason", "sale day"), 0, "Frozen", "sale day")

	harness.WriteFile(t, file, config("1s", "127.0.0.1:2"))
	opsExpect(t, pilot.Run("wait", "--for", file), 0)
	harness.WriteFile(t, file, config("2s", "127.0.0.1:3"))
	opsExpect(t, pilot.Run("wait", "--for", file), 1, "pilot unfreeze", "sale day")
	expectTimeout(t, pilot, "1s")
	opsExpect(t, pilot.Run("get", "endpoints"), 0, "port_value: 3")

	opsExpect(t, pilot.Run("unfreeze"), 0)
	opsExpect(t, pilot.Run("wait"), 0)
	expectTimeout(t, pilot, "2s")
	opsExpect(t, pilot.Run("log"), 0, " freeze ", " unfreeze ")
}

func TestChangesNeedTheRightToChangeAndAreLoggedByIdentity(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t)
	server, alice, token := ca.Issue("127.0.0.1"), ca.Issue("spiffe://test/alice"), filepath.Join(t.TempDir(), "token")
	harness.WriteFile(t, token, strings.Repeat("r", 40))
	pilot, file := opsServe(t, conf.File(opsCluster("a", "1s")), "--tls-cert", server.CertFile, "--tls-key", server.KeyFile,
		"--tls-client-ca", ca.CertFile, "--read-token-file", token, "--allow-change", "spiffe://test/alice")
	first := deployTimeout(t, pilot, file, "1s")
	deployTimeout(t, pilot, file, "2s")
	asReader := func(command string) harness.Result {
		return pilot.Run(append(strings.Fields(command), "--tls-ca", ca.CertFile, "--token-file", token)...)
	}
	for _, command := range []string{"freeze", "unfreeze", "rollback --hold", "rollout promote", "history mark-bad " + first, "history mark-bad --undo " + first} {
		opsExpect(t, asReader(command), 1, "may not change")
	}
	for _, command := range []string{"log", "history", "rollback --dry-run", "wait"} {
		opsExpect(t, asReader(command), 0)
	}
	// A reader may have requests passed on to a replica, but none that changes anything.
	for _, route := range []string{"/api/v1/replicas/x/freeze", "/api/v1/replicas/x/rollback", "/api/v1/settle?revision=" + first} {
		if body, err := harness.Fetch(http.MethodPost, pilot.URL(route)); err == nil {
			t.Errorf("POST %s gives %s", route, body)
		}
	}

	opsExpect(t, pilot.Run("freeze", "--tls-ca", ca.CertFile, "--tls-cert", alice.CertFile, "--tls-key", alice.KeyFile), 0)
	opsExpect(t, pilot.Run("log"), 0, "spiffe://test/alice from 127.0.0.1")
}

func TestStatusListsProxiesThatHaveNotComeBack(t *testing.T) {
	t.Parallel()
	one, file := opsServe(t, conf.File(opsCluster("a", "1s")))
	two := harness.StartPilot(t, "--config", filepath.Dir(file))
	awaitAbsent := func(want string) {
		t.Helper()
		harness.Eventually(t, "the absent proxies", func() error {
			absent := opsJSON[struct{ Absent []struct{ ID string } }](t, one.Run("status", "--server", two.HTTPAddr, "-o", "json")).Absent
			if got := fmt.Sprint(absent); got != want {
				return fmt.Errorf("they are %s, not %s", got, want)
			}
			return nil
		})
	}
	moves, leaves := opsProxy(t, one, "moves", "edge"), opsProxy(t, one, "leaves", "edge")
	opsProxy(t, two, "stays", "edge")
	moves.Close()
	opsProxy(t, two, "moves", "edge")
	leaves.Close()
	awaitAbsent("[{leaves}]")
	opsExpect(t, one.Run("status"), 0, "have not come back", "leaves (edge)")

	two.Stop()
	two.Start()
	two.AwaitReady()
	opsProxy(t, one, "leaves", "edge")
	opsProxy(t, two, "moves", "edge")
	awaitAbsent("[{stays}]")
}

func TestStatusShowsReplicasWhoseEndpointsDiffer(t *testing.T) {
	t.Parallel()
	config := func(addr string) string { return conf.File(conf.Cluster("b"), conf.Assignment("b", addr)) }
	one, _ := opsServe(t, config("127.0.0.1:1"))
	two, file := opsServe(t, config("127.0.0.1:2"))
	opsExpect(t, one.Run("status", "--server", two.HTTPAddr), 0, "different endpoints", two.HTTPAddr)

	harness.WriteFile(t, file, config("127.0.0.1:1"))
	two.Run("wait").OK(t)
	if status := one.Run("status", "--server", two.HTTPAddr).OK(t); strings.Contains(status, "different") {
		t.Errorf("they agree, but status says:\n%s", status)
	}
}

func TestWaitGoesOnWithoutAsManyReplicasAsAllowed(t *testing.T) {
	t.Parallel()
	pilot, _ := opsServe(t, conf.File(opsCluster("a", "1s")))
	opsProxy(t, pilot, "edge-1", "edge")
	down, alsoDown := harness.Addr(t), harness.Addr(t)
	opsExpect(t, pilot.Run("wait", "-s", down), 1, down+": unreachable", "--allow-unreachable 1")
	opsExpect(t, pilot.Run("wait", "-s", down, "--allow-unreachable", "1"), 0, "1 of 1 proxies", "Not checked", down)
	opsExpect(t, pilot.Run("wait", "-s", down, "-s", alsoDown, "--allow-unreachable", "1"), 1, "unreachable")
	opsExpect(t, harness.RunPilot(t, "wait", "-s", down, "--allow-unreachable", "1"), 1, "unreachable")
	opsExpect(t, pilot.Run("wait", "--allow-unreachable", "-1"), 2)
}
