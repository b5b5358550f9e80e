package kube_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

const webhookPath = "/admission/envoyconfigs"

// applySpec runs kubectl apply on an EnvoyConfig, which may fail.
func (s *space) applySpec(name, spec string, flags ...string) harness.Result {
	file := filepath.Join(s.t.TempDir(), name+".yaml")
	harness.WriteFile(s.t, file, fmt.Sprintf("---\n{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {namespace: %s, name: %s}, spec: %s}", s.name, name, spec))
	return s.tryApply(file, flags...)
}

func specOf(resources ...string) string { return "{resources: [" + strings.Join(resources, ",") + "]}" }

// installWebhook applies the chart's webhook. This cluster has no Services that lead anywhere, so it
// gets the server's address instead.
func (s *space) installWebhook(p *harness.Pilot, ca *harness.CA, values string) {
	hooks := renderChart(s.t, s.name, "{webhook: {enabled: true, timeoutSeconds: 30}, "+values+"}")["ValidatingWebhookConfiguration xdspilot."+s.name]
	for _, hook := range hooks["webhooks"].([]any) {
		hook.(object)["clientConfig"] = object{
			"url":      fmt.Sprint("https://", p.HTTPAddr, field(hook, "clientConfig", "service", "path")),
			"caBundle": base64.StdEncoding.EncodeToString([]byte(ca.CertPEM)),
		}
	}
	manifest, err := json.Marshal(hooks)
	must(s.t, err)
	s.Apply(s.t, string(manifest))
}

func (c *cluster) testWebhook(t *testing.T) {
	s, team, stranger, ca := c.newSpace(t, "webhook"), c.newSpace(t, "webhook-team"), c.newSpace(t, "webhook-stranger"), harness.NewCA(t)
	team.label("webhook", "on")
	serving := ca.Issue("127.0.0.1")
	p := s.serve("--webhook", "--tls-cert", serving.CertFile, "--tls-key", serving.KeyFile, "--config-namespace-selector", "webhook=on")
	misspelt := specOf(conf.Cluster("a", "conect_timeout: 1s"))
	s.applySpec("stored", misspelt).OK(t)
	s.installWebhook(p, ca, `configNamespaceLabels: {webhook: "on"}`)
	harness.Until(t, "the webhook to take effect", func() bool { return s.applySpec("new", misspelt, "--dry-run=server").Code != 0 })

	addr := harness.Addr(t)
	listener := func(name string, fields ...string) string {
		return conf.Listener(name, addr, conf.HTTP(conf.Inline(conf.Reply("ok"))), fields...)
	}
	for want, result := range map[string]harness.Result{
		`webhook/new: spec.resources[0].conect_timeout: `: s.applySpec("new", misspelt),
		`did you mean "connect_timeout"`:                  s.applySpec("new", misspelt, "--server-side"),
		"webhook-team/new: ":                              team.applySpec("new", misspelt),
		"is defined twice":                                s.applySpec("new", specOf(conf.Cluster("a"), conf.Cluster("a"))),
		addr:                                              s.applySpec("new", specOf(listener("a"), listener("b"))),
		"is in another namespace":                         s.applySpec("new", specOf(listener("a", conf.TLS(conf.ADS, "other/key")))),
		"spec.match.cluster":                              s.tryApply(s.manifest("new", "{id: [a], cluster: }", "a")),
		"lb_polcy":                                        s.applySpec("stored", specOf(conf.Cluster("a", "lb_polcy: RANDOM"))),
	} {
		if result.Code == 0 || !strings.Contains(result.Stderr, "denied the request") || !strings.Contains(result.Stderr, want) {
			t.Errorf("want a refusal with %q, got %+v", want, result)
		}
	}
	stranger.applySpec("not-ours", misspelt).OK(t)
	odd := s.applySpec("odd", specOf(conf.Typed("config.endpoint.v3.ClusterLoadAssignment", "cluster_name: a",
		"policy: {drop_overloads: [{category: a, drop_percentage: {numerator: 1}}, {category: b, drop_percentage: {numerator: 1}}]}")), "--dry-run=server")
	odd.OK(t)
	expectContains(t, odd.Stderr, "Warning: webhook/odd: ", "more than one category")

	// What an object names may come after it.
	s.applySpec("early", specOf(conf.Route("r", conf.To(s.portName("late"))), listener("early", conf.TLS(conf.ADS, "webhook/key")))).OK(t)
	s.awaitCondition("early", "Accepted", "Invalid", "late")
	key := ca.Issue("127.0.0.1")
	s.tlsSecret("key", key.CertPEM, key.KeyPEM)
	s.selectorless("late")
	s.awaitCondition("early", "Accepted", "Accepted", "")

	// An object that is invalid already gets its status, and can be labelled, applied again and deleted.
	s.awaitCondition("stored", "Accepted", "Invalid", "conect_timeout")
	s.applySpec("stored", misspelt, "--server-side").OK(t)
	c.Kubectl(t, "-n", s.name, "patch", "envoyconfig", "stored", "--type=merge", "-p", `{"metadata": {"labels": {"a": "b"}, "finalizers": ["example.test/wait"]}}`)
	s.delete("envoyconfigs", "stored")
	c.Kubectl(t, "-n", s.name, "patch", "envoyconfig", "stored", "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)

	p.Stop()
	s.applySpec("while-down", misspelt).OK(t)
	p.Args = s.flags("--drain-time", "0", "--tls-cert", serving.CertFile, "--tls-key", serving.KeyFile)
	p.Restart()
	if _, err := harness.Fetch(http.MethodPost, p.URL(webhookPath)); err == nil || strings.Contains(err.Error(), "AdmissionReview") {
		t.Errorf("without --webhook, a review gives %v", err)
	}
	s.applySpec("while-off", misspelt).OK(t)
}
