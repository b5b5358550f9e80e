package config

import (
	"runtime"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/xdspilot/xdspilot/discovery"
)

const envoyConfigHead = "apiVersion: xdspilot.dev/v1\nkind: EnvoyConfig\nmetadata: {name: edge, namespace: prod, labels: {a: b}}\n"

func TestShapes(t *testing.T) {
	for name, c := range map[string]struct {
		text   string
		groups int
		keys   string
	}{
		"bare resources":     {"{$Cluster, name: a}\n---\n{$Routes, name: b}", 1, "cluster/a route/b"},
		"resources":          {"version_info: '1'\nresources: [{$Cluster, name: a}, ~]", 1, "cluster/a"},
		"one for resources":  {"resources: {$Cluster, name: a}", 1, "cluster/a"},
		"no resources":       {"resources: []", 1, ""},
		"top-level list":     {"- {$Cluster, name: a}\n- {$Cluster, name: b}", 1, "cluster/a cluster/b"},
		"bootstrap":          {"staticResources: {clusters: {name: a}, listeners: ~}", 1, "cluster/a"},
		"admin alone":        {"admin: {address: {pipe: {path: /a}}}", 1, ""},
		"EnvoyConfig":        {envoyConfigHead + "spec: {resources: [{$Cluster, name: a}], static_resources: {clusters: [{name: b}]}}", 1, "cluster/a cluster/b"},
		"mixed":              {"{$Cluster, name: a}\n---\n" + envoyConfigHead + "spec: {}\n---\n{$Cluster, name: b}", 2, "cluster/a cluster/b"},
		"list from kubectl":  {"kind: List\nitems: [{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: e}, spec: {}, status: {}}]", 1, ""},
		"nothing":            {"", 0, ""},
		"nothing but a note": {"# to do\n---\n", 0, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if file := mustRead(t, c.text); len(file.Groups) != c.groups || keysOf(file) != c.keys {
				t.Errorf("got %d groups with %q, want %d with %q", len(file.Groups), keysOf(file), c.groups, c.keys)
			}
		})
	}
}

func TestOtherDocumentsAreSkipped(t *testing.T) {
	for text, hint := range map[string]string{
		"resources: [base, overlay.yaml]":                       "",
		"kind: Kustomization\nresources: []":                    "",
		"services: {envoy: {image: envoy}}":                     "",
		"admin: {address: a}\nresources: {limits: {cpu: 1}}":    "",
		"apiVersion: v1\nkind: Config\nclusters: [{name: one}]": "",
		"just text":                       "",
		"resources:":                      "resources: []",
		"clusters: [{name: a}]":           "under static_resources",
		"name: a\nload_assignment: {}":    `"@type"`,
		"resourses: [{name: a, type: b}]": `did you mean "resources"`,
	} {
		file, problems := read(text)
		requireProblem(t, problems, "warning: skipped", hint)
		if len(file.Groups) > 0 {
			t.Errorf("%q counts as Envoy config", text)
		}
	}
}

func TestFaultyDocuments(t *testing.T) {
	for text, want := range map[string]string{
		"resources: [{name: a}]":                 `"@type" is missing`,
		"resources: [{$Cluster, name: a}]\nx: 1": `unknown field "x"`,
		"$Cluster\nname: ''":                     "name is required",
		"{$Routes}":                              "needs a name",
		"{$Wrapper, name: a}":                    "needs the resource that it wraps",
		`"@type": $T.filters.http.cors.v3.Cors`:  "not a resource that xDS serves",
		"static_resources: {routes: []}":         "use one of clusters, listeners, secrets",
		"{$Assignment, cluster_name: a, endpoints: {lb_endpoints: {endpoint: {address: {socket_address: {address: db, port_value: 1}}}}}}": "EDS does not resolve names",

		envoyConfigHead: "needs a spec",
		envoyConfigHead + "spec: {match: {clutser: a}}":                                   `did you mean "cluster"`,
		envoyConfigHead + "spec: {match: {cluster: []}}":                                  "lists no value",
		envoyConfigHead + "spec: {match: {metadata: {a: {}}}}":                            "expected text",
		envoyConfigHead + "spec: {match: edge}":                                           "expected a mapping",
		envoyConfigHead + "spec: {priority: high}":                                        "whole number",
		"{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, spec: {}}":                      "needs a metadata.name",
		"{apiVersion: xdspilot.dev/v2, kind: EnvoyConfig, metadata: {name: a}, spec: {}}": "apiVersion must be",
		"{apiVersion: xdspilot.dev/v1, kind: Envoyconfig, metadata: {name: a}, spec: {}}": "kind must be",
	} {
		_, problems := read(text)
		requireProblem(t, problems, "error", want)
	}
}

func TestStrayCharactersInANameWarn(t *testing.T) {
	for _, name := range []string{`" a"`, `"a\n"`, `"\e[1ma"`} {
		_, problems := read("{$Cluster, name: " + name + "}")
		requireProblem(t, problems, "warning", "stray")
	}
}

func TestUnsafeTTLWarns(t *testing.T) {
	_, problems := read("{$Wrapper, ttl: 1m, resource: {$Routes, name: a}}")
	requireProblem(t, problems, "warning", "at: ttl")
}

func TestEnvoyConfig(t *testing.T) {
	group := mustRead(t, envoyConfigHead+`spec:
  match:
    cluster: edge
    identity: [spiffe://example.com/*]
    locality: {region: [eu-*], subZone: a}
    metadata: {canary: true, labels: {app: [web, api]}}
  priority: "-3"
  resources:
  - {$Wrapper, ttl: 1m, resource: {$Runtime, name: flags}}
`).Groups[0]
	want := Match{
		Cluster:  []string{"edge"},
		Identity: []string{"spiffe://example.com/*"},
		Locality: Locality{Region: []string{"eu-*"}, SubZone: []string{"a"}},
		Metadata: map[string][]string{"canary": {"true"}, "labels.app": {"web", "api"}},
	}
	if diff := cmp.Diff(want, group.Match); diff != "" {
		t.Errorf("match (-want +got):\n%s", diff)
	}
	r := group.Resources[0]
	if o := OriginOf(r); group.Name != "edge" || group.Namespace != "prod" || group.Priority != -3 ||
		r.TTL() != time.Minute || o.Group != "edge" || o.String() != "test.yaml:12" {
		t.Errorf("got %+v, with a resource from %s", group, o)
	}
}

func TestOriginPlacesReferences(t *testing.T) {
	file := mustRead(t, `{$Cluster, name: first}
---
static_resources:
  listeners:
    name: web
    address: {pipe: {path: /web}}
    filterChains:
      filters:
        name: http
        typedConfig:
          $Manager
          stat_prefix: web
          http_filters: $Router
          routeConfig:
            virtual_hosts:
            - name: all
              domains: "*"
              routes:
              - match: {prefix: /}
                route: {cluster: api}
`)
	runtime.GC() // the tree is gone, and must be parsed again
	routes := resourcesOf(file)[1]
	reference := discovery.References(messageOf(t, routes))[0]
	want := `test.yaml:20:34: error: no cluster api
    20 |                 route: {cluster: api}
       |                                  ^
    at: static_resources.listeners.filterChains.filters.typedConfig.routeConfig.virtual_hosts[0].routes[0].route.cluster
`
	if got := OriginOf(routes).Errorf(reference.Path, "no cluster %s", reference.Key.Name).Detail(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if got := OriginOf(routes).Warnf("virtual_hosts[0].cors", "unwritten"); got.Line != 16 || got.Severity != Warning {
		t.Errorf("a field that was not written is placed at %v", got)
	}

	restored := &Origin{Position: Position{File: "a.yaml", Line: 3}}
	if got := restored.Errorf("name", "taken").Error(); got != "a.yaml:3: name: taken" {
		t.Errorf("a restored origin gives %q", got)
	}
	if got := (*Origin)(nil).Errorf("", "taken").Error(); got != "taken" {
		t.Errorf("no origin gives %q", got)
	}
}
