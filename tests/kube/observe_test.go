package kube_test

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// frontDoor is a listener whose route a test sets.
type frontDoor struct{ addr, url string }

func newFrontDoor(t *testing.T) frontDoor {
	t.Helper()
	addr := harness.Addr(t)
	return frontDoor{addr, "http://" + addr + "/"}
}

func (d frontDoor) listener(action string) string {
	return conf.Listener(d.addr, d.addr, conf.HTTP(conf.Inline(action)))
}

// routed is the listener with a route of its own, whose edits drain nothing.
func (d frontDoor) routed(action string) []string {
	return []string{conf.Listener(d.addr, d.addr, conf.HTTP(conf.RDS(d.addr))), conf.Route(d.addr, action)}
}

func startEnvoy(t *testing.T, p *harness.Pilot, flags ...string) *harness.Envoy {
	t.Helper()
	return harness.StartEnvoy(t, harness.Bootstrap{Server: p.XDSAddr}.YAML(), flags...)
}

// endpointWatch is a stream that follows one assignment.
type endpointWatch struct {
	*harness.XDSClient

	t testing.TB
}

func watchEndpoints(t testing.TB, p *harness.Pilot, name string) endpointWatch {
	t.Helper()
	client := harness.ConnectXDS(t, p.XDSAddr, &corev3.Node{Id: "observer"})
	client.Subscribe(discovery.Endpoint.URL(), name)
	return endpointWatch{client, t}
}

// next returns the endpoints of the next push.
func (w endpointWatch) next() []string {
	w.t.Helper()
	return describeEndpoints(w.t, w.Next(discovery.Endpoint.URL()))
}

// expect requires the very next push to have the given endpoints.
func (w endpointWatch) expect(want ...string) {
	w.t.Helper()
	if got := w.next(); !slices.Equal(got, want) {
		w.t.Fatalf("the next push has endpoints %q, want %q", got, want)
	}
}

func (w endpointWatch) await(want ...string) {
	w.t.Helper()
	for got := w.next(); !slices.Equal(got, want); got = w.next() {
		w.t.Logf("got endpoints %q, waiting for %q", got, want)
	}
}

// describeEndpoints gives a line for each endpoint, without what is usual.
func describeEndpoints(t testing.TB, response *discoveryv3.DiscoveryResponse) (lines []string) {
	t.Helper()
	for _, resource := range response.GetResources() {
		var assignment endpointv3.ClusterLoadAssignment
		must(t, resource.UnmarshalTo(&assignment))
		for _, group := range assignment.GetEndpoints() {
			for _, lb := range group.GetLbEndpoints() {
				socket := lb.GetEndpoint().GetAddress().GetSocketAddress()
				words := []string{net.JoinHostPort(socket.GetAddress(), fmt.Sprint(socket.GetPortValue()))}
				for _, other := range lb.GetEndpoint().GetAdditionalAddresses() {
					words = append(words, other.GetAddress().GetSocketAddress().GetAddress())
				}
				if locality := group.GetLocality(); locality.GetZone() != "" {
					words = append(words, locality.GetRegion()+"/"+locality.GetZone())
				}
				if labels := lb.GetMetadata().GetFilterMetadata()["envoy.lb"]; labels != nil {
					words = append(words, fmt.Sprint(labels.AsMap()))
				}
				if lb.GetHealthStatus() == corev3.HealthStatus_DRAINING {
					words = append(words, "draining")
				}
				lines = append(lines, strings.Join(words, " "))
			}
		}
	}
	return lines
}

// awaitPage waits until one of the server's pages holds all the parts.
func awaitPage(t *testing.T, p *harness.Pilot, path string, parts ...string) {
	t.Helper()
	p.Await(fmt.Sprintf("%s to have %q", path, parts), func() error {
		page := p.Get(path)
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(page, part) }) {
			return fmt.Errorf("it is %s", page)
		}
		return nil
	})
}

const statusPath = "/api/v1/status"

func getJSON[T any](t *testing.T, p *harness.Pilot, path string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(p.Get(path)), &value))
	return value
}

// awaitUnready waits until the server says that it is not ready, for a reason.
func awaitUnready(t *testing.T, p *harness.Pilot, reason string) {
	t.Helper()
	p.Await("pilot to be unready because of "+reason, func() error {
		var status struct {
			Ready    bool
			NotReady string
		}
		page, err := harness.Fetch("GET", p.URL(statusPath))
		if err != nil {
			return err
		}
		if must(t, json.Unmarshal([]byte(page), &status)); status.Ready {
			t.Fatal("pilot is ready")
		}
		if !strings.Contains(status.NotReady, reason) {
			return fmt.Errorf("its reason is %q", status.NotReady)
		}
		return nil
	})
}

func expectContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
