package gateway_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

const routeManifest = `apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web, namespace: shop}
spec:
  parentRefs: [{name: edge, namespace: infra, sectionName: http}]
  hostnames: [shop.example.com]
  rules:
    - backendRefs:
        - {name: web, port: 80}
`

const gatewayManifest = `apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, namespace: infra}
spec:
  gatewayClassName: xdspilot
  listeners:
    - {name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}
    - {name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}
`

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "routes.yaml")
	harness.WriteFile(t, path, text)
	return path
}

func TestValidateTakesManifests(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(routeManifest, from, to, 1) }
	const deployment = "---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}\n---\n"
	const badCluster = "---\nresources:\n- {\"@type\": type.googleapis.com/envoy.config.cluster.v3.Cluster, nname: x}\n"
	for name, test := range map[string]struct {
		text  string
		valid bool
		want  string
	}{
		"a route alone":         {routeManifest, true, "assumed to exist: Gateway infra/edge, Service shop/web"},
		"among other objects":   {routeManifest + deployment + gatewayManifest, true, "2 listeners"},
		"saved on Windows":      {"\ufeff" + strings.ReplaceAll(routeManifest, "\n", "\r\n"), true, "1 cluster, 1 listener"},
		"from kubectl get":      {"apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(routeManifest, "\n", "\n  "), true, "1 cluster, 1 listener"},
		"a misspelt field":      {edit("hostnames", "hostNames"), false, `routes.yaml:6:14: error: HTTPRoute: unknown field "spec.hostNames"`},
		"a name with a space":   {edit("name: web,", "name: my web,"), false, `routes.yaml:3:18: error: HTTPRoute: metadata.name is "my web"`},
		"a misspelt kind":       {edit("HTTPRoute", "HttpRoute"), false, `no kind "HttpRoute"`},
		"a port as text":        {edit("80", `"80"`), false, "cannot unmarshal string"},
		"no grant":              {edit("name: web, port", "namespace: bank, name: web, port"), false, "routes.yaml:9:11: error: HTTPRoute shop/web: spec.rules[0].backendRefs[0]: no ReferenceGrant in bank"},
		"no such listener":      {edit("sectionName: http", "sectionName: htp") + "---\n" + gatewayManifest, false, "has no listener htp (NoMatchingParent)"},
		"twice":                 {routeManifest + "---\n" + routeManifest, false, "defined twice"},
		"beside Envoy's config": {routeManifest + badCluster, false, "routes.yaml:12:"},
	} {
		result := harness.RunPilot(t, "validate", file(t, test.text))
		if (result.Code == 0) != test.valid || !strings.Contains(result.Stdout, test.want) || strings.Contains(result.Stdout, "skipped") {
			t.Errorf("%s: exit code %d, and want %q in:\n%s%s", name, result.Code, test.want, result.Stdout, result.Stderr)
		}
	}
}

func TestDiffComparesManifests(t *testing.T) {
	before := file(t, routeManifest)
	result := harness.RunPilot(t, "diff", before, file(t, strings.Replace(routeManifest, "name: web, port", "name: web-2, port", 1)))
	result.OK(t)
	wantIn(t, result.Stdout, "http-80/shop.example.com", "- shop/web:80", "+ shop/web-2:80", "No listener drains")
	if result = harness.RunPilot(t, "diff", before, file(t, strings.Replace(routeManifest, "backendRefs", "backends", 1))); result.Code != 1 {
		t.Errorf("a broken route gives the exit code %d:\n%s", result.Code, result.Stdout)
	}
}
