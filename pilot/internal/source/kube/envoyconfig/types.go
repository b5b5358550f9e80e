package envoyconfig

import (
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// client-go takes the kinds "EnvoyConfig" and "EnvoyConfigList" from the names of these types.

// EnvoyConfig is the custom resource. The config reader makes sense of its spec.
type EnvoyConfig struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   json.RawMessage `json:"spec"`
	Status Status          `json:"status"`
}

// EnvoyConfigList is a page of EnvoyConfigs.
type EnvoyConfigList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []EnvoyConfig `json:"items"`
}

// Status is what the replicas report on an EnvoyConfig. Each writes its own
// entry in Replicas, and the leader writes the rest.
type Status struct {
	Conditions   []metav1.Condition `json:"conditions,omitempty"`
	Proxies      *Counts            `json:"proxies,omitempty"`
	Replicas     map[string]Report  `json:"replicas,omitempty"`
	LastAccepted *Accepted          `json:"lastAccepted,omitempty"`
}

// Counts divides the proxies that an EnvoyConfig is for into those that have applied its
// resources, await them, or have NACKed them.
type Counts struct {
	Holding  int `json:"holding"`
	Pending  int `json:"pending"`
	Refusing int `json:"refusing"`
}

// Report is what one replica says of an EnvoyConfig.
type Report struct {
	Counts `json:",inline"`

	// Generation is that of the spec which the replica serves, or zero for none.
	Generation int64 `json:"generation"`
	// Refusal is the error in one of the NACKs.
	Refusal string `json:"refusal"`
	// Reason and Message are those of the Synced condition, if something other than the counts
	// keeps it from being true.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Accepted is a spec that was put in service.
type Accepted struct {
	Generation int64 `json:"generation"`
	// Spec is JSON in a string, which the API server stores as it is.
	Spec string `json:"spec"`
}

func (a *Accepted) generation() int64 {
	if a == nil {
		return -1
	}
	return a.Generation
}

var apiVersion = schema.GroupVersion{Group: "xdspilot.dev", Version: "v1"}

func kind() *client.Kind {
	return client.NewKind(apiVersion, "envoyconfigs", &EnvoyConfig{}, &EnvoyConfigList{})
}

// DeepCopyObject shares the counts and the accepted spec, which are never modified.
func (e *EnvoyConfig) DeepCopyObject() runtime.Object {
	c := *e
	c.ObjectMeta, c.Spec = *e.DeepCopy(), slices.Clone(e.Spec)
	c.Status.Conditions, c.Status.Replicas = slices.Clone(e.Status.Conditions), maps.Clone(e.Status.Replicas)
	return &c
}

func (l *EnvoyConfigList) DeepCopyObject() runtime.Object {
	c := &EnvoyConfigList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		c.Items = append(c.Items, *item.DeepCopyObject().(*EnvoyConfig))
	}
	return c
}
