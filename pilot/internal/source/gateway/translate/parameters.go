package translate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/xdspilot/xdspilot/krt"
)

// Parameters adjust the Envoys of a Gateway. They come from the ConfigMap of its class, and then
// from its own.
type Parameters struct {
	Replicas    *int32
	Concurrency uint16
	Resources   *corev1.ResourceRequirements
	ServiceType corev1.ServiceType
	// Address is what listeners bind.
	Address netip.Addr
	// Identities, if set, are those of Envoys that the user runs. Nothing is deployed then.
	Identities []string

	Image   string
	Pod     *corev1.PodSpec
	Service *corev1.ServiceSpec
}

// classOnly lists the keys that would let the author of a Gateway run any Pod, or claim any address.
var classOnly = []string{"image", "pod", "service"}

// fields returns where the value of each key goes.
func (p *Parameters) fields() map[string]any {
	return map[string]any{
		"replicas": &p.Replicas, "concurrency": &p.Concurrency, "resources": &p.Resources, "serviceType": &p.ServiceType,
		"address": &p.Address, "identities": &p.Identities, "image": &p.Image, "pod": &p.Pod, "service": &p.Service,
	}
}

// read takes in the keys that are sound, and returns an error for the first that is not.
func (p *Parameters) read(data ConfigMap, ofClass bool) (first error) {
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if err := p.set(key, strings.TrimSpace(data[key]), ofClass); err != nil && first == nil {
			first = fmt.Errorf("%s: %w", key, err)
		}
	}
	return first
}

func (p *Parameters) set(key, value string, ofClass bool) error {
	field, known := p.fields()[key]
	switch {
	case key == caKey: // one ConfigMap may serve both ends
		return nil
	case !known:
		return fmt.Errorf("unknown key; the keys are %s", strings.Join(slices.Sorted(maps.Keys(p.fields())), ", "))
	case !ofClass && slices.Contains(classOnly, key):
		return errors.New("only the parameters of a GatewayClass may set this")
	case value == "":
		return errors.New("it is empty")
	case key == "identities":
		p.Identities = strings.Fields(strings.ReplaceAll(value, ",", " "))
		return nil
	case key == "address":
		address, err := netip.ParseAddr(value)
		if err != nil || address.Zone() != "" {
			return fmt.Errorf("%q is not an IP address", value)
		}
		p.Address = address
		return nil
	case key == "serviceType" && !slices.Contains([]string{"LoadBalancer", "NodePort", "ClusterIP"}, value):
		return fmt.Errorf("%q is none of LoadBalancer, NodePort and ClusterIP", value)
	}
	return yaml.UnmarshalStrict([]byte(value), field)
}

func (t *Translator) readParameters(ctx *krt.Context, into *Parameters, group gatewayv1.Group, from ID, ofClass bool) *Fault {
	const reason = gatewayv1.GatewayReasonInvalidParameters
	if group != "" || from.Kind != KindConfigMap {
		return Faultf(reason, "parametersRef must name a ConfigMap, not a %s", qualified(string(group), from.Kind))
	}
	if from.Namespace == "" {
		return Faultf(reason, "parametersRef needs the namespace of the ConfigMap")
	}
	data := find[ConfigMap](ctx, t, from)
	if data == nil {
		return Faultf(reason, "%s does not exist", from)
	}
	if err := into.read(*data, ofClass); err != nil {
		return Faultf(reason, "%s: %v", from, err)
	}
	return nil
}

func qualified(group, kind string) string { return strings.TrimSuffix(kind+"."+group, ".") }

// Class is the outcome of a GatewayClass.
type Class struct {
	*Object
	Conditions Conditions
}

func (t *Translator) classOf(ctx *krt.Context, o *Object) (*Class, bool) {
	class, spec := &Class{Object: o}, o.Spec.(*gatewayv1.GatewayClassSpec)
	if spec.ControllerName != ControllerName {
		return nil, false
	}
	class.Conditions.Judge(Accepted, t.readClassParameters(ctx, new(Parameters), spec))
	return class, true
}

func (t *Translator) readClassParameters(ctx *krt.Context, into *Parameters, class *gatewayv1.GatewayClassSpec) *Fault {
	ref := class.ParametersRef
	if ref == nil {
		return nil
	}
	return t.readParameters(ctx, into, ref.Group, ID{string(ref.Kind), or(ref.Namespace, ""), ref.Name}, true)
}

func (t *Translator) parametersOf(ctx *krt.Context, g *Gateway, class *gatewayv1.GatewayClassSpec) (Parameters, *Fault) {
	p := Parameters{Address: netip.IPv4Unspecified()}
	fault := t.readClassParameters(ctx, &p, class)
	if infrastructure := g.Spec.Infrastructure; infrastructure != nil && infrastructure.ParametersRef != nil {
		ref := infrastructure.ParametersRef
		fault = cmp.Or(fault, t.readParameters(ctx, &p, ref.Group, ID{string(ref.Kind), g.Namespace, ref.Name}, false))
	}
	return p, fault
}
