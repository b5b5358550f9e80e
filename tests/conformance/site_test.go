//go:build linux

package conformance_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/tests/conformance/bed"
	"github.com/xdspilot/xdspilot/tests/harness"
)

// rolledOut is the condition that says how far a route's edit has come.
const rolledOut = "xdspilot.dev/RolledOut"

// A site is a cluster whose server implements the Gateway API.
type site struct {
	*bed.Cluster

	client client.WithWatch
}

func startSite(t testing.TB, with bed.Installation) *site {
	t.Helper()
	s := &site{Cluster: bed.Start(t)}
	with.Gateway = true
	s.Install(t, with)
	scheme := runtime.NewScheme()
	must(t, corev1.AddToScheme(scheme))
	must(t, gatewayv1.Install(scheme))
	var err error
	s.client, err = client.NewWithWatch(s.Config, client.Options{Scheme: scheme})
	must(t, err)
	return s
}

// A team works in one namespace.
type team struct {
	*site

	t    testing.TB
	name string
}

func (s *site) newTeam(t testing.TB, name string) *team {
	t.Helper()
	must(t, s.client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	return &team{site: s, t: t, name: name}
}

// in returns the team for use in a subtest.
func (tm *team) in(t testing.TB) *team { return &team{site: tm.site, t: t, name: tm.name} }

var apiVersions = map[string]string{
	"ConfigMap": "v1", "Secret": "v1", "Service": "v1", "Deployment": "apps/v1", "EndpointSlice": "discovery.k8s.io/v1",
}

func (tm *team) object(kind, name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(cmp.Or(apiVersions[kind], gatewayv1.GroupVersion.String()))
	object.SetKind(kind)
	object.SetNamespace(tm.name)
	object.SetName(name)
	return object
}

// apply creates or updates an object. Its other fields are YAML in flow style, without the outer braces.
func (tm *team) apply(kind, name, format string, arguments ...any) {
	tm.t.Helper()
	var fields map[string]any
	must(tm.t, yaml.Unmarshal([]byte("{"+strings.ReplaceAll(fmt.Sprintf(format, arguments...), "\t", " ")+"}"), &fields))
	object := tm.object(kind, name)
	if metadata, ok := fields["metadata"].(map[string]any); ok {
		maps.Copy(metadata, object.Object["metadata"].(map[string]any))
		delete(object.Object, "metadata")
	}
	maps.Copy(object.Object, fields)
	must(tm.t, tm.client.Apply(tm.t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("team"), client.ForceOwnership))
}

func (tm *team) delete(kind, name string) {
	tm.t.Helper()
	must(tm.t, tm.client.Delete(tm.t.Context(), tm.object(kind, name)))
}

func (tm *team) read(name string, into client.Object) {
	tm.t.Helper()
	must(tm.t, tm.client.Get(tm.t.Context(), client.ObjectKey{Namespace: tm.name, Name: name}, into))
}

// runBackends runs the suite's echo server behind a Service of each name. That
// answers on port 80, and nothing listens behind its port 81.
func (tm *team) runBackends(names ...string) {
	tm.t.Helper()
	for _, name := range names {
		tm.apply("Service", name, `spec: {selector: {app: %s}, ports: [{name: http, port: 80, targetPort: 3000}, {name: dead, port: 81}]}`, name)
		tm.apply("Deployment", name, `spec: {selector: {matchLabels: {app: %s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{
			name: echo, image: echo-basic, readinessProbe: {httpGet: {path: /health, port: 3000}, periodSeconds: 1, timeoutSeconds: 10},
			env: [{name: SERVICE_NAME, value: %s/%[1]s}]}]}}}`, name, tm.name)
	}
	for _, name := range names {
		tm.awaitPods(1, client.MatchingLabels{"app": name})
	}
}

// awaitPods waits until exactly so many Pods have the labels, all ready, and returns their addresses.
func (tm *team) awaitPods(count int, labels client.MatchingLabels) (addresses []string) {
	tm.t.Helper()
	harness.Until(tm.t, fmt.Sprint(count, " ready Pods with ", labels), func() bool {
		var pods corev1.PodList
		must(tm.t, tm.client.List(tm.t.Context(), &pods, client.InNamespace(tm.name), labels))
		addresses = nil
		for _, pod := range pods.Items {
			if statuses := pod.Status.ContainerStatuses; len(statuses) > 0 && statuses[0].Ready {
				addresses = append(addresses, pod.Status.PodIP)
			}
		}
		return len(pods.Items) == count && len(addresses) == count
	})
	return addresses
}

func (tm *team) putKey(name string, cert harness.Cert) {
	tm.t.Helper()
	tm.apply("Secret", name, `type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}`, cert.CertPEM, cert.KeyPEM)
}

// A gateway is a Gateway that serves.
type gateway struct {
	ref     string   // for parentRefs
	address string   // of its load balancer
	envoys  []string // the addresses of its Pods
}

var envoyLabels = client.MatchingLabels{gatewayv1.GatewayNameLabelKey: "web"}

// httpListener takes the routes of every team.
const httpListener = `{name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}`

func httpsListener(certificateRef string) string {
	return `{name: https, port: 443, protocol: HTTPS, allowedRoutes: {namespaces: {from: All}}, tls: {certificateRefs: [` + certificateRef + `]}}`
}

// runGateway makes the team's Gateway, "web", and waits until all its Envoys are ready.
func (tm *team) runGateway(envoys int, listeners ...string) gateway {
	tm.t.Helper()
	tm.apply("ConfigMap", "web", `data: {replicas: "%d"}`, envoys)
	tm.apply("Gateway", "web", `spec: {gatewayClassName: %s, listeners: [%s], allowedListeners: {namespaces: {from: All}},
		infrastructure: {parametersRef: {group: "", kind: ConfigMap, name: web}}}`, gatewayClass, strings.Join(listeners, ","))
	var object gatewayv1.Gateway
	harness.Eventually(tm.t, "the Gateway to be programmed", func() error {
		tm.read("web", &object)
		return requireCondition(&object, object.Status.Conditions, "Programmed", "Programmed")
	})
	g := gateway{
		ref: fmt.Sprintf("{namespace: %s, name: web}", tm.name), address: object.Status.Addresses[0].Value,
		envoys: tm.awaitPods(envoys, envoyLabels),
	}
	harness.Eventually(tm.t, "the load balancer to forward", func() error {
		conn, err := net.Dial("tcp", g.address+":80")
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return g
}

// route makes an HTTPRoute of one rule, for the path /NAME.
func (tm *team) route(g gateway, name, rule string) {
	tm.t.Helper()
	tm.apply("HTTPRoute", name, `spec: {parentRefs: [%s], rules: [{matches: [{path: {value: /%s}}], %s}]}`, g.ref, name, rule)
}

// to is a rule that leads to a Service of the route's own namespace.
func to(service string) string { return "backendRefs: [{name: " + service + ", port: 80}]" }

// awaitRoute waits until a condition of a route's present generation has the given reason, and returns it.
func (tm *team) awaitRoute(name, condition, reason string) metav1.Condition {
	tm.t.Helper()
	var route gatewayv1.HTTPRoute
	harness.Eventually(tm.t, fmt.Sprintf("the route %s to be %s: %s", name, condition, reason), func() error {
		if tm.read(name, &route); len(route.Status.Parents) == 0 {
			return errors.New("it has no status")
		}
		return requireCondition(&route, route.Status.Parents[0].Conditions, condition, reason)
	})
	return *meta.FindStatusCondition(route.Status.Parents[0].Conditions, condition)
}

func requireCondition(object client.Object, conditions []metav1.Condition, kind, reason string) error {
	found := meta.FindStatusCondition(conditions, kind)
	if found == nil || found.Reason != reason || found.ObservedGeneration != object.GetGeneration() {
		return fmt.Errorf("in generation %d, its conditions are %+v", object.GetGeneration(), conditions)
	}
	return nil
}

// editHeader is a request header that a route can set, to show which of its edits served.
const editHeader = "X-Edit"

// echoed reduces the echo server's answers to TEAM/SERVICE, followed by any editHeader.
func echoed(call harness.Caller) harness.Caller {
	return func(ctx context.Context) (string, error) {
		body, err := call(ctx)
		if err != nil {
			return "", err
		}
		var echo struct {
			Service string
			Headers http.Header
		}
		err = json.Unmarshal([]byte(body), &echo)
		return echo.Service + echo.Headers.Get(editHeader), err
	}
}

// answer returns what [echoed] makes of one request, or its error.
func answer(ctx context.Context, url string) string {
	backend, err := echoed(harness.NewConnections(url, nil))(ctx)
	if err != nil {
		return strings.TrimSuffix(err.Error(), ": ")
	}
	return backend
}

// await waits until each of the Gateway's Envoys gives one of those [answer]s for a path.
func (g gateway) await(t testing.TB, path string, want ...string) {
	t.Helper()
	for _, envoy := range g.envoys {
		harness.Eventually(t, fmt.Sprintf("%s%s to answer %q", envoy, path, want), func() error {
			if got := answer(t.Context(), "http://"+envoy+path); !slices.Contains(want, got) {
				return fmt.Errorf("it answers %q", got)
			}
			return nil
		})
	}
}
