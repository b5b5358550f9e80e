package e2e_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

func TestAPatchOfAGatewaysClusterIsCheckedOffline(t *testing.T) {
	t.Parallel()
	const manifests = `apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, namespace: shop}
spec: {gatewayClassName: xdspilot, listeners: [{name: http, port: 80, protocol: HTTP}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web, namespace: shop}
spec: {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: web, port: 80}]}]}
`
	const patch = `---
apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata: {name: tuning, namespace: shop}
spec:
  match: {cluster: [shop/edge]}
  patches: [{type: cluster, name: "shop/web:80", merge: {connect_timeout: 41s}}]
`
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "edge.yaml")
		harness.WriteFile(t, path, text)
		return path
	}
	opsExpect(t, harness.RunPilot(t, "diff", file(manifests), file(manifests+patch)), 0, "changed cluster shop/web:80", "connect_timeout", "+ 41s")
	opsExpect(t, harness.RunPilot(t, "validate", file(manifests+strings.Replace(patch, "shop/web", "shop/wbe", 1))), 1,
		"the patch has nothing to change", `did you mean "shop/web:80"`)
}
