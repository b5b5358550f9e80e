package registry

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
)

// aliasAnnotation lists further names of a Service.
const aliasAnnotation = "xdspilot.dev/aliases"

// The types below are Kubernetes objects stripped to the fields that are used.
// They are saved as JSON for outages, so their field names and the values of
// Health are part of the state directory's format.

// Service is a stripped Service.
type Service struct {
	Namespace, Name string
	Created         int64 // in Unix seconds
	Ports           []ServicePort
	ExternalName    string
	Aliases         string
	// SecondFamily is empty unless the Service is dual stack.
	SecondFamily    discoveryv1.AddressType
	PublishNotReady bool
	PreferClose     bool
	PreferSameNode  bool   `json:",omitempty"`
	NodeLocal       bool   `json:",omitempty"` // internalTrafficPolicy is Local
	MTLS            string `json:",omitempty"` // the annotation
	// Security is not of the object. The registry works it out from the changes that it has seen.
	Security Security `json:",omitzero"`
}

// ServicePort is a port that clients dial.
type ServicePort struct {
	Name   string
	Number int32
	HTTP2  bool
}

// Slice is a stripped EndpointSlice.
type Slice struct {
	Service   string // "namespace/name"
	Family    discoveryv1.AddressType
	Ports     []SlicePort
	Endpoints []Endpoint
}

// SlicePort is where the endpoints of a slice serve the Service port of that
// name. Zero stands for the Service port's own number.
type SlicePort struct {
	Name   string
	Number int32
}

// Endpoint is one address in a slice.
type Endpoint struct {
	Address netip.Addr
	Pod     string // "namespace/name", if it is one
	PodUID  types.UID
	Node    string
	Zone    string
	Health  Health
}

// Health says whether an endpoint should get requests. Lower is better.
type Health uint8

const (
	ready Health = iota
	draining
	notReady
)

// Pod is a stripped Pod.
type Pod struct {
	UID  types.UID
	Node string
	IPs  [2]netip.Addr // one of each family at most
	// Labels is "key=value," for each label, in order. Pods of one workload
	// share the string.
	Labels string
}

// Node is a stripped Node.
type Node struct {
	Region, Zone string
}

func stripService(service *corev1.Service) *Service {
	spec := &service.Spec
	s := &Service{
		Namespace:       share(service.Namespace),
		Name:            share(service.Name),
		Created:         service.CreationTimestamp.Unix(),
		Aliases:         service.Annotations[aliasAnnotation],
		MTLS:            service.Annotations[mtlsAnnotation],
		PublishNotReady: spec.PublishNotReadyAddresses,
		NodeLocal:       valueOr(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal,
	}
	if spec.Type == corev1.ServiceTypeExternalName {
		s.ExternalName = share(spec.ExternalName)
	}
	if len(spec.IPFamilies) > 1 {
		s.SecondFamily = discoveryv1.AddressType(spec.IPFamilies[1])
	}
	if d := spec.TrafficDistribution; d != nil {
		s.PreferSameNode = *d == corev1.ServiceTrafficDistributionPreferSameNode
		s.PreferClose = *d == "PreferClose" || *d == corev1.ServiceTrafficDistributionPreferSameZone || s.PreferSameNode
	}
	// Names have no room for a protocol, so where two share a number, TCP wins.
	for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
		for _, p := range spec.Ports {
			taken := slices.ContainsFunc(s.Ports, func(other ServicePort) bool { return other.Number == p.Port })
			if cmp.Or(p.Protocol, corev1.ProtocolTCP) == protocol && !taken {
				s.Ports = append(s.Ports, ServicePort{Name: p.Name, Number: p.Port, HTTP2: speaksHTTP2(p)})
			}
		}
	}
	return s
}

// speaksHTTP2 goes by appProtocol or, as Istio does, by the port's name.
func speaksHTTP2(port corev1.ServicePort) bool {
	protocol := valueOr(port.AppProtocol, "")
	if protocol == "" && !strings.HasPrefix(port.Name, "grpc-web") {
		protocol, _, _ = strings.Cut(port.Name, "-")
	}
	return slices.Contains([]string{"kubernetes.io/h2c", "h2c", "http2", "grpc"}, strings.ToLower(protocol))
}

func stripSlice(slice *discoveryv1.EndpointSlice) *Slice {
	s := &Slice{
		Service:   slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName],
		Family:    slice.AddressType,
		Endpoints: make([]Endpoint, 0, len(slice.Endpoints)),
	}
	for _, p := range slice.Ports {
		s.Ports = append(s.Ports, SlicePort{Name: valueOr(p.Name, ""), Number: valueOr(p.Port, 0)})
	}
	for _, e := range slice.Endpoints {
		// Kubernetes gives no meaning to a host name. It also lets "127.0.0.1" pass for one.
		if len(e.Addresses) == 0 || slice.AddressType == discoveryv1.AddressTypeFQDN {
			continue
		}
		address, err := netip.ParseAddr(e.Addresses[0]) // only the first one counts
		if err != nil {
			continue
		}
		endpoint := Endpoint{
			Address: address,
			Node:    share(valueOr(e.NodeName, "")),
			Zone:    share(valueOr(e.Zone, "")),
			Health:  healthOf(e.Conditions),
		}
		if target := e.TargetRef; target != nil && target.Kind == "Pod" {
			endpoint.Pod, endpoint.PodUID = cmp.Or(target.Namespace, slice.Namespace)+"/"+target.Name, target.UID
		}
		s.Endpoints = append(s.Endpoints, endpoint)
	}
	return s
}

func healthOf(conditions discoveryv1.EndpointConditions) Health {
	terminating := valueOr(conditions.Terminating, false)
	switch {
	case valueOr(conditions.Ready, !terminating):
		return ready
	case terminating && valueOr(conditions.Serving, true):
		return draining
	default:
		return notReady
	}
}

func stripPod(pod *corev1.Pod) *Pod {
	var labels strings.Builder
	for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
		labels.WriteString(key + "=" + pod.Labels[key] + ",")
	}
	p := &Pod{UID: pod.UID, Node: share(pod.Spec.NodeName), Labels: share(labels.String())}
	for i, ip := range pod.Status.PodIPs[:min(len(pod.Status.PodIPs), len(p.IPs))] {
		p.IPs[i], _ = netip.ParseAddr(ip.IP) // the zero address equals no endpoint's
	}
	return p
}

func (p *Pod) label(key string) (string, bool) {
	for pair := range strings.SplitSeq(p.Labels, ",") {
		if k, value, ok := strings.Cut(pair, "="); ok && k == key {
			return value, true
		}
	}
	return "", false
}

func stripNode(node *corev1.Node) *Node {
	return &Node{Region: share(node.Labels[corev1.LabelTopologyRegion]), Zone: share(node.Labels[corev1.LabelTopologyZone])}
}

// share lets equal strings that arrive close together use the same memory. It
// also makes them valid UTF-8, which xDS demands and the API server does not.
func share(s string) string { return unique.Make(strings.ToValidUTF8(s, "?")).Value() }

func valueOr[T any](p *T, otherwise T) T {
	if p == nil {
		return otherwise
	}
	return *p
}
