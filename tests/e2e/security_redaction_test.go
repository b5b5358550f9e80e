package e2e_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// keyLine returns a piece of a key's PEM text that encodes its private scalar.
// It lies within one line, so escaping leaves it alone.
func keyLine(cert harness.Cert) string { return strings.Split(cert.KeyPEM, "\n")[2][:27] }

// spellings returns a secret as it is, and as it reads within base64 text at each
// of the three possible offsets.
func spellings(secret string) []string {
	all := []string{secret}
	for offset := range 3 {
		rest := secret[offset:]
		all = append(all, base64.StdEncoding.EncodeToString([]byte(rest[:len(rest)/3*3])))
	}
	return all
}

func TestNoSecretShowsAnywhere(t *testing.T) {
	t.Parallel()
	ca, dir := harness.NewCA(t), t.TempDir()
	var secrets []string
	newCert := func() harness.Cert {
		cert := ca.Issue("127.0.0.1")
		secrets = append(secrets, spellings(keyLine(cert))...)
		return cert
	}
	config := func() string {
		inBytes := newCert()
		return conf.File(
			conf.Secret("site", newCert()),
			conf.Cluster("text", inlineKey(newCert())),
			conf.Cluster("bytes", strings.Replace(inlineKey(inBytes), fmt.Sprintf("inline_string: %q", inBytes.KeyPEM),
				"inline_bytes: "+base64.StdEncoding.EncodeToString([]byte(inBytes.KeyPEM)), 1)))
	}
	path := filepath.Join(dir, "main.yaml")
	harness.WriteFile(t, path, config())
	p := harness.StartPilot(t, "--config", dir, "--log-level", "debug")
	shown := map[string]string{}

	// One proxy of each framing gets the keys. The first has a hostile name, and
	// quotes what it refuses, as Envoy does.
	id := "hostile\x1b[2J\n" + strings.Repeat("x", 100_000)
	hostile := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: id})
	plain := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "plain"})
	for _, client := range []*harness.XDSClient{hostile, plain} {
		client.Fetch(discovery.Secret.URL(), "site")
		client.Fetch(discovery.Cluster.URL())
	}
	conn := harness.Dial(t, p.XDSAddr)
	delta, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = delta.Send(&discoveryv3.DeltaDiscoveryRequest{Node: &corev3.Node{Id: "delta"}, TypeUrl: discovery.Secret.URL(), ResourceNamesSubscribe: []string{"site"}})
	if response, err := delta.Recv(); err != nil || !containsAny(string(response.GetResources()[0].GetResource().GetValue()), secrets) {
		t.Fatalf("the search finds no key in a response that must have one: %v", err)
	}

	harness.WriteFile(t, path, config())
	for done := false; !done; {
		response := hostile.Recv()
		quoted := "\x1b[2J refused:"
		for _, resource := range response.GetResources() {
			message, err := resource.UnmarshalNew()
			if err != nil {
				t.Fatal(err)
			}
			quoted += fmt.Sprint(" ", message)
		}
		hostile.Nack(response, strings.ToValidUTF8(quoted, "?"))
		done = response.GetTypeUrl() == discovery.Cluster.URL()
	}
	harness.Until(t, "the refusal to show", func() bool { return strings.Contains(p.Get("/api/v1/status"), "refused:") })

	// Errors at, beside and within a key.
	mismatched := newCert()
	mismatched.CertPEM = ca.CertPEM
	for name, content := range map[string]string{
		"field.yaml":    strings.Replace(conf.File(conf.Secret("a", newCert())), "private_key", "private_kee", 1),
		"shape.yaml":    strings.Replace(conf.File(conf.Secret("b", newCert())), "private_key: {inline_string", "private_key: {inline_bytes", 1),
		"syntax.yaml":   strings.TrimSuffix(conf.File(conf.Secret("c", newCert())), "}}\n"),
		"mismatch.yaml": conf.File(conf.Secret("d", mismatched)),
		"type.yaml":     strings.Replace(conf.File(conf.Cluster("e", inlineKey(newCert()))), "UpstreamTlsContext", "UpstreamTLSContext", 1),
		"dangling.yaml": conf.File(conf.Listener("f", "127.0.0.1:1", conf.TCP("missing"), strings.Replace(inlineKey(newCert()), "Upstream", "Downstream", 1))),
	} {
		harness.WriteFile(t, filepath.Join(dir, name), content)
		p.AwaitLog("held", name)
	}
	next := filepath.Join(t.TempDir(), "main.yaml")
	harness.WriteFile(t, next, config())
	for _, args := range [][]string{
		{"wait", "--timeout", "10s"}, {"status"}, {"status", "plain"}, {"why", "plain"}, {"history"},
		{"get", "secrets"}, {"get", "clusters"}, {"get", "clusters", "--proxy", "plain"}, {"diff", filepath.Dir(next)}, {"diff", dir},
		{"validate", dir},
	} {
		for _, format := range []string{"text", "json"} {
			run := p.Run
			if args[0] == "validate" {
				run = func(args ...string) harness.Result { return harness.RunPilot(t, args...) }
			}
			result := run(append(args, "-o", format)...)
			if shown[fmt.Sprint(args, format)] = result.Stdout + result.Stderr; strings.Contains(result.Stderr, "--help") {
				t.Errorf("%v did not run: %s", args, result.Stderr)
			}
		}
	}

	var history struct{ Revisions []struct{ Revision string } }
	if err := json.Unmarshal([]byte(p.Get("/api/v1/history")), &history); err != nil || len(history.Revisions) < 2 {
		t.Fatalf("the history is %+v, %v", history, err)
	}
	query := url.Values{"id": {"plain"}, "proxy": {"plain"}, "proxyID": {"plain"}, "from": {history.Revisions[1].Revision}, "to": {history.Revisions[0].Revision}}
	for _, route := range declaredRoutes(t) {
		if strings.HasPrefix(route, "GET ") && !strings.Contains(route, "pprof") {
			for _, params := range []string{"", "?type=cluster&" + query.Encode(), "?type=secret&" + query.Encode()} {
				_, shown[route+params] = httpCaller{}.call(t, p.HTTPAddr, route+params, "")
			}
		}
	}
	if !strings.Contains(shown["GET /debug/configz"], "[redacted]") {
		t.Errorf("the dump shows no redacted value: %s", shown["GET /debug/configz"])
	}
	csds, err := statusv3.NewClientStatusDiscoveryServiceClient(conn).FetchClientStatus(t.Context(), &statusv3.ClientStatusRequest{})
	if err != nil {
		t.Fatal(err)
	}
	if encoded, err := proto.Marshal(csds); err != nil || containsAny(string(encoded), secrets) {
		t.Errorf("CSDS shows a key, or %v", err)
	}
	shown["the log"] = p.Logs()

	for place, text := range shown {
		for line := range strings.Lines(text) {
			if containsAny(line, secrets) || strings.Contains(line, "\x1b") || strings.Contains(line, strings.Repeat("x", 5000)) {
				t.Errorf("%s shows a key, a control character or an uncut name: %.1500q", place, line)
				break
			}
		}
	}
	if strings.Contains(shown["GET /metrics"], "hostile") {
		t.Error("a node id is in the metrics")
	}
}

func containsAny(text string, parts []string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
