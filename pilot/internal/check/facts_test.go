package check

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func listener(chain string) string {
	return "{$Listener, name: web, address: {pipe: {path: /web}}, filter_chains: {" + chain + "}}"
}

func manager(fields string) string {
	return listener("filters: {name: http, typed_config: {$Manager, stat_prefix: s, " + fields + "}}")
}

func withFilters(filters string) string {
	return manager("route_config: {}, http_filters: [" + filters + "]")
}

// unmet returns the problems of the references from one resource to another.
func unmet(t *testing.T, user, used string) (problems config.Problems) {
	t.Helper()
	target := resource(t, used)
	for _, need := range Needs(resource(t, user)) {
		if p, ok := need.Unmet(KindOf(target)); ok && need.Key == target.Key() {
			problems = append(problems, p)
		}
	}
	return problems
}

func TestEachPlaceOfASecretTakesOneKind(t *testing.T) {
	const s = "{name: s, sds_config: {ads: {}}}"
	client := func(fields string) string {
		return `{$Cluster, name: c, transport_socket: {name: t, typed_config: {"@type": $T.transport_sockets.tls.v3.UpstreamTlsContext, common_tls_context: {` + fields + "}}}}"
	}
	secrets := map[Kind]string{
		certificate:   "tls_certificate: {certificate_chain: {filename: a}, private_key: {filename: b}}",
		authority:     "validation_context: {trusted_ca: {filename: a}}",
		ticketKeys:    "session_ticket_keys: {keys: {filename: a}}",
		genericSecret: "generic_secret: {secret: {filename: a}}",
		emptySecret:   "",
	}
	for user, want := range map[string]Kind{
		client("tls_certificate_sds_secret_configs: " + s):                                                                       certificate,
		client("validation_context_sds_secret_config: " + s):                                                                     authority,
		client("combined_validation_context: {default_validation_context: {}, validation_context_sds_secret_config: " + s + "}"): authority,
		`{$Cluster, name: c, transport_socket: {name: t, typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: $T.transport_sockets.tls.v3.UpstreamTlsContext,
			value: {common_tls_context: {validation_context_sds_secret_config: ` + s + "}}}}}": authority,
		listener(`transport_socket: {name: t, typed_config: {"@type": $T.transport_sockets.tls.v3.DownstreamTlsContext,
			common_tls_context: {tls_certificate_sds_secret_configs: {name: other}}, session_ticket_keys_sds_secret_config: ` + s + "}}"): ticketKeys,
		`{$Extension, name: e, typed_config: {"@type": $T.http.injected_credentials.generic.v3.Generic, credential: ` + s + "}}": genericSecret,
	} {
		for kind, fields := range secrets {
			problem := fmt.Sprintf(`error: secret "s" holds %s, and this place needs %s`, kind, want)
			if kind == want {
				problem = ""
			}
			requireProblem(t, unmet(t, user, "{$Secret, name: s, "+fields+"}"), problem)
		}
	}
}

func TestAReferenceMustFitWhatItNames(t *testing.T) {
	const cors, router, echo = "$T.filters.http.cors.v3.Cors", "$T.filters.http.router.v3.Router", "$T.filters.network.echo.v3.Echo"
	discovered := func(urls ...string) string {
		return "{name: x, config_discovery: {config_source: {ads: {}}, type_urls: [" + strings.Join(urls, ", ") + "]}}"
	}
	extension := func(url string) string { return `{$Extension, name: x, typed_config: {"@type": ` + url + "}}" }
	aggregate := func(name, member string) string {
		return `{$Cluster, name: ` + name + `, lb_policy: CLUSTER_PROVIDED, cluster_type: {name: a, typed_config: {"@type": $T.clusters.aggregate.v3.ClusterConfig, clusters: ` + member + "}}}"
	}
	const (
		authz    = `{$Extension, name: e, typed_config: {"@type": $T.filters.http.ext_authz.v3.ExtAuthz, grpc_service: {envoy_grpc: {cluster_name: x}}}}`
		rds      = "rds: {route_config_name: x, config_source: {ads: {}}}, "
		vhds     = "{$Routes, name: x, vhds: {config_source: {ads: {}}}}"
		onDemand = `{name: d, typed_config: {"@type": $T.filters.http.on_demand.v3.OnDemand}}`
	)
	for _, c := range []struct{ user, used, want string }{
		{withFilters(discovered(cors) + ", $Router"), extension(cors), ""},
		{withFilters(discovered(cors) + ", $Router"), extension(`type.googleapis.com/xds.type.v3.TypedStruct, type_url: ` + cors), ""},
		{withFilters(discovered(cors) + ", $Router"), extension("$T.filters.http.lua.v3.Lua"), "not among this filter's type_urls"},
		{withFilters(discovered(echo) + ", $Router"), extension(echo), "error: echo belongs among the network filters"},
		{withFilters(discovered(router) + ", $Router"), extension(router), "error: the router must be the last"},
		{withFilters(discovered(router)), extension(router), ""},
		{withFilters(discovered(cors)), extension(cors), "error: the router filter is missing"},
		{listener("filters: " + discovered(cors)), extension(cors), "error: cors belongs among the http filters"},
		{listener("filters: " + discovered(echo)), extension(echo), ""},

		{aggregate("a", "x"), "{$Cluster, name: x}", ""},
		{aggregate("a", "x"), aggregate("x", "y"), `warning: cluster "x" is an aggregate too`},
		{authz, "{$Cluster, name: x}", `warning: cluster "x" speaks only HTTP/1`},
		{authz, "{$Cluster, name: x, http2_protocol_options: {}}", ""},

		{manager(rds + "http_filters: $Router"), vhds, `warning: route "x" uses VHDS`},
		{manager(rds + "http_filters: $Router"), "{$Routes, name: x}", ""},
		{manager(rds + "http_filters: [" + onDemand + ", $Router]"), vhds, ""},
	} {
		requireProblem(t, unmet(t, c.user, c.used), c.want)
	}

	_, problems := read(manager("route_config: {vhds: {config_source: {ads: {}}}}, http_filters: $Router"))
	requireProblem(t, problems, "warning: without the on_demand filter")
}

func TestClaimsThatAProxyCannotHaveTogether(t *testing.T) {
	scope := func(name, key string) string {
		return "{$Scope, name: " + name + ", route_configuration_name: r, key: {fragments: {string_key: " + key + "}}}"
	}
	forward := func(name, cache string) string {
		return "{$Extension, name: " + name + `, typed_config: {"@type": $T.filters.http.dynamic_forward_proxy.v3.FilterConfig, dns_cache_config: {` + cache + "}}}"
	}
	const host, written = "{$Host, name: web/a, domains: [a.test, B.test]}", "name: web, virtual_hosts: {name: w, domains: b.test}"
	for _, c := range []struct{ a, b, want string }{
		{host, "\n{$Host, name: web/b, domains: b.test}", `the domain "b.test" of route "web" is taken by virtual-host "web/b" (test.yaml:2)`},
		{host, "{$Host, name: api/b, domains: b.test}", ""},
		{host, "{$Routes, vhds: {config_source: {ads: {}}}, " + written + "}", `is taken by route "web"`},
		{host, "{$Routes, " + written + "}", ""},
		{scope("a", "x"), scope("b", "x"), `the scope key ["x"] is taken by scoped-route "b"`},
		{scope("a", "x"), scope("b", "y"), ""},
		{forward("a", "name: dns"), forward("b", "name: dns, max_hosts: 5"), `the DNS cache "dns" has other settings`},
		{forward("a", "name: dns"), forward("b", "name: other, max_hosts: 5"), ""},
		{forward("a", "name: dns"), forward("b", "name: dns, dns_cache_circuit_breaker: {}"), ""},
	} {
		var problems config.Problems
		for _, a := range Claims(resource(t, c.a)) {
			for _, b := range Claims(resource(t, c.b)) {
				if p, ok := a.Conflict(b); ok {
					problems = append(problems, p)
				}
			}
		}
		requireProblem(t, problems, c.want)
	}
}

func TestANewTypeOfFilterConfigWarns(t *testing.T) {
	cors := resource(t, `{$Extension, name: x, typed_config: {"@type": $T.filters.http.cors.v3.Cors}}`)
	lua := resource(t, `{$Extension, name: x, typed_config: {"@type": $T.filters.http.lua.v3.Lua}}`)
	requireProblem(t, InPlace(cors, lua), "warning", "type_urls")
	requireProblem(t, InPlace(nil, lua), "")
}

func TestExpiry(t *testing.T) {
	now, ca := time.Now().Truncate(time.Second), harness.NewCA(t)
	old, fresh := ca.IssueUntil(now.Add(-time.Hour), "a.test"), ca.IssueUntil(now.Add(time.Hour), "a.test")
	pair := func(chain, key string) string {
		return fmt.Sprintf("{$Secret, name: s, tls_certificate: {certificate_chain: {inline_string: %q}, private_key: {inline_string: %q}}}", chain, key)
	}
	bundle := func(pem, more string) string {
		return fmt.Sprintf("{$Secret, name: s, validation_context: {trusted_ca: {inline_string: %q}, %s}}", pem, more)
	}
	for text, want := range map[string]string{
		pair(fresh.CertPEM+old.CertPEM, fresh.KeyPEM):          "",
		pair(old.CertPEM+ca.CertPEM, old.KeyPEM):               `error: the certificate "test certificate" expired at ` + now.Add(-time.Hour).UTC().Format(time.RFC3339),
		bundle(old.CertPEM+ca.CertPEM, ""):                     "",
		bundle(old.CertPEM, ""):                                "error: the CA",
		bundle(old.CertPEM, "allow_expired_certificate: true"): "",
	} {
		requireProblem(t, Expired(resource(t, text), now), want)
	}

	r := resource(t, pair(fresh.CertPEM, fresh.KeyPEM))
	valid := Validities(r)
	if len(valid) != 1 || !valid[0].NotAfter.Equal(now.Add(time.Hour)) || valid[0].Path != "tls_certificate.certificate_chain" {
		t.Fatalf("got %+v", valid)
	}
	requireProblem(t, Expired(r, valid[0].NotBefore.Add(-time.Minute)), "")
	requireProblem(t, Expired(r, valid[0].NotBefore.Add(-time.Hour)), "is not valid until")
}

func TestAClusterCanSayThatItMayBeEmpty(t *testing.T) {
	for fields, c := range map[string]struct {
		may     bool
		warning string
	}{
		"may_be_empty: true":   {true, ""},
		"may_be_empty: false":  {false, ""},
		"may_be_empty: 'true'": {false, "without quotes"},
		"allow_empty: true":    {false, "its only key is may_be_empty"},
	} {
		file, problems := read("{$Cluster, name: c, metadata: {filter_metadata: {xdspilot: {" + fields + "}}}}")
		requireProblem(t, problems, c.warning)
		if got := MayBeEmpty(file.Groups[0].Resources[0]); got != c.may {
			t.Errorf("%s: got %t", fields, got)
		}
	}
}
