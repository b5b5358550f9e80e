package kube_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/controlplane"
)

const (
	podsPerService = 10
	scaleNodes     = 100
	// Changes come in rounds that take turns between the servers, so that both
	// meet the same noise.
	rounds, changesPerRound = 10, 50
	targetRatio             = 1.5
)

// BenchmarkScale runs two servers on one API server: one for 5,000 Services and
// 50,000 Pods, and one for a tenth of that. A Pod change is a Pod that turns
// unready or ready, and the slice that follows it, until a client has the push.
func BenchmarkScale(b *testing.B) {
	cp := controlplane.Start(b)
	cp.Seed(b, func(yield func(string, []byte) bool) {
		for i := range scaleNodes {
			yield(fmt.Sprint("minions/node-", i), fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Node","metadata":{"name":"node-%d",
				"labels":{"topology.kubernetes.io/region":"earth","topology.kubernetes.io/zone":"zone-%d"}}}`, i, i%3))
		}
	})
	small, large := &fleet{cp: cp, namespace: "small", services: 500}, &fleet{cp: cp, namespace: "large", services: 5000}
	fleets := []*fleet{small, large}
	for _, f := range fleets {
		f.seed(b)
	}
	for _, f := range fleets {
		f.start(b)
	}
	for b.Loop() {
		for range rounds {
			for _, f := range fleets {
				f.churn(b)
			}
		}
	}
	for _, f := range fleets {
		f.requireSilence(b)
	}

	b.ReportMetric(0, "ns/op")
	for _, f := range fleets {
		b.ReportMetric(f.startTime.Seconds(), f.namespace+"-start-s")
		b.ReportMetric(f.startCPU.Seconds(), f.namespace+"-start-cpu-s")
		b.ReportMetric(f.peakMiB(b), f.namespace+"-peak-MiB")
		b.ReportMetric(float64(f.churnCPU.Microseconds())/float64(f.changes), f.namespace+"-cpu-µs/change")
	}
	ratio := float64(large.churnCPU) / float64(small.churnCPU)
	b.ReportMetric(ratio, "large/small")
	if ratio >= targetRatio {
		b.Errorf("a Pod change costs %.2f× as much at ten times the size; the target is under %.1f×", ratio, targetRatio)
	}
}

// fleet is a namespace of Services, and the server that reads it.
type fleet struct {
	cp        *controlplane.ControlPlane
	namespace string
	services  int

	pilot                         *harness.Pilot
	startTime, startCPU, churnCPU time.Duration
	changes                       int
}

func (f *fleet) seed(b *testing.B) {
	f.cp.Apply(b, "{apiVersion: v1, kind: Namespace, metadata: {name: "+f.namespace+"}}")
	f.cp.Seed(b, func(yield func(string, []byte) bool) {
		for service := range f.services {
			key := fmt.Sprintf("%s/svc-%d", f.namespace, service)
			yield("services/specs/"+key, fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Service","metadata":{"namespace":%q,"name":"svc-%d"},
				"spec":{"clusterIP":"None","clusterIPs":["None"],"selector":{"app":"svc-%[2]d"},"ports":[{"port":80,"targetPort":8080}]}}`, f.namespace, service))
			yield("endpointslices/"+key, []byte(f.slice(service, true)))
			for pod := range podsPerService {
				yield(fmt.Sprint("pods/", key, "-", pod), []byte(f.pod(service, pod, true)))
			}
		}
	})
}

func podAddress(service, pod int) (ip string, node int) {
	n := service*podsPerService + pod
	return fmt.Sprintf("10.244.%d.%d", n>>8, n&0xff), n % scaleNodes
}

func (f *fleet) pod(service, pod int, ready bool) string {
	ip, node := podAddress(service, pod)
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":%q,"name":"svc-%d-%d","uid":"%s",
		"labels":{"app":"svc-%[2]d","version":"v1","pod-template-hash":"5d8f7c9b6d"},"annotations":{"ballast":%[5]q}},
		"spec":{"nodeName":"node-%d","containers":[{"name":"main","image":"none"}]},
		"status":{"phase":"Running","podIP":%q,"podIPs":[{"ip":%[7]q}],"conditions":[{"type":"Ready","status":%q}]}}`,
		f.namespace, service, pod, podUID(service, pod), strings.Repeat("x", 2000), node, ip, map[bool]string{true: "True", false: "False"}[ready])
}

func podUID(service, pod int) string {
	return fmt.Sprintf("00000000-0000-0000-%04d-%012d", pod, service)
}

// slice returns a Service's slice, in which all Pods but the first are ready.
func (f *fleet) slice(service int, firstReady bool) string {
	endpoints := make([]string, podsPerService)
	for pod := range endpoints {
		ip, node := podAddress(service, pod)
		endpoints[pod] = fmt.Sprintf(`{"addresses":[%q],"nodeName":"node-%d","conditions":{"ready":%t},"targetRef":{"kind":"Pod","name":"svc-%d-%d","uid":%q}}`,
			ip, node, firstReady || pod > 0, service, pod, podUID(service, pod))
	}
	return fmt.Sprintf(`{"apiVersion":"discovery.k8s.io/v1","kind":"EndpointSlice","metadata":{"namespace":%q,"name":"svc-%d",
		"labels":{"kubernetes.io/service-name":"svc-%[2]d"}},"addressType":"IPv4","ports":[{"port":8080}],"endpoints":[%s]}`,
		f.namespace, service, strings.Join(endpoints, ","))
}

func (f *fleet) start(b *testing.B) {
	// The API server's first listing is the slowest, and that is not the server's time.
	f.cp.Get(b, "/api/v1/namespaces/"+f.namespace+"/pods?limit=1", &struct{}{})
	started := time.Now()
	f.pilot = harness.StartPilot(b, "--kube", "--kubeconfig", f.cp.Kubeconfig, "--service-namespace", f.namespace)
	f.startTime = time.Since(started)
	// The first save is part of starting.
	harness.Until(b, "the state to be saved", func() bool {
		saved, _ := filepath.Glob(filepath.Join(f.pilot.StateHome, "xdspilot", "*", "state.db"))
		return slices.ContainsFunc(saved, func(file string) bool {
			return strings.Contains(harness.ReadFile(b, file), "pods/local/")
		})
	})
	f.startCPU = f.cpu(b)
}

func (f *fleet) watch(b *testing.B, service int) endpointWatch {
	watch := watchEndpoints(b, f.pilot, fmt.Sprintf("svc-%d.%s:80", service, f.namespace))
	watch.next()
	return watch
}

func (f *fleet) churn(b *testing.B) {
	service := f.changes / changesPerRound * 37 % f.services
	watch := f.watch(b, service)
	defer watch.Close()
	before := f.cpu(b)
	for i := range changesPerRound {
		ready, want := i%2 == 1, podsPerService-1+i%2
		f.cp.Apply(b, f.pod(service, 0, ready))
		f.cp.Apply(b, f.slice(service, ready))
		if got := watch.next(); len(got) != want {
			b.Fatalf("got endpoints %q, want %d", got, want)
		}
	}
	f.churnCPU += f.cpu(b) - before
	f.changes += changesPerRound
}

// requireSilence changes fields that are not used, then one that is. The first
// push must be for that.
func (f *fleet) requireSilence(b *testing.B) {
	watch := f.watch(b, 0)
	for pod := range podsPerService {
		f.cp.Apply(b, strings.Replace(f.pod(0, pod, true), `"version":"v1"`, `"version":"v2"`, 1))
	}
	f.cp.Apply(b, f.slice(0, false))
	if got := watch.next(); len(got) != podsPerService-1 {
		b.Errorf("a Pod update that changes nothing in use pushed %q", got)
	}
}

// cpu returns the time that the server's threads have run.
func (f *fleet) cpu(b *testing.B) (total time.Duration) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", f.pilot.PID()))
	must(b, err)
	for _, thread := range threads {
		var ran time.Duration
		_, err := fmt.Sscan(harness.ReadFile(b, thread), &ran)
		must(b, err)
		total += ran
	}
	return total
}

func (f *fleet) peakMiB(b *testing.B) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", f.pilot.PID()))
	must(b, err)
	fields := strings.Fields(string(status))
	kib, err := strconv.ParseFloat(fields[slices.Index(fields, "VmHWM:")+1], 64)
	must(b, err)
	return kib / 1024
}
