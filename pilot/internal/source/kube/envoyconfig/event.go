package envoyconfig

import (
	"context"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// recordEvent shows in kubectl describe and kubectl events that an object's Synced condition has
// turned to a reason that needs a person.
func recordEvent(ctx context.Context, c *client.Client, object types.NamespacedName, uid types.UID, condition *metav1.Condition) error {
	// A write that is repeated, or made by two leaders, gives the same name and so only one Event.
	id := source.Digest(fmt.Append(nil, uid, condition.ObservedGeneration, condition.Reason, condition.Message))
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "envoyconfig." + id[:20]},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: apiVersion.String(), Kind: "EnvoyConfig", Namespace: object.Namespace, Name: object.Name, UID: uid,
		},
		Type: corev1.EventTypeWarning, Reason: condition.Reason, Message: condition.Message,
		Source: corev1.EventSource{Component: client.Manager}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	events := client.NewKind(corev1.SchemeGroupVersion, "events", &corev1.Event{}, &corev1.EventList{})
	err := c.Request(http.MethodPost, events, object.Namespace).Timeout(client.RequestTimeout).Body(event).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
