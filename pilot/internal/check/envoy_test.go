package check_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// A sample is testdata/envoy/base.yaml with one slot filled.
type sample struct {
	name, text string
	line       int // of the slot
}

var (
	slotLine   = regexp.MustCompile(`<(.*)>(.*) #([a-z-]+)$`)
	sampleText = regexp.MustCompile(`(?m)^([a-z-]+): (.*)\n  (.*)$`)
)

func loadSamples(t *testing.T, file string) []sample {
	t.Helper()
	expand := abbreviations(t)
	base := strings.Split(harness.ReadFile(t, "testdata/envoy/base.yaml"), "\n")
	var samples []sample
	for _, parts := range sampleText.FindAllStringSubmatch(harness.ReadFile(t, "testdata/envoy/"+file), -1) {
		s, lines := sample{name: parts[2]}, slices.Clone(base)
		for i, line := range lines {
			lines[i] = slotLine.ReplaceAllStringFunc(line, func(slot string) string {
				found := slotLine.FindStringSubmatch(slot)
				if found[3] == parts[1] {
					s.line, found[1] = i+1, parts[3]
				}
				return found[1] + found[2]
			})
		}
		if s.text = expand(strings.Join(lines, "\n")); s.line == 0 {
			t.Fatalf("%s: there is no slot %q", s.name, parts[1])
		}
		samples = append(samples, s)
	}
	return samples
}

func abbreviations(t *testing.T) func(string) string {
	t.Helper()
	p256, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	short, _ := rsa.GenerateKey(rand.Reader, 1024)
	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	pair := func(cert, key string) string {
		return fmt.Sprintf("{certificate_chain: {inline_string: %s}, private_key: {inline_string: %s}}", cert, key)
	}
	cert, key := selfSigned(t, p256, "a.test")
	words := map[string]string{
		"T":             "type.googleapis.com/envoy.extensions",
		"ADDRESS":       "{socket_address: {address: 127.0.0.1, port_value: 10000}}",
		"UDP":           "{socket_address: {address: 127.0.0.1, port_value: 10000, protocol: UDP}}",
		"TCP":           `{name: tcp, typed_config: {"@type": $T.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: s, cluster: app}}`,
		"UDP_PROXY":     `{name: udp, typed_config: {"@type": $T.filters.udp.udp_proxy.v3.UdpProxyConfig, stat_prefix: s, cluster: app}}`,
		"ROUTER":        `{name: router, typed_config: {"@type": $T.filters.http.router.v3.Router}}`,
		"MANAGER":       `"@type": $T.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: s, http_filters: $ROUTER`,
		"TLS":           `{name: tls, typed_config: {"@type": $T.transport_sockets.tls.v3.DownstreamTlsContext, common_tls_context: {tls_certificates: $PAIR}}}`,
		"QUIC":          `{name: quic, typed_config: {"@type": $T.transport_sockets.quic.v3.QuicDownstreamTransport, downstream_tls_context: {common_tls_context: {tls_certificates: $PAIR}}}}`,
		"XFF":           `{name: xff, typed_config: {"@type": $T.http.original_ip_detection.xff.v3.XffConfig}}`,
		"PLUGIN":        `{extension: {name: picker, typed_config: {"@type": $T.router.cluster_specifiers.lua.v3.LuaConfig, default_cluster: app, source_code: {inline_string: "function envoy_on_route(h) end"}}}}`,
		"TEMPLATE":      `{name: m, typed_config: {"@type": $T.path.match.uri_template.v3.UriTemplateMatchConfig, path_template: "/a/{id}"}}`,
		"POLICY":        `{policies: {typed_extension_config: {name: r, typed_config: {"@type": $T.load_balancing_policies.random.v3.Random}}}}`,
		"OPTIONS":       `typed_extension_protocol_options: {envoy.extensions.upstreams.http.v3.HttpProtocolOptions: {"@type": $T.upstreams.http.v3.HttpProtocolOptions,`,
		"HEALTH":        "timeout: 1s, interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1",
		"CERT":          cert,
		"KEY":           key,
		"PAIR":          pair(cert, key),
		"NAMELESS_PAIR": pair(selfSigned(t, p256)),
		"SHORT_PAIR":    pair(selfSigned(t, short, "a.test")),
		"ED25519_PAIR":  pair(selfSigned(t, edwards, "a.test")),
	}
	var expand func(string) string
	expand = func(text string) string {
		return os.Expand(text, func(word string) string { return expand(words[word]) })
	}
	return expand
}

// selfSigned returns a certificate and its key as quoted PEM text.
func selfSigned(t *testing.T, key crypto.Signer, names ...string) (certPEM, keyPEM string) {
	t.Helper()
	template := &x509.Certificate{DNSNames: names, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	quoted := func(kind string, der []byte) string {
		return strconv.Quote(string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return quoted("CERTIFICATE", certDER), quoted("PRIVATE KEY", keyDER)
}

// askEnvoy saves a config, and returns its path and what Envoy has against it.
func askEnvoy(t *testing.T, text string) (path, complaint string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "envoy.yaml")
	harness.WriteFile(t, path, text)
	// This mode opens no socket.
	result := harness.Run(t, exec.CommandContext(t.Context(), tools.Find(t, "envoy"), "--mode", "validate", "--concurrency", "1", "-l", "critical", "--log-format", "%v", "-c", path))
	if result.Code != 0 {
		complaint = fmt.Sprintf("exit %d: %s", result.Code, strings.ReplaceAll(result.Stderr, path, "envoy.yaml"))
	}
	return path, complaint
}

// With PILOT_BIN set, this measures another build.
func TestValidateCatchesWhatEnvoyRefuses(t *testing.T) {
	samples := loadSamples(t, "refused.txt")
	var mu sync.Mutex
	counts := map[string]int{}
	t.Run("each", func(t *testing.T) {
		for _, s := range samples {
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				path, complaint := askEnvoy(t, s.text)
				if complaint == "" {
					t.Fatal("Envoy accepts it")
				}
				caught := "by the rules"
				if harness.RunPilot(t, "validate", path).Code != 1 {
					caught = "only with --envoy"
					if result := harness.RunPilot(t, "validate", path, "--envoy", tools.Find(t, "envoy")); result.Code != 1 {
						caught = "not at all"
						t.Errorf("validate --envoy exits with %d: %s%s", result.Code, result.Stdout, result.Stderr)
					}
				}
				t.Logf("caught %s; Envoy says %.260q", caught, complaint)
				mu.Lock()
				defer mu.Unlock()
				counts[caught]++
			})
		}
	})
	t.Logf("of %d mistakes, caught: %v", len(samples), counts)
}

func TestWhatEnvoyAcceptsIsAccepted(t *testing.T) {
	for _, s := range loadSamples(t, "accepted.txt") {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			if _, complaint := askEnvoy(t, s.text); complaint != "" {
				t.Errorf("Envoy refuses it: %s", complaint)
			}
			if err := validate("envoy.yaml", s.text).Err(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestRulesReportAMistakeAtItsLine(t *testing.T) {
	samples, errors, warnings := loadSamples(t, "refused.txt"), 0, 0
	for _, s := range samples {
		switch problems := validate("envoy.yaml", s.text); {
		case len(problems) == 0:
			t.Logf("left to Envoy: %s", s.name)
		case !slices.ContainsFunc(problems, func(p config.Problem) bool { return p.Line == s.line }):
			t.Errorf("%s: want a problem on line %d, got %v", s.name, s.line, problems)
		case problems.HasErrors():
			errors++
		default:
			t.Logf("only a warning: %s", s.name)
			warnings++
		}
	}
	t.Logf("of %d mistakes, %d get an error and %d a warning", len(samples), errors, warnings)
	if errors < 108 {
		t.Error("the rules catch fewer than they did")
	}
}
