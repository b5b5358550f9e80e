package e2e_test

import (
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func TestEnvoyFailsOverAmongItsServers(t *testing.T) {
	t.Parallel()
	addr := harness.Addr(t)
	servers := map[string]*harness.Pilot{}
	for _, name := range []string{"a", "b"} {
		dir := newConfigDir(t)
		dir.write("all.yaml", conf.Listener("main", addr, conf.HTTP(conf.RDS("main"))), conf.Route("main", conf.Reply(name)))
		servers[name] = harness.StartPilot(t, "--config", dir.root)
	}
	byName := strings.Replace(servers["b"].XDSAddr, "127.0.0.1", "localhost", 1)
	harness.StartEnvoy(t, harness.RunPilot(t, "bootstrap", "--xds-addr", servers["a"].XDSAddr, "--xds-addr", byName).OK(t))

	first := harness.Get(t, "http://"+addr)
	second := map[string]string{"a": "b", "b": "a"}[first]
	servers[first].Kill()
	harness.AwaitBody(t, "http://"+addr, second)
	servers[first].Restart()
	servers[second].Kill()
	harness.AwaitBody(t, "http://"+addr, first)
}

func TestGRPCFallsBackToItsNextServer(t *testing.T) {
	t.Parallel()
	dir := newConfigDir(t)
	dir.write("all.yaml", conf.GRPCListener("rpc", conf.RDS("rpc")), conf.Route("rpc", conf.To("rpc")),
		conf.Cluster("rpc"), conf.Assignment("rpc", xdsgrpc.StartBackend(t, "backend").Addr))
	up, down := harness.StartPilot(t, "--config", dir.root).XDSAddr, harness.Addr(t)
	for _, flags := range [][]string{{"--xds-addr", up, "--xds-addr", down}, {"--xds-addr", down + ", " + up}} {
		bootstrap := harness.RunPilot(t, append([]string{"bootstrap", "--grpc"}, flags...)...).OK(t)
		harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, "rpc"))).AwaitBackend("backend")
	}
}

func TestBootstrapRefusesServersThatEnvoyCannotCombine(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{
		"--xds-addr unix:/run/xds.sock --xds-addr 127.0.0.1:1",
		"--xds-addr a.test:1 --xds-addr b.test:1 --tls-ca ca.pem --token-file token",
		"--xds-addr 127.0.0.1:1 --xds-addr 127.0.0.1:2 --tls-ca ca.pem --token-file token",
	} {
		if result := harness.RunPilot(t, strings.Fields("bootstrap "+flags)...); result.Code != 2 || !strings.Contains(result.Stderr, "--xds-addr") {
			t.Errorf("%s: exit code %d: %s", flags, result.Code, result.Stderr)
		}
	}
}
