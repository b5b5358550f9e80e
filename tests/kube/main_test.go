// Package kube_test runs the pilot binary against real API servers, with no
// rights but those of the shipped manifests.
package kube_test

import (
	"flag"
	"os"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

// podNetwork is local in the tests' own network namespace, since Kubernetes
// refuses loopback addresses in slices.
const podNetwork = "10.244.0.0/16"

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the tests mostly wait; the command line still wins
	os.Exit(harness.MainInNamespace(m, podNetwork))
}

// TestKubernetes shares one cluster, in which each test has a namespace.
func TestKubernetes(t *testing.T) {
	c := &cluster{ControlPlane: controlplane.Start(t)}
	c.StartControllers(t, "endpointslice-controller", "clusterrole-aggregation-controller")
	c.Apply(t, node("node-a", "zone-a")+"\n---\n"+node("node-b", "zone-b"))
	if !t.Run("the CRD is installed later", c.testLateCRD) {
		return
	}
	c.install(t)

	for _, test := range []struct {
		name string
		run  func(*testing.T)
	}{
		// The slowest come first.
		{"a second cluster", c.testSecondCluster},
		{"many deletions", c.testManyDeletions},
		{"a namespace loses its label", c.testLostLabel},
		{"namespaces by label", c.testNamespacesByLabel},
		{"the admission webhook", c.testWebhook},
		{"roles for users", c.testUserRoles},
		{"replicas", c.testReplicas},
		{"a stray Lease", c.testStrayLease},
		{"rolling replacement", c.testRollingReplacement},
		{"manifests", c.testManifests},
		{"proxy counts", c.testProxyCounts},
		{"rollback", c.testRollback},
		{"missing Services", c.testMissingServices},
		{"a patch of a Service", c.testPatchOfAService},
		{"drained Pods", c.testDrainedPods},
		{"subsets", c.testSubsets},
		{"Service kinds", c.testServiceKinds},
		{"TLS Secrets", c.testSecrets},
		{"Secrets by identity", c.testSecretsByIdentity},
		{"config namespaces", c.testConfigNamespaces},
		{"slow first listing", c.testSlowListing},
		{"validate", c.testValidate},
		{"a path named kubernetes", c.testPathNamedLikeTheSource},
		{"CAs", c.testAuthorities},
		{"a key pair as a CA", c.testKeyPairAsAuthority},
		{"no right to ConfigMaps", c.testWithoutConfigMaps},
		{"an expired certificate", c.testExpiredCertificate},
		{"the last Pods terminate", c.testLastPodsTerminating},
		{"the proxy's own host", c.testOwnHost},
		{"node-local Services", c.testNodeLocalServices},
		{"a deleted namespace", c.testDeletedNamespace},
		{"a late status write", c.testLateStatusWrite},
		{"an empty match", c.testEmptyMatch},
		{"field paths", c.testFieldPaths},
		{"a stopped rollout", c.testStoppedRollout},
		{"Synced means that it works", c.testSyncedMeansItWorks},
		{"a withheld secret", c.testWithheldSecret},
		{"a new replica during a held deletion", c.testNewReplicaDuringHeldDeletion},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			test.run(t)
		})
	}
}
