package deploy

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// The kinds of object that a Gateway owns, in the order in which they are applied.
const (
	serviceAccounts = iota
	services
	deployments
	kindCount
)

var kindNames = [kindCount]string{"ServiceAccount", "Service", "Deployment"}

func newKinds() [kindCount]*client.Kind {
	return [kindCount]*client.Kind{
		client.NewKind(corev1.SchemeGroupVersion, "serviceaccounts", &corev1.ServiceAccount{}, &corev1.ServiceAccountList{}),
		client.NewKind(corev1.SchemeGroupVersion, "services", &corev1.Service{}, &corev1.ServiceList{}),
		client.NewKind(appsv1.SchemeGroupVersion, "deployments", &appsv1.Deployment{}, &appsv1.DeploymentList{}),
	}
}

// owned is an object that a Gateway owns, stripped.
type owned struct {
	name    types.NamespacedName
	uid     types.UID
	gateway translate.ID
	// content changes when anyone edits the object, but not with its status.
	content [sha256.Size]byte

	addresses []string // of a Service
	available bool     // of a Deployment
	failure   string   // why a Deployment gets no Pods, if it says so
}

func gatewayOf(o metav1.Object) (translate.ID, bool) {
	owner := metav1.GetControllerOf(o)
	if owner == nil || owner.Kind != translate.KindGateway || owner.APIVersion != gatewayv1.GroupVersion.String() {
		return translate.ID{}, false
	}
	return translate.ID{Kind: translate.KindGateway, Namespace: o.GetNamespace(), Name: owner.Name}, true
}

func strip(from metav1.Object) *owned {
	gateway, ok := gatewayOf(from)
	if !ok {
		return nil
	}
	o := &owned{name: types.NamespacedName{Namespace: from.GetNamespace(), Name: from.GetName()}, uid: from.GetUID(), gateway: gateway}
	content := []any{o.uid, from.GetLabels(), from.GetAnnotations(), from.GetGeneration()}
	switch from := from.(type) {
	case *corev1.Service:
		content = append(content, from.Spec) // a Service has no generation
		for _, ingress := range from.Status.LoadBalancer.Ingress {
			if address := cmp.Or(ingress.IP, ingress.Hostname); address != "" {
				o.addresses = append(o.addresses, address)
			}
		}
		if from.Spec.Type != corev1.ServiceTypeLoadBalancer && from.Spec.ClusterIP != corev1.ClusterIPNone {
			o.addresses = from.Spec.ClusterIPs
		}
	case *appsv1.Deployment:
		o.available = from.Status.AvailableReplicas > 0
		for _, c := range from.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
				o.failure = ": " + c.Message
			}
		}
	}
	text, _ := json.Marshal(content) // it was decoded from the like
	o.content = sha256.Sum256(text)
	return o
}
