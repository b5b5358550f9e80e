package gateway_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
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
	matching := func(pattern string) string {
		return routeManifest + "      matches: [{path: {type: RegularExpression, value: '" + pattern + "'}}]\n"
	}
	forService := strings.NewReplacer("name: edge, namespace: infra, sectionName: http", `group: "", kind: Service, name: web, port: 80`,
		"hostnames:", "#").Replace(routeManifest)
	const policy = `---
{apiVersion: gateway.networking.k8s.io/v1, kind: BackendTLSPolicy, metadata: {name: tls, namespace: shop}, spec: {
  targetRefs: [{group: "", kind: Service, name: web, sectionName: https}], validation: {hostname: web.test, wellKnownCACertificates: System}}}
`
	const badCluster = "---\nresources:\n- {\"@type\": type.googleapis.com/envoy.config.cluster.v3.Cluster, nname: x}\n"
	for name, test := range map[string]struct {
		text  string
		valid bool
		want  string
	}{
		"a route alone":                         {routeManifest, true, "assumed to exist: Gateway infra/edge, Service shop/web"},
		"among other objects":                   {routeManifest + deployment + gatewayManifest, true, "2 listeners"},
		"saved on Windows":                      {"\ufeff" + strings.ReplaceAll(routeManifest, "\n", "\r\n"), true, "1 cluster, 1 listener"},
		"from kubectl get":                      {"apiVersion: v1\nkind: List\nitems:\n- " + strings.ReplaceAll(routeManifest, "\n", "\n  "), true, "1 cluster, 1 listener"},
		"a misspelt field":                      {edit("hostnames", "hostNames"), false, `routes.yaml:6:14: error: HTTPRoute: unknown field "spec.hostNames"`},
		"a name with a space":                   {edit("name: web,", "name: my web,"), false, `routes.yaml:3:18: error: HTTPRoute: metadata.name is "my web"`},
		"a misspelt kind":                       {edit("HTTPRoute", "HttpRoute"), false, `no kind "HttpRoute"`},
		"a port as text":                        {edit("80", `"80"`), false, "cannot unmarshal string"},
		"no grant":                              {edit("name: web, port", "namespace: bank, name: web, port"), false, "routes.yaml:9:11: error: HTTPRoute shop/web: spec.rules[0].backendRefs[0]: no ReferenceGrant in bank"},
		"no such listener":                      {edit("sectionName: http", "sectionName: htp") + "---\n" + gatewayManifest, false, "has no listener htp (NoMatchingParent)"},
		"a Service without its group":           {edit("name: edge, namespace: infra, sectionName: http", "kind: Service, name: web"), false, `spec.parentRefs[0]: a parent is`},
		"the parent is a Service":               {forService, true, "1 route"},
		"a misspelt group":                      {edit("networking", "network") + "---\n" + gatewayManifest, true, "this HTTPRoute is ignored"},
		"an opaque key":                         {gatewayManifest + "---\n{apiVersion: v1, kind: Secret, metadata: {name: tls, namespace: infra}}", false, "not of the type kubernetes.io/tls"},
		"a policy for a port that is not known": {routeManifest + policy, true, "its effect is not shown"},
		"a pattern beyond one byte":             {matching(`/\x{20ac}`), false, "only ASCII"},
		"a pattern that repeats too much":       {matching(`/((a{100}){0}){100}`), false, "nested repetitions"},
		"twice":                                 {routeManifest + "---\n" + routeManifest, false, "defined twice"},
		"beside Envoy's config":                 {routeManifest + badCluster, false, "routes.yaml:12:"},
	} {
		result := harness.RunPilot(t, "validate", file(t, test.text))
		if (result.Code == 0) != test.valid || !strings.Contains(result.Stdout, test.want) || strings.Contains(result.Stdout, "skipped") {
			t.Errorf("%s: exit code %d, and want %q in:\n%s%s", name, result.Code, test.want, result.Stdout, result.Stderr)
		}
	}
}

func TestEnvoyIsAskedWithTheLimitsOfAGateway(t *testing.T) {
	routes := file(t, routeManifest+"      matches: [{path: {type: RegularExpression, value: '/users/[^/]{1,64}'}}]\n")
	harness.RunPilot(t, "validate", routes, "--envoy", tools.Find(t, "envoy")).OK(t)
}

func TestRouteFollowsManifests(t *testing.T) {
	// The first route has been applied. The second has not, and so loses.
	applied := strings.Replace(routeManifest, "name: web,", "name: web, creationTimestamp: '2026-01-01T00:00:00Z',", 1)
	rival := strings.NewReplacer("name: web,", "name: rival,").Replace(routeManifest)
	harness.RunPilot(t, "route", "--config", file(t, applied+"---\n"+rival), "http://shop.example.com/", "--expect", "shop/web:80").OK(t)
}

func TestARouteForAnotherAssumedListenerMovesNothing(t *testing.T) {
	other := strings.NewReplacer("name: web,", "name: api,", "sectionName: http", "sectionName: https").Replace(routeManifest)
	if said := harness.RunPilot(t, "diff", file(t, routeManifest), file(t, routeManifest+"---\n"+other)).OK(t); strings.Contains(said, "http-80/") {
		t.Error(said)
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
