package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

const (
	defaultImage       = "envoyproxy/envoy:v1.40.0"
	defaultConcurrency = 2 // Envoy's own default is a worker for each core of the Node
	nonRoot            = 65532

	managedByLabel = "app.kubernetes.io/managed-by"
	instanceLabel  = "app.kubernetes.io/instance"
	tokenFile      = "/var/run/secrets/xdspilot/token"
)

// drain runs before Envoy is ended. Envoy asks each client to close its connection, and still takes
// new ones while load balancers find out that the Pod is going. The image has bash, but no curl.
var drain = fmt.Sprintf(`admin() {
  exec 3<>/dev/tcp/127.0.0.1/%d &&
    printf '%%s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n' "$1" >&3 && cat <&3
}
admin 'POST /drain_listeners?graceful&skip_exit'
sleep 5
while admin 'GET /stats?filter=downstream_cx_active' | grep -v 'admin\|probes' | grep -q '^listener.*: [1-9]'; do sleep 1; done
`, translate.AdminPort)

// selector picks the Pods of a Gateway.
func selector(g *translate.Gateway) map[string]string {
	return map[string]string{managedByLabel: client.Manager, instanceLabel: g.WorkloadName()}
}

// metadata returns what all objects of a Gateway have, its Pods too.
func metadata(g *translate.Gateway) metav1.ObjectMeta {
	m := metav1.ObjectMeta{Labels: map[string]string{}, Annotations: map[string]string{}}
	infrastructure := ptr.Deref(g.Spec.Infrastructure, gatewayv1.GatewayInfrastructure{})
	for key, value := range infrastructure.Labels {
		m.Labels[string(key)] = string(value)
	}
	for key, value := range infrastructure.Annotations {
		m.Annotations[string(key)] = string(value)
	}
	maps.Copy(m.Labels, selector(g))
	for key, name := range map[string]string{gatewayv1.GatewayNameLabelKey: g.Name, gatewayv1.GatewayClassNameLabelKey: string(g.Spec.GatewayClassName)} {
		if validation.IsValidLabelValue(name) == nil { // a name may be longer than a label
			m.Labels[key] = name
		}
	}
	return m
}

func ownedMetadata(g *translate.Gateway) metav1.ObjectMeta {
	m := metadata(g)
	m.Namespace, m.Name = g.Namespace, g.WorkloadName()
	m.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: gatewayv1.GroupVersion.String(), Kind: translate.KindGateway, Name: g.Name, UID: g.UID, Controller: new(true),
	}}
	return m
}

func serviceAccount(g *translate.Gateway) *corev1.ServiceAccount {
	return &corev1.ServiceAccount{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: ownedMetadata(g),
		AutomountServiceAccountToken: new(false),
	}
}

// requestedAddresses leaves out those without a value, which ask for any address.
func requestedAddresses(g *translate.Gateway) (addresses []string) {
	for _, a := range g.Spec.Addresses {
		if a.Value != "" {
			addresses = append(addresses, a.Value)
		}
	}
	return addresses
}

func service(g *translate.Gateway) *corev1.Service {
	spec := ptr.Deref(g.Parameters.Service, corev1.ServiceSpec{})
	spec.Type, spec.Selector, spec.Ports = cmp.Or(g.Parameters.ServiceType, spec.Type, corev1.ServiceTypeLoadBalancer), selector(g), nil
	// The load balancer decides whether to grant it. In externalIPs, it would take over any address.
	if requested := requestedAddresses(g); requested != nil && spec.Type == corev1.ServiceTypeLoadBalancer {
		spec.LoadBalancerIP = requested[0]
	}
	for _, l := range g.AllListeners() {
		port := corev1.ServicePort{Name: l.PortName(), Protocol: corev1.ProtocolTCP, Port: l.Port, TargetPort: intstr.FromInt32(l.Port)}
		if l.UDP() {
			port.Protocol = corev1.ProtocolUDP
		}
		if l.HasPort && !slices.Contains(spec.Ports, port) {
			spec.Ports = append(spec.Ports, port)
		}
	}
	return &corev1.Service{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}, ObjectMeta: ownedMetadata(g), Spec: spec}
}

// deployment names no listener's port, so that an edit of the listeners restarts no Pod.
func deployment(g *translate.Gateway, bootstrap, audience string) *appsv1.Deployment {
	pod := ptr.Deref(g.Parameters.Pod.DeepCopy(), corev1.PodSpec{})
	pod.ServiceAccountName, pod.EnableServiceLinks = g.WorkloadName(), new(false)
	pod.Containers = slices.Insert(pod.Containers, 0, container(g.Parameters, bootstrap))
	token := &corev1.ServiceAccountTokenProjection{Audience: audience, Path: path.Base(tokenFile), ExpirationSeconds: new(int64(3600))}
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "token", VolumeSource: corev1.VolumeSource{
		Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{{ServiceAccountToken: token}}},
	}})
	pod.SecurityContext = cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(int64(nonRoot)), RunAsGroup: new(int64(nonRoot)),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		Sysctls:        []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}}, // to bind 80 and 443
	})
	return &appsv1.Deployment{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: ownedMetadata(g),
		Spec: appsv1.DeploymentSpec{
			Replicas: g.Parameters.Replicas, // if nil, it is left to kubectl scale or to an autoscaler
			Selector: &metav1.LabelSelector{MatchLabels: selector(g)},
			Template: corev1.PodTemplateSpec{ObjectMeta: metadata(g), Spec: pod},
		},
	}
}

func container(p translate.Parameters, bootstrap string) corev1.Container {
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
	return corev1.Container{
		Name: "envoy", Image: cmp.Or(p.Image, defaultImage), Command: []string{"envoy"},
		Args: []string{
			"--config-yaml", bootstrap,
			"--service-node", "$(POD_NAME)",
			"--concurrency", strconv.Itoa(int(cmp.Or(p.Concurrency, defaultConcurrency))),
			"--drain-strategy", "immediate",
			"--disable-hot-restart",
			"--reject-unknown-dynamic-fields",
		},
		Env:       []corev1.EnvVar{{Name: "POD_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}}},
		Ports:     []corev1.ContainerPort{{Name: "metrics", ContainerPort: translate.ProbesPort, Protocol: corev1.ProtocolTCP}},
		Resources: ptr.Deref(p.Resources, corev1.ResourceRequirements{Requests: requests}),
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: readyPath, Port: intstr.FromInt32(translate.ProbesPort)}},
			PeriodSeconds: 1, TimeoutSeconds: 5,
		},
		Lifecycle: &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"bash", "-c", drain}}}},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		VolumeMounts: []corev1.VolumeMount{{Name: "token", MountPath: path.Dir(tokenFile), ReadOnly: true}},
	}
}
