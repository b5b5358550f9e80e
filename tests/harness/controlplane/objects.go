package controlplane

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/tests/tools"
)

// Apply creates or updates the objects in a YAML stream by server-side apply,
// and sets the status of those that give one. An object that lives in a
// namespace must name it.
func (c *ControlPlane) Apply(t testing.TB, manifests string) {
	t.Helper()
	for document := range strings.SplitSeq(manifests, "\n---\n") {
		var object struct {
			metav1.PartialObjectMetadata `json:",inline"`

			Status json.RawMessage `json:"status"`
		}
		must(t, yaml.Unmarshal([]byte(document), &object))
		targets := []string{objectPath(&object.PartialObjectMetadata)}
		if object.Status != nil {
			targets = append(targets, targets[0]+"/status")
		}
		for _, target := range targets {
			_, err := c.request(t.Context(), http.MethodPatch, target+"?fieldManager=test&force=true",
				"application/apply-patch+yaml", strings.NewReader(document))
			must(t, err)
		}
	}
}

// Get decodes the object at an API path, such as /api/v1/nodes/a.
func (c *ControlPlane) Get(t testing.TB, apiPath string, into any) {
	t.Helper()
	answer, err := c.request(t.Context(), http.MethodGet, apiPath, "", nil)
	must(t, err)
	must(t, json.Unmarshal(answer, into))
}

// Delete deletes the object at an API path.
func (c *ControlPlane) Delete(t testing.TB, apiPath string) {
	t.Helper()
	_, err := c.request(t.Context(), http.MethodDelete, apiPath, "", nil)
	must(t, err)
}

// Token returns a new token of a service account, which it creates if need be.
// With no audience, the token is for the API server itself.
func (c *ControlPlane) Token(t testing.TB, namespace, serviceAccount string, audiences ...string) string {
	t.Helper()
	c.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: %q, name: %q}}", namespace, serviceAccount))
	request, err := json.Marshal(map[string]any{"spec": map[string]any{"audiences": audiences}})
	must(t, err)
	answer, err := c.request(t.Context(), http.MethodPost,
		path.Join("/api/v1/namespaces", namespace, "serviceaccounts", serviceAccount, "token"),
		"application/json", bytes.NewReader(request))
	must(t, err)
	var issued struct{ Status struct{ Token string } }
	must(t, json.Unmarshal(answer, &issued))
	return issued.Status.Token
}

// Kubectl runs kubectl as the administrator and returns what it prints,
// warnings included.
func (c *ControlPlane) Kubectl(t testing.TB, arguments ...string) string {
	t.Helper()
	arguments = append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", path.Join(c.dir, "kubectl")}, arguments...)
	output, err := exec.CommandContext(t.Context(), tools.Find(t, "kubectl"), arguments...).CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl %s: %v\n%s", strings.Join(arguments, " "), err, output)
	}
	return string(output)
}

func objectPath(object *metav1.PartialObjectMetadata) string {
	resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	prefix := path.Join("/apis", resource.Group, resource.Version)
	if resource.Group == "" {
		prefix = path.Join("/api", resource.Version)
	}
	if object.Namespace != "" {
		prefix = path.Join(prefix, "namespaces", object.Namespace)
	}
	return path.Join(prefix, resource.Resource, object.Name)
}
