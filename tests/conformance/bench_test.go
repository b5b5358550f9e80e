//go:build linux

package conformance_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/tests/conformance/bed"
	"github.com/xdspilot/xdspilot/tests/harness"
)

const (
	routesPerNamespace = 100
	measuredEdits      = 200
	measuredCreations  = 50
	// changePace keeps one change from being merged with the next, or queued behind the last.
	changePace = 100 * time.Millisecond

	targetGrowth  = 1.5
	targetMiB     = 250
	targetLatency = 50 * time.Millisecond
)

// BenchmarkRoutes runs one replica of the shipped server, and one Gateway with
// one Envoy. Each route has a hostname, a Service and an EndpointSlice of its
// own. The cluster grows from 500 routes to 5,000, and is measured at both.
func BenchmarkRoutes(b *testing.B) {
	s := startSite(b, bed.Installation{Replicas: 1})
	f := &routeFleet{team: s.newTeam(b, "bench"), b: b, transport: &http.Transport{}}
	f.runBackends("echo")
	f.backend = f.awaitPods(1, client.MatchingLabels{"app": "echo"})[0]
	f.gateway = f.runGateway(1, httpListener)

	var small, large figures
	for b.Loop() {
		small, large = f.measure(500), f.measure(5000)
	}
	growth := float64(large.editCPU) / float64(small.editCPU)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(growth, "edit-cpu-growth")
	b.ReportMetric(large.peakMiB, "peak-MiB")
	b.ReportMetric(large.firstAnswer.Seconds()*1000, "ms-to-first-200")
	if growth >= targetGrowth {
		b.Errorf("an edit costs %.2f× as much with ten times the routes; the target is under %.1f×", growth, targetGrowth)
	}
	if large.peakMiB >= targetMiB {
		b.Errorf("the server takes %.0f MiB; the target is under %d", large.peakMiB, targetMiB)
	}
	if large.firstAnswer > targetLatency { // an aim, since it depends on the machine
		b.Logf("a new route answers after %v; the aim is %v", large.firstAnswer, targetLatency)
	}
}

type routeFleet struct {
	*team

	b         *testing.B
	gateway   gateway
	backend   string // the address of the one Pod behind every Service
	transport *http.Transport
	routes    int
}

type figures struct {
	editCPU, firstAnswer time.Duration
	peakMiB              float64
}

func (f *routeFleet) measure(routes int) (result figures) {
	began := time.Now()
	f.growTo(routes)
	f.b.Logf("%d routes: all served, with their status, after %v", routes, time.Since(began).Round(time.Second))

	tick := time.Tick(changePace)
	writes := f.auditStatusWrites(func() {
		before := f.cpu()
		for edit := range measuredEdits {
			<-tick
			f.edit(edit*37%routes, fmt.Sprint("-", routes, "-", edit))
		}
		f.awaitIdle()
		result.editCPU = (f.cpu() - before) / measuredEdits
	})
	f.b.Logf("%d routes: an edit takes %v of the server's CPU; %d edits made %d status writes",
		routes, result.editCPU.Round(10*time.Microsecond), measuredEdits, writes)

	var whole, applying []time.Duration
	for i := range measuredCreations {
		<-tick
		route, name := i*41%routes, fmt.Sprint("new-", routes, "-", i)
		began := time.Now()
		f.putRoute(route, name, "/"+name, name)
		applying = append(applying, time.Since(began))
		f.awaitAnswer(route, "/"+name, name)
		whole = append(whole, time.Since(began))
	}
	result.firstAnswer = percentile(whole, 50)
	f.b.Logf("%d routes: from apply to the first 200, median %v and 90th percentile %v; the API server's part has a median of %v",
		routes, result.firstAnswer, percentile(whole, 90), percentile(applying, 50))

	f.awaitIdle()
	result.peakMiB = f.peakMiB()
	writes = f.auditStatusWrites(f.restartServer)
	f.b.Logf("%d routes: peak memory %.0f MiB, and %.0f MiB after a restart; that and one edit made %d status writes",
		routes, result.peakMiB, f.peakMiB(), writes)
	result.peakMiB = max(result.peakMiB, f.peakMiB())
	return result
}

func percentile(times []time.Duration, percent int) time.Duration {
	slices.Sort(times)
	return times[len(times)*percent/100].Round(100 * time.Microsecond)
}

func namespaceOf(route int) string { return fmt.Sprint("team-", route/routesPerNamespace) }

func hostOf(route int) string { return fmt.Sprintf("app-%d.example.com", route) }

// routeSpec is JSON. It leads to the Service of its host, and marks the requests.
func routeSpec(route int, path, mark string) string {
	return fmt.Sprintf(`{"parentRefs": [{"namespace": "bench", "name": "web"}], "hostnames": [%q], "rules": [{
		"matches": [{"path": {"value": %q}}], "backendRefs": [{"name": "app-%d", "port": 80}],
		"filters": [{"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": %q, "value": %q}]}}]}]}`,
		hostOf(route), path, route, editHeader, mark)
}

func (f *routeFleet) putRoute(route int, name, path, mark string) {
	owner := &team{site: f.site, t: f.b, name: namespaceOf(route)}
	owner.apply("HTTPRoute", fmt.Sprint(name, "-", route), "spec: %s", routeSpec(route, path, mark))
}

func (f *routeFleet) edit(route int, mark string) {
	f.putRoute(route, "route", "/", mark)
	f.awaitAnswer(route, "/", mark)
}

// growTo adds routes, and returns once each has its status and answers.
func (f *routeFleet) growTo(routes int) {
	for route := f.routes; route < routes; route += routesPerNamespace {
		f.newTeam(f.b, namespaceOf(route))
	}
	// The Services are headless, since kube-proxy has no part in a Gateway's way to its backends.
	// Objects of one kind must not share a transaction, or a watch that resumes could skip some.
	for route := f.routes; route < routes; route++ {
		f.Seed(f.b, func(yield func(string, []byte) bool) {
			put := func(prefix, name, head, rest string) {
				name = fmt.Sprint(name, "-", route)
				yield(prefix+"/"+namespaceOf(route)+"/"+name, fmt.Appendf(nil, `{%s, "metadata": {"namespace": %q, "name": %q, "uid": %q,
					"generation": 1, "creationTimestamp": %q, "labels": {"kubernetes.io/service-name": "app-%d"}}, %s}`,
					head, namespaceOf(route), name, uuid.NewUUID(), time.Now().Format(time.RFC3339), route, rest))
			}
			put("services/specs", "app", `"apiVersion": "v1", "kind": "Service"`,
				`"spec": {"clusterIP": "None", "clusterIPs": ["None"], "ports": [{"port": 80}]}`)
			put("endpointslices", "app", `"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice"`,
				`"addressType": "IPv4", "ports": [{"port": 3000}], "endpoints": [{"addresses": ["`+f.backend+`"]}]`)
			put("gateway.networking.k8s.io/httproutes", "route", `"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute"`,
				`"spec": `+routeSpec(route, "/", "-0"))
		})
	}
	for ; f.routes < routes; f.routes++ {
		if (f.routes+1)%routesPerNamespace == 0 {
			f.awaitStatuses(namespaceOf(f.routes))
		}
		f.awaitAnswer(f.routes, "/", "-0")
	}
	f.awaitIdle()
}

func (f *routeFleet) awaitStatuses(namespace string) {
	deadline := time.Now().Add(10 * harness.Patience)
	for range time.Tick(time.Second / 2) {
		var routes gatewayv1.HTTPRouteList
		must(f.b, f.client.List(f.b.Context(), &routes, client.InNamespace(namespace)))
		if !slices.ContainsFunc(routes.Items, func(route gatewayv1.HTTPRoute) bool {
			return len(route.Status.Parents) == 0 || requireCondition(&route, route.Status.Parents[0].Conditions, rolledOut, "RolledOut") != nil
		}) {
			return
		}
		if time.Now().After(deadline) {
			f.b.Fatal("routes without a status remain in ", namespace)
		}
	}
}

// awaitAnswer asks every millisecond, until a 200 comes by the route with that mark.
func (f *routeFleet) awaitAnswer(route int, path, mark string) {
	request, err := http.NewRequestWithContext(f.b.Context(), http.MethodGet, "http://"+f.gateway.address+path, nil)
	must(f.b, err)
	request.Host = hostOf(route)
	call := echoed(func(context.Context) (string, error) { return harness.Do(f.transport, request) })
	for deadline := time.Now().Add(harness.Patience); ; time.Sleep(time.Millisecond) {
		got, err := call(f.b.Context())
		if got == "bench/echo"+mark {
			return
		}
		if time.Now().After(deadline) {
			f.b.Fatalf("%s%s answers %q (%v), want the mark %s\n%s", request.Host, path, got, err, mark, f.Pilot(f.b, "status"))
		}
	}
}

// awaitIdle waits until the server has done all that follows from the last change.
func (f *routeFleet) awaitIdle() {
	const window, idle = 3 * time.Second, 30 * time.Millisecond
	harness.Until(f.b, "the server to be idle", func() bool {
		before := f.cpu()
		time.Sleep(window)
		return f.cpu()-before < idle
	})
}

// restartServer returns once the new server writes statuses, and is idle.
func (f *routeFleet) restartServer() {
	f.Kubectl(f.b, "--namespace", bed.Server, "delete", "pod", bed.Server+"-0")
	f.AwaitRollout(f.b, bed.Server, "statefulset/"+bed.Server)
	f.edit(0, fmt.Sprint("-restarted-", f.routes))
	f.awaitStatuses(namespaceOf(0))
	f.awaitIdle()
}

var transitionTime = regexp.MustCompile(`"lastTransitionTime":"[^"]*"`)

// auditStatusWrites returns the number of status writes that work caused, and
// fails if a watch sees fewer changes. One to the times alone is no change.
func (f *routeFleet) auditStatusWrites(work func()) int {
	statusOf := func(object *unstructured.Unstructured) string {
		text, _ := json.Marshal(object.Object["status"]) // it came from JSON
		return transitionTime.ReplaceAllString(string(text), "")
	}
	var changes atomic.Int64
	for _, kind := range []string{"GatewayClass", "Gateway", "HTTPRoute"} {
		var list unstructured.UnstructuredList
		list.SetAPIVersion(gatewayv1.GroupVersion.String())
		list.SetKind(kind + "List")
		must(f.b, f.client.List(f.b.Context(), &list))
		statuses := map[types.UID]string{}
		for _, object := range list.Items {
			statuses[object.GetUID()] = statusOf(&object)
		}
		watch, err := f.client.Watch(f.b.Context(), &list, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}})
		must(f.b, err)
		defer watch.Stop()
		go func() {
			for event := range watch.ResultChan() {
				if object, ok := event.Object.(*unstructured.Unstructured); ok && statuses[object.GetUID()] != statusOf(object) {
					statuses[object.GetUID()] = statusOf(object)
					changes.Add(1)
				}
			}
		}()
	}
	before := f.statusWrites()
	work()
	writes := f.statusWrites() - before
	if idle := writes - int(changes.Load()); idle != 0 {
		f.b.Errorf("%d of %d status writes changed nothing", idle, writes)
	}
	return writes
}

// statusWrites returns how many requests to write a status of the Gateway API the API server has had.
func (f *routeFleet) statusWrites() (writes int) {
	for line := range strings.Lines(f.Kubectl(f.b, "get", "--raw", "/metrics")) {
		if strings.HasPrefix(line, "apiserver_request_total{") && strings.Contains(line, `group="gateway.networking.k8s.io"`) &&
			strings.Contains(line, `subresource="status"`) && !strings.Contains(line, `verb="GET"`) {
			count, err := strconv.ParseFloat(strings.Fields(line)[1], 64)
			must(f.b, err)
			writes += int(count)
		}
	}
	return writes
}

// cpu returns the time that the server's threads have run.
func (f *routeFleet) cpu() (total time.Duration) {
	threads, err := filepath.Glob(f.procFile("task/*/schedstat"))
	must(f.b, err)
	for _, thread := range threads {
		var ran time.Duration
		_, err := fmt.Sscan(harness.ReadFile(f.b, thread), &ran)
		must(f.b, err)
		total += ran
	}
	return total
}

func (f *routeFleet) peakMiB() float64 {
	fields := strings.Fields(harness.ReadFile(f.b, f.procFile("status")))
	kib, err := strconv.ParseFloat(fields[slices.Index(fields, "VmHWM:")+1], 64)
	must(f.b, err)
	return kib / 1024
}

func (f *routeFleet) procFile(name string) string {
	pid, err := f.Node.PID(bed.Server, bed.Server+"-0")
	must(f.b, err)
	return fmt.Sprintf("/proc/%d/%s", pid, name)
}
