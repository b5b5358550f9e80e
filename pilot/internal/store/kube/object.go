package kube

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/store"
)

const (
	// dirLabel marks the store's objects, and has the key's directory as its value.
	dirLabel   = "xdspilot.dev/store"
	secretType = "xdspilot.dev/store"

	keyAnnotation = "xdspilot.dev/key"
	// valueAnnotation holds the value of a Lease, which has no field for data.
	valueAnnotation = "xdspilot.dev/value"
	// writeAnnotation is new in each write, since the API server gives no new
	// version to an update that changes nothing.
	writeAnnotation = "xdspilot.dev/write"
)

// resourceOf returns the kind of object that holds a directory's keys. Renewals
// go to Leases so that they do not wake every program that watches Secrets.
func resourceOf(dir string) schema.GroupVersionResource {
	if dir == store.Leases {
		return schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}
	}
	return schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
}

var plainName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,126}[a-z0-9])?$`)

// objectName shows the key if Kubernetes allows its characters, or else its hash.
func objectName(key string) string {
	dir, name, _ := strings.Cut(key, "/")
	if plainName.MatchString(name) {
		return "xdspilot-store-" + dir + "-" + name
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("xdspilot-store-%s.%x", dir, sum[:16])
}

// versionOf includes the UID. An update that names only a resource version would
// create a Lease that has been deleted, where it should conflict.
func versionOf(o metav1.Object) store.Version {
	return store.Version(string(o.GetUID()) + "/" + o.GetResourceVersion())
}

func splitVersion(v store.Version) (uid types.UID, resourceVersion string) {
	id, resourceVersion, _ := strings.Cut(string(v), "/")
	return types.UID(id), resourceVersion
}

func newObject(key string, value []byte, prev store.Version, ttl time.Duration) *unstructured.Unstructured {
	encoded := base64.StdEncoding.EncodeToString(value)
	annotations := map[string]string{keyAnnotation: key, writeAnnotation: rand.Text()}
	o := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "type": secretType, "data": map[string]any{"value": encoded},
	}}
	if store.Dir(key) == store.Leases {
		annotations[valueAnnotation] = encoded
		o.Object = map[string]any{"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": map[string]any{
			"leaseDurationSeconds": int64(math.Ceil(ttl.Seconds())),
			"renewTime":            time.Now().UTC().Format(metav1.RFC3339Micro),
		}}
	}
	uid, resourceVersion := splitVersion(prev)
	o.SetName(objectName(key))
	o.SetUID(uid)
	o.SetResourceVersion(resourceVersion)
	o.SetLabels(map[string]string{dirLabel: store.Dir(key)})
	o.SetAnnotations(annotations)
	return o
}

// keyOf returns an entry without its value. It is false for an object that is
// not under its key's name, such as a copy that somebody made.
func keyOf(o metav1.Object) (store.Entry, bool) {
	key := o.GetAnnotations()[keyAnnotation]
	return store.Entry{Key: key, Version: versionOf(o)}, objectName(key) == o.GetName()
}

func valueOf(o *unstructured.Unstructured) []byte {
	encoded, isSecret, _ := unstructured.NestedString(o.Object, "data", "value")
	if !isSecret {
		encoded = o.GetAnnotations()[valueAnnotation]
	}
	value, _ := base64.StdEncoding.DecodeString(encoded) // the owner of the key refuses a damaged value
	return value
}

func ttlOf(lease *unstructured.Unstructured) time.Duration {
	seconds, _, _ := unstructured.NestedInt64(lease.Object, "spec", "leaseDurationSeconds")
	return time.Duration(seconds) * time.Second
}
