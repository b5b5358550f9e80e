package gateway_test

import (
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/status"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

func testLateCRDs(c *cluster) {
	manifests := filepath.Join(tools.Root(), "deploy", "kubernetes", "gateway")
	c.Kubectl(c.t, "apply", "-f", filepath.Join(manifests, "rbac.yaml"))
	// As an older release had it.
	c.Apply(c.t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		metadata: {name: tcproutes.gateway.networking.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
		spec: {group: gateway.networking.k8s.io, scope: Namespaced, names: {kind: TCPRoute, plural: tcproutes},
			versions: [{name: v1alpha2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	p := c.serve()
	wantIn(c.t, p.Run("status").Stdout, "CRDs are missing or have no version v1: GatewayClass, Gateway, ")

	c.installCRDs("gatewayclasses", "gateways", "listenersets", "httproutes", "grpcroutes", "tlsroutes", "udproutes", "referencegrants", "backendtlspolicies")
	c.Kubectl(c.t, "apply", "--warnings-as-errors", "-k", manifests)
	const class = "GatewayClass /xdspilot"
	c.awaitReason(class, "Accepted", "Accepted")
	harness.Until(c.t, "only the old CRD to be named", func() bool {
		return strings.Contains(c.awaitReason(class, "SupportedVersion", "UnsupportedVersion"), "v1: TCPRoute;")
	})
	c.installCRDs("tcproutes")
	c.awaitReason(class, "SupportedVersion", "SupportedVersion")
}

func testStatus(c *cluster) {
	const route = "HTTPRoute a/web"
	c.gateway("", plain)
	c.put("Gateway infra/foreign", "spec: {gatewayClassName: other, listeners: ["+plain+"]}")
	c.route("a/web", "name: web")
	c.put(route, `status: {parents: [{parentRef: {name: foreign}, controllerName: example.com/other, conditions: [
		{type: Accepted, status: "True", reason: Accepted, message: "", lastTransitionTime: "2020-01-01T00:00:00Z"}]}]}`)
	p := c.serve()
	wantIn(c.t, c.awaitReason(route, "ResolvedRefs", "BackendNotFound"), "spec.rules[0].backendRefs[0]: Service a/web does not exist")
	c.backend("a/web")
	c.awaitReason(route, "ResolvedRefs", "ResolvedRefs")
	c.awaitReason(route, status.RolledOut, "RolledOut")
	c.awaitReason(edge, status.RolledOut, "RolledOut")
	await(c, edge, "have a route", func(g *gatewayv1.Gateway) bool { return g.Status.Listeners[0].AttachedRoutes == 1 })

	// A new leader looks at every object. Only the edit of the class is then worth a write.
	p.Stop()
	c.statusWrites.Store(0)
	c.put("GatewayClass /probe", "spec: {controllerName: xdspilot.dev/gateway}")
	p = c.serve()
	c.awaitReason("GatewayClass /probe", "Accepted", "Accepted")
	c.route("a/web", "name: web, weight: 2")
	c.awaitReason(route, status.RolledOut, "RolledOut")
	if n := c.statusWrites.Load(); n != 2 {
		c.t.Errorf("%d statuses were written, want those of the new class and of the edited route", n)
	}
	wantIn(c.t, p.Run("get", "virtual-host", "http-80/web").Stdout, "HTTPRoute a/web spec.rules[0]")

	c.put(route, "spec: {parentRefs: [{namespace: infra, name: foreign}]}")
	await(c, route, "have only the other controller's status", func(r *gatewayv1.HTTPRoute) bool {
		return len(r.Status.Parents) == 1 && r.Status.Parents[0].ControllerName == "example.com/other"
	})
	await(c, "Gateway infra/foreign", "be left alone", func(g *gatewayv1.Gateway) bool { return g.Status.Conditions[0].Reason == "Pending" })
}

func testDeployment(c *cluster) {
	const deployment, service, account = "Deployment infra/edge-xdspilot", "Service infra/edge-xdspilot", "ServiceAccount infra/edge-xdspilot"
	const infrastructure = `infrastructure: {labels: {team: web}, parametersRef: {group: "", kind: ConfigMap, name: edge}}`
	cert := harness.NewCA(c.t).Issue("xdspilot.xdspilot.svc")
	both := filepath.Join(c.t.TempDir(), "both.pem")
	harness.WriteFile(c.t, both, cert.CertPEM+cert.KeyPEM)
	c.serve("--tls-cert", both, "--tls-key", both, "--token-audience", "xdspilot")

	c.put(service, "spec: {ports: [{port: 1}]}")
	c.put("ConfigMap infra/edge", `data: {replicas: "3"}`)
	c.gateway(infrastructure, plain)
	wantIn(c.t, c.awaitReason(edge, "Programmed", "NoResources"), "exists already, and Gateway infra/edge does not own it")
	c.delete(service)
	c.awaitReason(edge, "Programmed", "AddressNotAssigned")
	first := await(c, deployment, "exist", func(d *appsv1.Deployment) bool { return d.Name != "" })
	if pod := first.Spec.Template; *first.Spec.Replicas != 3 || pod.Labels["team"] != "web" || first.OwnerReferences[0].Name != "edge" ||
		strings.Contains(pod.Spec.Containers[0].Args[1], "PRIVATE KEY") {
		c.t.Errorf("the Deployment is %v", first)
	}
	c.put(service, "status: {loadBalancer: {ingress: [{hostname: lb.example.com}]}}")
	c.put(deployment, "status: {replicas: 1, readyReplicas: 1, availableReplicas: 1}")
	c.awaitReason(edge, "Programmed", "Programmed")
	await(c, edge, "have the address", func(g *gatewayv1.Gateway) bool { return *g.Status.Addresses[0].Type == gatewayv1.HostnameAddressType })

	c.gateway(infrastructure, plain, "{name: dns, port: 53, protocol: UDP}")
	await(c, service, "have both ports", func(s *corev1.Service) bool {
		return len(s.Spec.Ports) == 2 && slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Protocol == corev1.ProtocolUDP })
	})
	c.delete(account)
	await(c, account, "be made again", func(a *corev1.ServiceAccount) bool { return a.Name != "" })
	c.put("ConfigMap infra/edge", `data: {replicas: three}`)
	c.awaitReason(edge, "Accepted", "InvalidParameters")
	await(c, deployment, "have stayed as it was", func(d *appsv1.Deployment) bool { return d.UID == first.UID && d.Generation == first.Generation })

	c.put("ConfigMap infra/edge", `data: {identities: "system:serviceaccount:infra:own"}`)
	for _, name := range []string{deployment, service, account} {
		c.awaitGone(name)
	}
	c.awaitReason(edge, "Programmed", "Programmed")
}
