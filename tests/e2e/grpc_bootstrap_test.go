package e2e_test

import (
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
)

func TestGRPCBootstrapSaysWhatEachLanguageLacks(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]string{
		"":                                       "",
		"--mtls-ca a --mtls-cert b --mtls-key c": "",
		"--tls-ca a":                             "Java ignores --tls-ca",
		"--tls-ca a --tls-cert b --tls-key c":    "XdsTlsFromFiles",
		"--tls-ca a --token-file t":              "GRPC_EXPERIMENTAL_XDS_BOOTSTRAP_CALL_CREDS=true",
		"--xds-addr a:1 --xds-addr b:1":          "uses only the first address",
		"--mtls-cert b --mtls-key c":             "--mtls-cert needs --mtls-ca",
		"--mtls-ca a --mtls-cert b":              "mtls-key",
		"--mtls-ca a --grpc=false":               "are for --grpc",
	} {
		said := harness.RunPilot(t, strings.Fields("bootstrap --grpc "+flags)...).Stderr
		if !strings.Contains(said, want) || want == "" && said != "" {
			t.Errorf("with %q it says %q, want %q", flags, said, want)
		}
	}
}

func TestEnvoyAndGRPCEachGetAClusterThatTheyAccept(t *testing.T) {
	t.Parallel()
	ca, addr := harness.NewCA(t), harness.Addr(t)
	cert := ca.Issue("greeter.test")
	const provider = "{instance_name: default}"
	socket := func(context, own, validation string) string {
		return "transport_socket: {name: envoy.transport_sockets.tls, typed_config: " + conf.Typed("extensions.transport_sockets.tls.v3."+context,
			"common_tls_context: {"+own+"validation_context: {ca_certificate_provider_instance: "+provider+validation+"}}") + "}"
	}
	const names = ", match_subject_alt_names: [{exact: greeter.test}]"
	web := harness.Addr(t)
	server := quickPilot(t,
		conf.Listener("grpc/server?xds.resource.listening_address=*", addr, conf.HTTP(conf.Inline("non_forwarding_action: {}")),
			socket("DownstreamTlsContext", "tls_certificate_provider_instance: "+provider+", ", "")),
		conf.GRPCListener("own", conf.Inline(conf.To("own"))), conf.Assignment("own", addr), conf.Cluster("own", socket("UpstreamTlsContext", "", names)),
		conf.GRPCListener("shared", conf.Inline(conf.To("shared"))), conf.Assignment("shared", addr), conf.Listener("web", web, conf.HTTP(conf.Inline(conf.To("shared")))),
		conf.Cluster("shared", "http2_protocol_options: {}", socket("UpstreamTlsContext", "alpn_protocols: [h2], ", names+", trusted_ca: {filename: "+ca.CertFile+"}")))

	bootstrap := harness.RunPilot(t, "bootstrap", "--grpc", "--xds-addr", server.addr, "--mtls-ca", ca.CertFile, "--mtls-cert", cert.CertFile, "--mtls-key", cert.KeyFile).OK(t)
	xdsgrpc.StartXDSBackend(t, "greeter", addr, bootstrap)
	envoy := harness.StartEnvoy(t, harness.Bootstrap{Server: server.addr}.YAML())
	for name, call := range map[string]harness.Caller{
		"gRPC, by its own cluster": xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, "own")),
		"gRPC, by the shared one":  xdsgrpc.Caller(xdsgrpc.Dial(t, bootstrap, "shared")),
		"Envoy":                    xdsgrpc.Caller(harness.Dial(t, web)),
	} {
		harness.Eventually(t, "an answer through "+name, func() error {
			_, err := call(t.Context())
			return err
		})
	}
	server.pilot.Run("wait").OK(t)
	if envoy.Rejections() > 0 || hasCluster(envoy, "own") {
		t.Error("Envoy was sent the cluster that only gRPC can use")
	}
}
