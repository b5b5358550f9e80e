package gate_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func TestEnvoyIsNotRoutedToAClusterWhoseCAOnlyGRPCHas(t *testing.T) {
	secured := func(validation string) string {
		context := conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext",
			"common_tls_context: {validation_context: {ca_certificate_provider_instance: {instance_name: default}"+validation+"}}")
		return conf.File(conf.Cluster("secured", "transport_socket: {name: envoy.transport_sockets.tls, typed_config: "+context+"}"))
	}
	const names = ", match_subject_alt_names: [{exact: a.test}]"
	r := started(t, docs{
		"secured": secured(names), "plain": cluster("plain"), "web": route("web", "plain"),
		"listeners": conf.File(conf.GRPCListener("rpc", conf.Inline(conf.To("secured"))), conf.Listener("web", "127.0.0.1:80", conf.HTTP(conf.RDS("web")))),
	})
	r.apply(docs{"web": route("web", "secured")})
	r.wantHeld("web: Envoy does not read ca_certificate_provider_instance")
	r.apply(docs{"secured": secured(names + ", trusted_ca: {filename: /ca.pem}")})
	r.wantHeld()
	r.apply(docs{"secured": secured(names)})
	r.wantHeld("secured: Envoy does not read")

	r.apply(docs{"secured": secured("")})
	if d, _ := r.Verdict("secured"); d.Held || !strings.Contains(fmt.Sprint(d.Problems), "it verifies no server") {
		t.Errorf("with no names to check: %+v", d)
	}
}

func TestRoutesThatReplaceThoseOfAServiceAreCheckedForGRPC(t *testing.T) {
	r := newRig(t, withServices)
	r.generate(service(t, "a.ns:80"), nil)
	r.apply(docs{"r": conf.File(conf.Route("a.ns:80", "route: {cluster: 'a.ns:80', timeout: 1s}"))})
	if d, _ := r.Verdict("r"); d.Held || !strings.Contains(fmt.Sprint(d.Problems), "gRPC ignores a route's timeout") {
		t.Errorf("got %+v", d)
	}
}
