package gateway

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/status"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// apiRelease is the release of the Gateway API that is implemented.
const apiRelease = "v1.6"

// A kind is one of the kinds of object that are read.
type kind struct {
	name, resource string
	object, list   runtime.Object // empty ones
	core           bool           // it is not of the Gateway API
}

var kinds = []kind{
	{translate.KindGatewayClass, "gatewayclasses", &gatewayv1.GatewayClass{}, &gatewayv1.GatewayClassList{}, false},
	{translate.KindGateway, "gateways", &gatewayv1.Gateway{}, &gatewayv1.GatewayList{}, false},
	{translate.KindListenerSet, "listenersets", &gatewayv1.ListenerSet{}, &gatewayv1.ListenerSetList{}, false},
	{translate.KindHTTPRoute, "httproutes", &gatewayv1.HTTPRoute{}, &gatewayv1.HTTPRouteList{}, false},
	{translate.KindGRPCRoute, "grpcroutes", &gatewayv1.GRPCRoute{}, &gatewayv1.GRPCRouteList{}, false},
	{translate.KindTLSRoute, "tlsroutes", &gatewayv1.TLSRoute{}, &gatewayv1.TLSRouteList{}, false},
	{translate.KindTCPRoute, "tcproutes", &gatewayv1.TCPRoute{}, &gatewayv1.TCPRouteList{}, false},
	{translate.KindUDPRoute, "udproutes", &gatewayv1.UDPRoute{}, &gatewayv1.UDPRouteList{}, false},
	{translate.KindReferenceGrant, "referencegrants", &gatewayv1.ReferenceGrant{}, &gatewayv1.ReferenceGrantList{}, false},
	{translate.KindBackendTLSPolicy, "backendtlspolicies", &gatewayv1.BackendTLSPolicy{}, &gatewayv1.BackendTLSPolicyList{}, false},
	{translate.KindService, "services", &corev1.Service{}, &corev1.ServiceList{}, true},
	{translate.KindSecret, "secrets", &corev1.Secret{}, &corev1.SecretList{}, true},
	{translate.KindConfigMap, "configmaps", &corev1.ConfigMap{}, &corev1.ConfigMapList{}, true},
	{translate.KindNamespace, "namespaces", &corev1.Namespace{}, &corev1.NamespaceList{}, true},
}

func (k kind) query() client.Query {
	version := schema.GroupVersion(gatewayv1.GroupVersion)
	if k.core {
		version = corev1.SchemeGroupVersion
	}
	query := client.Query{Kind: client.NewKind(version, k.resource, k.object, k.list)}
	if k.name == translate.KindSecret {
		query.Fields = "type=" + string(corev1.SecretTypeTLS) // no other Secret ever reaches the server
	}
	return query
}

// id returns the object that has a key of [client.Changes].
func (k kind) id(key string) translate.ID {
	slash := strings.IndexByte(key, '/')
	return translate.ID{Kind: k.name, Namespace: key[:max(slash, 0)], Name: key[slash+1:]}
}

// watched is an object as it was last seen.
type watched struct {
	*translate.Object
	status.Observed
}

func strip(o metav1.Object) *watched {
	return &watched{translate.Strip(o), status.Observed{ResourceVersion: o.GetResourceVersion(), Status: status.Of(o)}}
}
