package translate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A rig is a translator, and all that has come out of it.
type rig struct {
	*Translator
	t         testing.TB
	clock     int64
	documents map[string]source.Document
	overrides map[string]bool
	outcomes  map[ID]any
}

func newEmptyRig(t testing.TB) *rig {
	return &rig{
		Translator: New(Options{Authenticated: true}), t: t,
		documents: map[string]source.Document{}, overrides: map[string]bool{}, outcomes: map[ID]any{},
	}
}

// newRig has the Gateway infra/edge, with the given listeners, a certificate for it, and the Services
// a/web and b/web.
func newRig(t testing.TB, listeners ...string) *rig {
	r := newEmptyRig(t)
	r.put("GatewayClass /xdspilot", "spec: {controllerName: "+ControllerName+"}")
	r.put("Secret infra/tls", keyPair())
	for _, namespace := range []string{"a", "b"} {
		r.put("Service "+namespace+"/web", "spec: {ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP}]}")
	}
	r.gateway("", listeners...)
	return r
}

func keyPair() string {
	return fmt.Sprintf("stringData: {tls.crt: %q, tls.key: %q}", Throwaway().Certificate, Throwaway().Key)
}

const (
	anyNamespace = "allowedRoutes: {namespaces: {from: All}}"
	plain        = "{name: http, port: 80, protocol: HTTP, " + anyNamespace + "}"
	toWeb        = "backendRefs: [{name: web, port: 80}]"
)

func (r *rig) gateway(fields string, listeners ...string) {
	r.put("Gateway infra/edge", fmt.Sprintf("spec: {gatewayClassName: xdspilot, listeners: [%s], %s}", strings.Join(listeners, ","), fields))
}

func (r *rig) route(name, fields string) Result {
	return r.put(name, "spec: {parentRefs: [{namespace: infra, name: edge}], "+fields+"}")
}

// object takes a name such as "HTTPRoute a/web". Each object is younger than the one before.
func (r *rig) object(name, fields string) *Object {
	id := ParseID(name)
	object := map[string]metav1.Object{
		KindGatewayClass: &gatewayv1.GatewayClass{}, KindGateway: &gatewayv1.Gateway{}, KindListenerSet: &gatewayv1.ListenerSet{},
		KindHTTPRoute: &gatewayv1.HTTPRoute{}, KindGRPCRoute: &gatewayv1.GRPCRoute{}, KindTLSRoute: &gatewayv1.TLSRoute{},
		KindTCPRoute: &gatewayv1.TCPRoute{}, KindUDPRoute: &gatewayv1.UDPRoute{}, KindReferenceGrant: &gatewayv1.ReferenceGrant{},
		KindBackendTLSPolicy: &gatewayv1.BackendTLSPolicy{}, KindService: &corev1.Service{}, KindSecret: &corev1.Secret{},
		KindConfigMap: &corev1.ConfigMap{}, KindNamespace: &corev1.Namespace{},
	}[id.Kind]
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), object); err != nil {
		r.t.Fatalf("%s: %v", name, err)
	}
	o := Strip(object)
	r.clock++
	o.ID, o.Created = id, r.clock
	return o
}

func (r *rig) put(name, fields string) Result {
	return r.apply(map[ID]*Object{ParseID(name): r.object(name, fields)})
}

func (r *rig) delete(name string) { r.apply(map[ID]*Object{ParseID(name): nil}) }

func (r *rig) apply(objects map[ID]*Object) Result {
	result := r.Apply(objects)
	for _, name := range result.Documents.Removed {
		delete(r.documents, name)
	}
	for _, d := range result.Documents.Changed {
		r.documents[d.Name] = d
	}
	for _, live := range result.Revocations.Removed {
		delete(r.overrides, live.Resource.Key().Name)
	}
	for _, live := range result.Revocations.Set {
		r.overrides[live.Resource.Key().Name] = true
	}
	maps.Copy(r.outcomes, result.Outcomes)
	return result
}

// accepted returns the config, and fails unless a config gate accepts every document.
func (r *rig) accepted() *source.Config {
	r.t.Helper()
	result := gate.Check(gate.Options{Reader: &check.Reader{}}, slices.Collect(maps.Values(r.documents)))
	if result.Config == nil {
		r.t.Fatalf("the gate holds a document: %v", result.Problems.Err())
	}
	return result.Config
}

// json returns a document of the Gateway, without spaces.
func (r *rig) json(name string) (text string) {
	for _, m := range r.documents["Gateway infra/edge "+name].Messages {
		text += strings.ReplaceAll(protojson.MarshalOptions{UseProtoNames: true}.Format(m.Resource), " ", "")
	}
	return text
}

func (r *rig) wantIn(document string, parts ...string) {
	r.t.Helper()
	for _, part := range parts {
		if absent, ok := strings.CutPrefix(part, "!"); strings.Contains(r.json(document), absent) == ok {
			r.t.Errorf("want %s in %s: %s", part, document, r.json(document))
		}
	}
}

// wantRoutes compares the routes of a virtual host, each as "NAMESPACE/NAME[RULE]>CLUSTER" or with a status.
func (r *rig) wantRoutes(host string, want ...string) {
	r.t.Helper()
	r.accepted()
	d, ok := r.documents["Gateway infra/edge host "+host]
	if !ok {
		r.t.Fatalf("there is no host %s among %v", host, slices.Sorted(maps.Keys(r.documents)))
	}
	var got []string
	for _, route := range d.Messages[0].Resource.(*routev3.VirtualHost).GetRoutes() {
		_, name, _ := strings.Cut(strings.Replace(route.GetName(), " spec.rules", "", 1), " ")
		to := route.GetRoute().GetCluster()
		if status := route.GetDirectResponse().GetStatus(); status != 0 {
			to = fmt.Sprint(status)
		}
		got = append(got, name+">"+to)
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("host %s has\n%v, want\n%v", host, got, want)
	}
}

// reasons lists the conditions that say more than that all is well.
func reasons(conditions Conditions) string {
	var all []string
	for _, c := range conditions {
		if c.Reason != c.Type {
			all = append(all, fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason))
		}
	}
	return strings.Join(all, " ")
}

// wantReasons takes an object, or "listener NAME".
func (r *rig) wantReasons(name, want string) {
	r.t.Helper()
	var conditions Conditions
	switch outcome := r.outcomes[ParseID(name)].(type) {
	case *Route:
		conditions = outcome.Parents[0].Conditions
	case *Policy:
		conditions = outcome.Ancestors[0].Conditions
	case *Gateway:
		conditions = outcome.Conditions
	default:
		all := r.outcomes[ParseID("Gateway infra/edge")].(*Gateway).AllListeners()
		conditions = all[slices.IndexFunc(all, func(l *Listener) bool { return "listener "+l.Name == name })].Conditions
	}
	if got := reasons(conditions); got != want {
		r.t.Errorf("%s has %q, want %q: %v", name, got, want, conditions)
	}
}
