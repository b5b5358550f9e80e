package kube_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// There is no kubelet, so the test plays one: it fills the volumes of the
// applied Pod templates, and runs the real programs with their arguments.
func (c *cluster) testManifests(t *testing.T) {
	script := exec.Command(manifests("create-certificate"))
	script.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "KUBECACHEDIR="+t.TempDir(),
		"PATH="+filepath.Dir(tools.Find(t, "kubectl"))+string(os.PathListSeparator)+os.Getenv("PATH"))
	harness.Run(t, script).OK(t)
	c.applyKustomization(t, manifests("example"))
	s := &space{cluster: c, t: t, name: "xdspilot"}

	// The fixed ports are free, as the network namespace is the tests' own.
	server, mounted := s.mountPod("statefulsets", "xdspilot")
	container := server.Containers[0]
	command := exec.Command(harness.PilotBinary(t))
	for _, argument := range container.Args {
		command.Args = append(command.Args, mounted.Replace(argument))
	}
	command.Env = append(os.Environ(), "KUBECONFIG="+c.KubeconfigFor(t, c.Token(t, s.name, server.ServiceAccountName)), "PILOT_NAMESPACE="+s.name)
	pilot := harness.Start(t, command)
	ip, _ := newPodIP()
	for _, probe := range []*corev1.Probe{container.LivenessProbe, container.ReadinessProbe} {
		pilot.Await("the probe "+probe.HTTPGet.Path, func() error {
			_, err := harness.Fetch("GET", "http://"+ip+":15014"+probe.HTTPGet.Path)
			return err
		})
	}
	s.apply("discovery.k8s.io/v1", "EndpointSlice", "replica", "labels: {kubernetes.io/service-name: xdspilot}",
		"addressType: IPv4, ports: [{name: http, port: 15014}], endpoints: ["+endpoint(ip)+"]")

	_, mounted = s.mountPod("deployments", "edge")
	bootstrap := harness.ReadFile(t, mounted.Replace("/etc/envoy/bootstrap.yaml"))
	// In place of DNS; the certificate is still checked for the Service's name.
	bootstrap = strings.NewReplacer(
		`target_uri: "xdspilot.xdspilot.svc:15010"`, `target_uri: "`+ip+`:15010"`,
		"          args:\n", "          args:\n            grpc.ssl_target_name_override: {string_value: xdspilot.xdspilot.svc}\n",
	).Replace(mounted.Replace(bootstrap))
	harness.StartEnvoy(t, bootstrap)
	harness.AwaitBody(t, "http://127.0.0.1:8080/", "hello from xdspilot\n")
	harness.AwaitBody(t, "http://127.0.0.1:8080/healthz", harness.Get(t, "http://"+ip+":15014/healthz"))
	s.awaitConfig("edge", "its proxy", func(o configObject) bool { return o.Status.Proxies == counts{Holding: 1} })

	if _, err := harness.Fetch("GET", "http://"+ip+":15014"+statusPath); err == nil {
		t.Error("the status is open to a caller without credentials")
	}
}

// mountPod returns the Pod template of a workload, and what turns the paths of
// its volumes into local ones.
func (s *space) mountPod(resource, name string) (corev1.PodSpec, *strings.Replacer) {
	t := s.t
	t.Helper()
	var workload struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	s.Get(t, "/apis/apps/v1/namespaces/"+s.name+"/"+resource+"/"+name, &workload)
	pod := workload.Spec.Template.Spec
	var paths []string
	dirs := map[string]string{}
	for _, mount := range pod.Containers[0].VolumeMounts {
		dirs[mount.Name] = t.TempDir()
		paths = append(paths, mount.MountPath, dirs[mount.Name])
	}
	for _, volume := range pod.Volumes {
		files := map[string]string{}
		switch {
		case volume.Secret != nil:
			var secret corev1.Secret
			s.Get(t, s.path("secrets", volume.Secret.SecretName), &secret)
			for key, value := range secret.Data {
				files[key] = string(value)
			}
		case volume.ConfigMap != nil:
			var configMap corev1.ConfigMap
			s.Get(t, s.path("configmaps", volume.ConfigMap.Name), &configMap)
			files = configMap.Data
		default:
			token := volume.Projected.Sources[0].ServiceAccountToken
			files[token.Path] = s.Token(t, s.name, pod.ServiceAccountName, token.Audience)
		}
		for file, content := range files {
			harness.WriteFile(t, filepath.Join(dirs[volume.Name], file), content)
		}
	}
	return pod, strings.NewReplacer(paths...)
}
