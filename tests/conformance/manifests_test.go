//go:build linux

package conformance_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/xdspilot/xdspilot/tests/conformance/bed"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// TestShippedManifests follows docs/kubernetes.md: an install, the example, and an upgrade.
func TestShippedManifests(t *testing.T) {
	c := bed.Start(t)
	c.Install(t, bed.Installation{})
	c.Kubectl(t, "apply", "--warnings-as-errors", "-k", bed.Manifests("example"))
	c.AwaitRollout(t, bed.Server, "deployment/edge")

	url := edgeURL(t, c)
	harness.AwaitBody(t, url, "hello from xdspilot\n")
	c.Pilot(t, "wait")
	if status := c.Pilot(t, "status"); strings.Count(status, "edge-") < 2 {
		t.Errorf("the status does not show both Envoys:\n%s", status)
	}

	// The route /healthz leads to the server's own Pods, so it needs their endpoints to follow.
	traffic := harness.StartTraffic(t, harness.NewConnections(url, nil), get(url+"/healthz"))
	c.Kubectl(t, "--namespace", bed.Server, "rollout", "restart", "statefulset/xdspilot", "deployment/edge")
	c.AwaitRollout(t, bed.Server, "statefulset/xdspilot")
	c.AwaitRollout(t, bed.Server, "deployment/edge")
	c.Pilot(t, "wait")
	traffic.RequireNoFailures()
}

// edgeURL leads to the Envoys of the example.
func edgeURL(t *testing.T, c *bed.Cluster) string {
	t.Helper()
	var edge corev1.Service
	c.Get(t, "/api/v1/namespaces/xdspilot/services/edge", &edge)
	return "http://" + edge.Spec.ClusterIP
}

func get(url string) harness.Caller {
	return func(context.Context) (string, error) { return harness.Fetch(http.MethodGet, url) }
}
