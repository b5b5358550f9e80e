// Package fleet_test runs three replicas that share a real store, with real Envoys
// under traffic. The scenarios are shared out between etcd, Consul and a Kubernetes API
// server. "make test-fleet" runs each on all three.
package fleet_test

import (
	"crypto/rand"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/harness/registry"
	"github.com/xdspilot/xdspilot/tests/tools"
)

var (
	outage     = flag.Duration("outage", 15*time.Second, "how long the store is stopped; the default outlasts every lease")
	everywhere = flag.Bool("everywhere", false, "run every scenario on every store")
)

// The systems, in the order in which they are dealt scenarios.
const (
	onKubernetes = iota
	onEtcd
	onConsul
	systems
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "3") // the tests mostly wait; the command line still wins
	os.Exit(harness.Main(m))
}

// A backing is a running system in which fleets can keep their stores.
type backing struct {
	system int
	// newStore returns the flags of the replicas of a new fleet.
	newStore func(*testing.T) []string
	// quickStart are flags that shorten the start of a replica while the system is down.
	quickStart []string
	stop       func()
	start      func(*testing.T)
}

// runScenarios runs this system's share of the scenarios, and those that are its own.
func (b backing) runScenarios(t *testing.T, own map[string]func(*testing.T)) {
	t.Run("steady", func(t *testing.T) {
		scenarios := map[string]func(*testing.T, []string){
			"replicas are replaced during a wave":     replacedDuringAWave,
			"replicas are replaced after a halt":      replacedAfterAHalt,
			"replicas are replaced during a rollback": replacedDuringARollback,
			"the leader is suspended past its lease":  leaderSuspended,
			"the leader is killed":                    leaderKilled,
			"a slow copy is one entry in history":     slowCopy,
			"a drain and a patch outlast replicas":    drainedAndPatched,
			"a move to TLS goes out and comes back":   moveToTLS,
		}
		for i, name := range slices.Sorted(maps.Keys(scenarios)) {
			if *everywhere || i%systems == b.system {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					scenarios[name](t, b.newStore(t))
				})
			}
		}
		for name, scenario := range own {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				scenario(t)
			})
		}
	})
	t.Run("the store is stopped", func(t *testing.T) { storeStopped(t, b) })
}

func TestOnEtcd(t *testing.T) {
	etcd := controlplane.StartEtcd(t, nil)
	b := backing{
		system:   onEtcd,
		newStore: func(*testing.T) []string { return []string{"--store", "etcd://" + etcd.Addr + "/" + rand.Text()} },
		stop:     func() { etcd.Kill() },
		start:    func(t *testing.T) { etcd.Restart(t) },
	}
	b.runScenarios(t, map[string]func(*testing.T){
		"an upgrade keeps a rollback": func(t *testing.T) { upgradeToEtcd(t, b.newStore(t)) },
		"the store loses its data":    etcdEmptied,
	})
}

func TestOnConsul(t *testing.T) {
	consul := registry.StartConsul(t, registry.ConsulOptions{})
	b := backing{
		system:   onConsul,
		newStore: func(*testing.T) []string { return []string{"--store", "consul://" + consul.Addr + "/" + rand.Text()} },
		stop:     func() { consul.Kill() },
		start:    func(t *testing.T) { consul.Restart(t) },
	}
	b.runScenarios(t, nil)
}

func TestOnKubernetes(t *testing.T) {
	c := cluster{controlplane.Start(t)}
	c.Kubectl(t, "apply", "-k", filepath.Join(tools.Root(), "deploy", "kubernetes"))
	c.Kubectl(t, "wait", "--for=condition=Established", "--timeout=1m", "crd/envoyconfigs.xdspilot.dev")
	b := backing{
		system: onKubernetes,
		newStore: func(t *testing.T) []string {
			namespace, flags := c.newNamespace(t)
			c.grant(t, namespace, "xdspilot-replica")
			return flags
		},
		quickStart: []string{"--kube-sync-timeout", "1s"},
		stop:       c.Stop,
		start:      func(t *testing.T) { c.Restart(t) },
	}
	b.runScenarios(t, map[string]func(*testing.T){
		"an upgrade with the new RBAC keeps a rollback": func(t *testing.T) { upgradeWithNewRBAC(t, b.newStore(t)) },
		"an upgrade with the old RBAC keeps a rollback": c.upgradeWithOldRBAC,
	})
}

// A cluster has the shipped manifests, and its servers have no rights but theirs.
type cluster struct{ *controlplane.ControlPlane }

// newNamespace returns a namespace and the flags of a server in it, which lacks the role of a replica.
func (c cluster) newNamespace(t *testing.T) (namespace string, flags []string) {
	namespace = "fleet-" + strings.ToLower(rand.Text())
	c.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", namespace))
	c.grant(t, namespace, "xdspilot-config")
	kubeconfig := c.KubeconfigFor(t, c.Token(t, "xdspilot", "xdspilot"))
	return namespace, []string{"--kube", "--kubeconfig", kubeconfig, "--namespace", namespace, "--service-namespace", namespace}
}

func (c cluster) grant(t *testing.T, namespace, role string) {
	c.Apply(t, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: %s, name: %[2]s},
  roleRef: {kind: ClusterRole, name: %[2]s}, subjects: [{kind: ServiceAccount, namespace: xdspilot, name: xdspilot}]}`, namespace, role))
}
