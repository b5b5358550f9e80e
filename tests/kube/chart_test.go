package kube_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

type object = map[string]any

// objects are manifests by "Kind name", or by "Kind namespace/name" where they give a namespace.
type objects map[string]object

func parseObjects(t *testing.T, stream string) objects {
	t.Helper()
	all := objects{}
	for _, document := range regexp.MustCompile(`(?m)^---$`).Split(stream, -1) {
		var o object
		if must(t, yaml.UnmarshalStrict([]byte(document), &o)); o == nil {
			continue
		}
		namespace, _ := field(o, "metadata", "namespace").(string)
		key := fmt.Sprint(o["kind"], " ", strings.TrimPrefix(fmt.Sprint(namespace, "/", field(o, "metadata", "name")), "/"))
		if all[key] != nil {
			t.Errorf("%s is there twice", key)
		}
		all[key] = o
	}
	return all
}

// field follows keys and list indexes. It returns nil for a key that is missing.
func field(value any, path ...any) any {
	for _, step := range path {
		if i, isIndex := step.(int); isIndex {
			value = value.([]any)[i]
		} else {
			mapping, _ := value.(object)
			value = mapping[step.(string)]
		}
	}
	return value
}

func container(all objects, namespace string) object {
	return field(all["StatefulSet "+namespace+"/xdspilot"], "spec", "template", "spec", "containers", 0).(object)
}

// helmTemplate takes the values as YAML.
func helmTemplate(t *testing.T, namespace, values string) harness.Result {
	t.Helper()
	file := filepath.Join(t.TempDir(), "values.yaml")
	harness.WriteFile(t, file, values)
	return harness.Run(t, exec.Command(tools.Find(t, "helm"), "template", "xdspilot", filepath.Join(tools.Root(), "deploy", "helm", "xdspilot"),
		"--namespace", namespace, "--kube-version", "1.34.0", "--values", file))
}

func renderChart(t *testing.T, namespace, values string) objects {
	t.Helper()
	result := helmTemplate(t, namespace, values)
	result.OK(t)
	return parseObjects(t, result.Stdout)
}

func expectSame(t *testing.T, what string, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestTheChartAndTheManifestsDoNotDrift(t *testing.T) {
	for values, dirs := range map[string][]string{
		"userRoles: {view: false, admin: false}": {"."},
		"gateway: {enabled: true}":               {".", "gateway", "roles"},
	} {
		want, got := objects{}, renderChart(t, "xdspilot", values)
		for _, dir := range dirs {
			maps.Copy(want, parseObjects(t, harness.Run(t, exec.Command(tools.Find(t, "kubectl"), "kustomize", manifests(dir))).OK(t)))
		}

		// The manifests turn the Gateway API on by variables, since an add-on cannot edit the arguments.
		server := container(want, "xdspilot")
		for _, variable := range server["env"].([]any) {
			from := field(variable, "valueFrom", "configMapKeyRef")
			if value := field(want[fmt.Sprint("ConfigMap xdspilot/", field(from, "name"))], "data", field(from, "key")); value != nil {
				flag := strings.NewReplacer("pilot_", "--", "_", "-").Replace(strings.ToLower(field(variable, "name").(string)))
				server["args"] = append(server["args"].([]any), fmt.Sprint(flag, "=", value))
			}
		}
		delete(server, "env")
		delete(want, "ConfigMap xdspilot/xdspilot-gateway")
		// Helm makes the namespace by a flag, and the manifests leave the certificate to a script.
		delete(want, "Namespace xdspilot")
		delete(got, "Secret xdspilot/xdspilot-tls")
		delete(got, "ConfigMap xdspilot/xdspilot-ca")
		for _, o := range got {
			dropHelmMetadata(o["metadata"].(object))
		}
		expectSame(t, "the chart with "+values, want, got)
	}
}

func dropHelmMetadata(metadata object) {
	for _, kind := range []string{"labels", "annotations"} {
		entries, _ := metadata[kind].(object)
		maps.DeleteFunc(entries, func(key string, _ any) bool {
			return strings.HasPrefix(key, "app.kubernetes.io/") || strings.HasPrefix(key, "helm.sh/")
		})
		if len(entries) == 0 {
			delete(metadata, kind)
		}
	}
}

func TestTheChartRefusesBadValues(t *testing.T) {
	for values, want := range map[string]string{
		"replica: 3":                        "replica",
		"replicas: 0":                       "replicas",
		"tls: {source: acme}":               "source",
		"tls: {source: existing}":           "--set-file tls.ca=FILE",
		"tls: {issuerRef: {name: a}}":       "tls.source=cert-manager",
		"rollout: {pause: soon}":            "pause",
		"configNamespaces: [Shop]":          "configNamespaces",
		"configNamespaces: ['*']":           "userRoles.admin=false",
		"configNamespaceLabels: {a: 'b,c'}": "configNamespaceLabels",
		"tls: {source: existing, ca: '-----BEGIN CERTIFICATE----- -----BEGIN PRIVATE KEY-----'}": "private key",
	} {
		if result := helmTemplate(t, "edge", values); result.Code == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: exit code %d, and %q is not in:\n%s", values, result.Code, want, result.Stderr)
		}
	}
}

func TestTheChartsValuesBecomeFlagsThatTheServerTakes(t *testing.T) {
	const check = `http://127.0.0.1:1 sum(rate(errors{job="a", code=~"5.."}[1m])) > 1`
	all := renderChart(t, "edge", `{allow: {proxies: [a, b], read: [c], change: [d]}, configNamespaces: [shop], serviceNamespaces: [web],
  configNamespaceLabels: {tier: edge, example.com/team: ""}, gateway: {enabled: true}, webhook: {enabled: true}, extraArgs: [--prefer-local],
  rollout: {waves: [1, 10%, promote], pause: 2m, lowTraffic: wait, checks: ['`+check+`']}}`)
	var args []string
	for _, arg := range container(all, "edge")["args"].([]any) {
		args = append(args, arg.(string))
	}
	expectSame(t, "the further flags", []string{
		"--allow-proxy=system:serviceaccount:edge:*", "--allow-change=d", "--allow-proxy=a", "--allow-proxy=b", "--allow-read=c",
		"--config-namespace=shop", "--config-namespace-selector=example.com/team=,tier=edge", "--rollout=1,10%,promote", "--rollout-check=" + check,
		"--rollout-low-traffic=wait", "--rollout-pause=2m", "--service-namespace=web",
		"--gateway=true", "--gateway-ca=/etc/xdspilot/ca/ca.crt", "--webhook", "--prefer-local",
	}, args[slices.Index(args, "--token-audience=xdspilot")+1:])

	// The kubeconfig is the first thing that is looked at once every flag has passed.
	result := harness.RunPilot(t, append(args, "--kubeconfig", filepath.Join(t.TempDir(), "missing"))...)
	if result.Code != 1 || !strings.Contains(result.Stderr, "loading the kubeconfig") {
		t.Errorf("pilot %q: %+v", args, result)
	}
}

func TestReleasesInTwoNamespacesShareNoObject(t *testing.T) {
	const values = "{crd: {install: false}, webhook: {enabled: true}, configNamespaces: [shop]}"
	first := renderChart(t, "xdspilot", values)
	for key := range renderChart(t, "config", values) {
		if first[key] != nil {
			t.Errorf("both have %s", key)
		}
	}
}

func TestTheGeneratedCertificateFitsTheCAThatIsHandedOut(t *testing.T) {
	all := renderChart(t, "edge", "webhook: {enabled: true}")
	decode := func(value any) []byte {
		data, err := base64.StdEncoding.DecodeString(value.(string))
		must(t, err)
		return data
	}
	secret := all["Secret edge/xdspilot-tls"]["data"]
	pair, err := tls.X509KeyPair(decode(field(secret, "tls.crt")), decode(field(secret, "tls.key")))
	must(t, err)
	for _, ca := range [][]byte{
		[]byte(field(all["ConfigMap edge/xdspilot-ca"], "data", "ca.crt").(string)),
		decode(field(all["ValidatingWebhookConfiguration xdspilot.edge"], "webhooks", 0, "clientConfig", "caBundle")),
	} {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(ca)
		for _, name := range []string{"xdspilot.edge.svc", "xdspilot-replicas.edge.svc"} {
			_, err := pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name})
			must(t, err)
		}
	}
}

func TestCertManagerFillsTheSecretThatThePodsMount(t *testing.T) {
	all := renderChart(t, "edge", "{tls: {source: cert-manager, dnsNames: [xds.example.com]}, webhook: {enabled: true}}")
	serving, ca := all["Certificate edge/xdspilot"]["spec"], all["Certificate edge/xdspilot-ca"]["spec"]
	for _, volume := range field(all["StatefulSet edge/xdspilot"], "spec", "template", "spec", "volumes").([]any) {
		expectSame(t, "a volume's Secret", field(serving, "secretName"), field(volume, "secret", "secretName"))
	}
	expectSame(t, "the names", []any{"xdspilot.edge.svc", "xdspilot-replicas.edge.svc", "xds.example.com"}, field(serving, "dnsNames"))
	issuer := all[fmt.Sprint("Issuer edge/", field(serving, "issuerRef", "name"))]
	expectSame(t, "the issuer's CA", field(ca, "secretName"), field(issuer, "spec", "ca", "secretName"))
	expectSame(t, "the CA's issuer", object{"selfSigned": object{}}, all[fmt.Sprint("Issuer edge/", field(ca, "issuerRef", "name"))]["spec"])
	expectSame(t, "the webhook's CA", "edge/xdspilot",
		field(all["ValidatingWebhookConfiguration xdspilot.edge"], "metadata", "annotations", "cert-manager.io/inject-ca-from"))
	if all["Secret edge/xdspilot-tls"] != nil {
		t.Error("the chart makes the Secret too")
	}
}

func TestTheChartHasTheShippedAlertsAndDashboard(t *testing.T) {
	all := renderChart(t, "edge", "monitoring: {serviceMonitor: {enabled: true}, alerts: {enabled: true}, dashboard: {enabled: true}}")
	shipped := func(name string) string {
		return harness.ReadFile(t, filepath.Join(tools.Root(), "deploy", "monitoring", name))
	}
	var alerts object
	must(t, yaml.Unmarshal([]byte(shipped("alerts.yaml")), &alerts))
	expectSame(t, "the alerts", alerts, all["PrometheusRule edge/xdspilot"]["spec"])
	expectSame(t, "the dashboard", shipped("dashboard.json"), field(all["ConfigMap edge/xdspilot-dashboard"], "data", "xdspilot.json"))

	var scraped []string
	wanted := field(all["ServiceMonitor edge/xdspilot"], "spec", "selector", "matchLabels").(object)
	for key, o := range all {
		fits := o["kind"] == "Service"
		for label, value := range wanted {
			fits = fits && field(o, "metadata", "labels", label) == value
		}
		if fits {
			scraped = append(scraped, key)
		}
	}
	expectSame(t, "what the ServiceMonitor selects", []string{"Service edge/xdspilot-replicas"}, scraped)
}
