package gateway_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// Kubernetes refuses loopback addresses in slices, so the tests have a network of their own.
func TestMain(m *testing.M) { os.Exit(harness.MainInNamespace(m, "10.244.0.0/16")) }

// TestCluster shares one API server. Its tests run in turn, since a server sees every Gateway.
func TestCluster(t *testing.T) {
	plane := controlplane.Start(t)
	plane.Kubectl(t, "apply", "-k", filepath.Join(tools.Root(), "deploy", "kubernetes"))
	for i, test := range []struct {
		name string
		run  func(*cluster)
	}{
		{"CRDs that are missing or old", testLateCRDs},
		{"the contract of a source", testContract},
		{"a status is shared, and written only when it changes", testStatus},
		{"the page lists Gateways and routes", testList},
		{"a Gateway owns its Envoys", testDeployment},
		{"deletions and revocations take effect", testRevocation},
		{"an edit that halts is set aside", testFallback},
	} {
		if !t.Run(test.name, func(t *testing.T) { test.run(newCluster(t, plane)) }) && i == 0 {
			return // it installs the CRDs
		}
	}
}

// A cluster is the API server as one test sees it. The objects that it applies go with the test.
type cluster struct {
	*controlplane.ControlPlane
	t     *testing.T
	admin *http.Client

	// front leads to the API server with the rights of the shipped manifests.
	front        *httptest.Server
	cut          atomic.Bool
	statusWrites atomic.Int32
}

func newCluster(t *testing.T, plane *controlplane.ControlPlane) *cluster {
	c := &cluster{ControlPlane: plane, t: t, admin: must(rest.HTTPClientFor(plane.Config))}
	limited := rest.CopyConfig(plane.Config)
	limited.BearerToken = plane.Token(t, "xdspilot", "xdspilot")
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(plane.Config.Host)))
	proxy.Transport = must(rest.TransportFor(limited))
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	c.front = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/status") {
			c.statusWrites.Add(1)
		}
		if c.cut.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(c.front.Close)
	for _, namespace := range []string{"infra", "a", "b"} {
		c.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}")
	}
	return c
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// serve starts a server that is stopped gently, so that the next need not wait for its Lease.
func (c *cluster) serve(flags ...string) *harness.Pilot {
	kubeconfig := filepath.Join(c.t.TempDir(), "kubeconfig")
	harness.WriteFile(c.t, kubeconfig, fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c,
		clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}]}`, c.front.URL))
	p := harness.StartPilot(c.t, append(flags, "--gateway", "--kubeconfig", kubeconfig, "--namespace", "xdspilot", "--drain-time", "0", "--store", "none")...)
	c.t.Cleanup(func() { p.Stop() })
	return p
}

func (c *cluster) installCRDs(resources ...string) {
	module := strings.TrimSpace(string(must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output())))
	arguments := []string{"apply", "--server-side", "--force-conflicts", "--validate=false"}
	for _, resource := range resources {
		arguments = append(arguments, "-f", filepath.Join(module, "config", "crd", "standard", gatewayv1.GroupName+"_"+resource+".yaml"))
	}
	c.Kubectl(c.t, arguments...)
	for _, resource := range resources {
		harness.Eventually(c.t, resource, func() error {
			_, err := c.request(http.MethodGet, "/apis/"+gatewayv1.GroupVersion.String()+"/"+resource, "")
			return err
		})
	}
}

var apiVersions = map[string]string{
	"Service": "v1", "Secret": "v1", "ConfigMap": "v1", "ServiceAccount": "v1", "Deployment": "apps/v1", "EndpointSlice": "discovery.k8s.io/v1",
}

// locate takes a name such as "HTTPRoute a/web".
func locate(name string) (id translate.ID, apiVersion, apiPath string) {
	id = translate.ParseID(name)
	apiVersion = cmp.Or(apiVersions[id.Kind], gatewayv1.GroupVersion.String())
	if apiPath = "/apis/" + apiVersion; apiVersion == "v1" {
		apiPath = "/api/v1"
	}
	if id.Namespace != "" {
		apiPath += "/namespaces/" + id.Namespace
	}
	return id, apiVersion, path.Join(apiPath, strings.NewReplacer("sss", "sses", "cys", "cies").Replace(strings.ToLower(id.Kind)+"s"), id.Name)
}

func (c *cluster) request(method, apiPath, body string) (string, error) {
	request := must(http.NewRequest(method, c.Config.Host+apiPath, strings.NewReader(body)))
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/apply-patch+yaml")
		request.URL.RawQuery = "fieldManager=test&force=true"
	}
	text, err := harness.Do(c.admin.Transport, request)
	if err != nil && strings.HasPrefix(err.Error(), "201 ") {
		err = nil
	}
	return text, err
}

// put applies an object, or its status, from fields in YAML's flow style.
func (c *cluster) put(name, fields string) {
	c.t.Helper()
	id, apiVersion, apiPath := locate(name)
	object := map[string]any{"metadata": map[string]any{}}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), &object); err != nil {
		c.t.Fatal(err)
	}
	object["apiVersion"], object["kind"], object["metadata"].(map[string]any)["name"] = apiVersion, id.Kind, id.Name
	c.t.Cleanup(func() { c.delete(name) })
	if object["status"] != nil {
		apiPath += "/status"
	}
	if _, err := c.request(http.MethodPatch, apiPath, string(must(json.Marshal(object)))); err != nil {
		c.t.Fatalf("%s: %v", name, err)
	}
}

func (c *cluster) delete(name string) {
	_, _, apiPath := locate(name)
	_, _ = c.request(http.MethodDelete, apiPath, "") // it may be gone already
}

// await waits until an object is as wanted. One that does not exist has the zero value.
func await[T any](c *cluster, name, what string, done func(*T) bool) (object *T) {
	c.t.Helper()
	_, _, apiPath := locate(name)
	harness.Eventually(c.t, name+" to "+what, func() error {
		text, err := c.request(http.MethodGet, apiPath, "")
		if object = new(T); err == nil {
			err = json.Unmarshal([]byte(text), object)
		} else if strings.HasPrefix(err.Error(), "404 ") {
			err = nil
		}
		if err == nil && !done(object) {
			err = fmt.Errorf("it is %s", text[max(strings.LastIndex(text, `"spec":`), 0):])
		}
		return err
	})
	return object
}

// anyObject is an object of any kind that has conditions.
type anyObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Conditions []metav1.Condition
		Parents    []gatewayv1.RouteParentStatus
	}
}

// awaitReason waits for a condition on the current spec, and returns its message.
func (c *cluster) awaitReason(name, condition, reason string) (message string) {
	c.t.Helper()
	await(c, name, "have "+condition+": "+reason, func(o *anyObject) bool {
		conditions := o.Status.Conditions
		if i := slices.IndexFunc(o.Status.Parents, func(p gatewayv1.RouteParentStatus) bool { return p.ControllerName == translate.ControllerName }); i >= 0 {
			conditions = o.Status.Parents[i].Conditions
		}
		found := cmp.Or(meta.FindStatusCondition(conditions, condition), &metav1.Condition{})
		message = found.Message
		return found.Reason == reason && found.ObservedGeneration == o.Generation
	})
	return message
}

func (c *cluster) awaitGone(name string) {
	c.t.Helper()
	await(c, name, "be deleted", func(o *anyObject) bool { return o.Name == "" })
}

const (
	edge         = "Gateway infra/edge"
	anyNamespace = "allowedRoutes: {namespaces: {from: All}}"
	plain        = "{name: http, port: 80, protocol: HTTP, " + anyNamespace + "}"
)

func (c *cluster) gateway(fields string, listeners ...string) {
	c.t.Helper()
	c.put(edge, "spec: {gatewayClassName: xdspilot, listeners: ["+strings.Join(listeners, ",")+"], "+fields+"}")
}

// route applies an HTTPRoute for the host that has its name.
func (c *cluster) route(key, backend string) {
	c.t.Helper()
	c.put("HTTPRoute "+key, fmt.Sprintf(
		"spec: {parentRefs: [{namespace: infra, name: edge}], hostnames: [%s], rules: [{backendRefs: [{port: 80, %s}]}]}", path.Base(key), backend))
}

var backends atomic.Int32

// backend starts one that answers with its key, behind a Service.
func (c *cluster) backend(key string) {
	c.t.Helper()
	ip := fmt.Sprint("10.244.1.", backends.Add(1))
	harness.StartBackendAt(c.t, key, ip+":9090")
	c.put("Service "+key, "spec: {ports: [{port: 80}]}")
	c.put("EndpointSlice "+key, fmt.Sprintf(
		"metadata: {labels: {kubernetes.io/service-name: %s}}, addressType: IPv4, ports: [{port: 9090}], endpoints: [{addresses: [%s]}]", path.Base(key), ip))
}

func (c *cluster) secret(key string, cert harness.Cert) {
	c.t.Helper()
	c.put("Secret "+key, fmt.Sprintf("type: kubernetes.io/tls, data: %s",
		must(json.Marshal(map[string][]byte{"tls.crt": []byte(cert.CertPEM), "tls.key": []byte(cert.KeyPEM)}))))
}

// envoy runs one for the Gateway, as a user would.
func (c *cluster) envoy(p *harness.Pilot) {
	harness.StartEnvoy(c.t, harness.Bootstrap{Server: p.XDSAddr, Cluster: "infra/edge", Delta: true}.YAML())
}

// answer returns what the Envoy answers for a host: the key of a backend, or an error.
func answer(host string) string {
	request := must(http.NewRequest(http.MethodGet, "http://127.0.0.1/", nil))
	request.Host = host
	body, err := harness.Do(&http.Transport{DisableKeepAlives: true}, request)
	if err != nil {
		return err.Error()
	}
	return body
}

func (c *cluster) awaitAnswer(host, prefix string) {
	c.t.Helper()
	harness.Eventually(c.t, host+" to answer "+prefix, func() error {
		if got := answer(host); !strings.HasPrefix(got, prefix) {
			return fmt.Errorf("it answers %s", got)
		}
		return nil
	})
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}
