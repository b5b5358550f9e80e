package registry

import (
	"iter"
	"slices"
	"testing"
)

const web = "web.shop:80"

// Each case runs in every order of its events, but for those of one object.
func TestEndpointsInEveryOrder(t *testing.T) {
	port80 := service("web", "ports: [{port: 80}]")
	dualStack := service("web", "ports: [{port: 80}], ipFamilies: [IPv4, IPv6]")
	unready := slice("web-1", "endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}}]")
	podA := pod("a", "10.0.0.1", "", "version: a")
	for _, test := range []struct {
		name    string
		objects [][]Update // the history of each
		want    []string
	}{
		{"a Service without slices", [][]Update{{port80}}, nil},
		{
			"a named target port differs between Pods",
			[][]Update{
				{service("web", "ports: [{name: http, port: 80, targetPort: main}, {name: admin, port: 81}]")},
				{slice("web-1", "ports: [{name: admin, port: 1}, {name: http, port: 8080}], endpoints: [{addresses: [10.0.0.1]}]")},
				{slice("web-2", "ports: [{name: http, port: 9090}], endpoints: [{addresses: [10.0.0.2]}]")},
				{slice("web-3", "ports: [{name: admin, port: 1}], endpoints: [{addresses: [10.0.0.3]}]")},
			},
			[]string{"10.0.0.1:8080", "10.0.0.2:9090"},
		},
		{
			"TCP and UDP share a number",
			[][]Update{
				{service("web", "ports: [{name: udp, port: 80, protocol: UDP}, {name: tcp, port: 80}]")},
				{slice("web-1", "ports: [{name: udp, port: 1}, {name: tcp, port: 2}], endpoints: [{addresses: [10.0.0.1]}]")},
			},
			[]string{"10.0.0.1:2"},
		},
		{
			"a slice port without a number, and a host name",
			[][]Update{{port80}, {slice("web-1", "ports: [{}], endpoints: [{addresses: [10.0.0.1]}]")},
				{slice("web-2", "addressType: FQDN, endpoints: [{addresses: [example.com]}]")}},
			[]string{"10.0.0.1:80"},
		},
		{
			"the Pod gives locality and labels",
			[][]Update{{port80}, {slice("web-1", "endpoints: ["+at("10.0.0.1", "a")+"]")}, {node("n", "eu", "eu-1")},
				{pod("a", "10.0.0.1", "n", "version: v1, app: web"), pod("a", "10.0.0.1", "n", "version: v2, app: web")}},
			[]string{"10.0.0.1:8080 in eu/eu-1 map[version:v2]"},
		},
		{
			"a slice gives the zone without a Node",
			[][]Update{{port80}, {slice("web-1", "endpoints: [{addresses: [10.0.0.1], zone: eu-1, nodeName: gone}]")}},
			[]string{"10.0.0.1:8080 in /eu-1"},
		},
		{
			"a Pod's namesake lends no labels",
			[][]Update{{port80}, {podA}, {slice("web-1", "endpoints: [{addresses: [10.0.0.1], targetRef: {kind: Pod, name: a, uid: earlier}}]")}},
			[]string{"10.0.0.1:8080"},
		},
		{
			"B takes the IP that A left, and A is deleted",
			[][]Update{
				{port80},
				{podA, pod("a", "10.0.0.2", "", "version: a"), deleted(podA)},
				{pod("b", "10.0.0.1", "", "version: b")},
				{slice("web-1", "endpoints: ["+at("10.0.0.1", "a")+"]")}, // never catches up
				{slice("web-2", "endpoints: ["+at("10.0.0.1", "b")+"]")},
			},
			[]string{"10.0.0.1:8080 map[version:b]"},
		},
		{
			"an outdated slice does not vouch for the next Pod at its IP",
			[][]Update{
				{port80}, {pod("a", "10.0.0.2", "", "")}, {slice("web-1", "endpoints: ["+at("10.0.0.1", "a")+"]")},
				{slice("web-2", "endpoints: [{addresses: [10.0.0.1], targetRef: {kind: Pod, name: b}, conditions: {ready: false}}]")},
			},
			nil,
		},
		{
			"ready in one slice and not in another",
			[][]Update{{port80}, {unready}, {slice("web-2", "endpoints: [{addresses: [10.0.0.1]}]")}, {slice("web-0", "endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}}]")}},
			[]string{"10.0.0.1:8080"},
		},
		{
			"terminating endpoints",
			[][]Update{{port80}, {slice("web-1", `endpoints: [
				{addresses: [10.0.0.1], zone: a, conditions: {ready: false, serving: true, terminating: true}},
				{addresses: [10.0.0.2], conditions: {ready: false, serving: false, terminating: true}},
				{addresses: [10.0.0.3], conditions: {ready: true}}]`)}},
			[]string{"10.0.0.3:8080", "10.0.0.1:8080 in /a DRAINING"},
		},
		{"not ready", [][]Update{{port80}, {unready}}, nil},
		{
			"publishNotReadyAddresses",
			[][]Update{{service("web", "ports: [{port: 80}], clusterIP: None, publishNotReadyAddresses: true")}, {unready}},
			[]string{"10.0.0.1:8080"},
		},
		{
			"dual stack, with one Pod left in the second family alone",
			[][]Update{
				{dualStack},
				{slice("web-4", "endpoints: ["+at("10.0.0.1", "a")+","+at("10.0.0.2", "b")+","+at("10.0.0.3", "c")+"]")},
				{slice("web-6", "addressType: IPv6, endpoints: ["+at("fd00::3", "c")+","+at("fd00::2", "b")+","+at("fd00::1", "a")+","+at("fd00::4", "d")+"]")},
			},
			[]string{"10.0.0.1:8080 and fd00::1:8080", "10.0.0.2:8080 and fd00::2:8080", "10.0.0.3:8080 and fd00::3:8080"},
		},
		{
			"IPv6 alone",
			[][]Update{{service("web", "ports: [{port: 80}], ipFamilies: [IPv6]"), dualStack}, {slice("web-6", "addressType: IPv6, endpoints: ["+at("fd00::1", "a")+"]")}},
			[]string{"fd00::1:8080"},
		},
		{
			"clusters name the port differently, and share an address",
			[][]Update{
				{port80}, {slice("web-1", "endpoints: [{addresses: [10.0.0.1], zone: here}]")},
				{in("east", service("web", "ports: [{name: http, port: 80}]"))},
				{in("east", slice("web-1", "ports: [{name: http, port: 8080}], endpoints: [{addresses: [10.0.0.1]}, {addresses: [10.1.0.1]}]"))},
				{in("west", slice("web-1", "endpoints: [{addresses: [10.2.0.1]}]"))}, // its Service is gone
			},
			[]string{"10.1.0.1:8080", "10.0.0.1:8080 in /here"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			for events := range interleavings(test.objects) {
				c := newConsumer(testOptions())
				c.SetSubsets(Subset{web, []string{"version"}})
				c.apply(events...)
				expect(t, c.endpoints(t, web, Vantage{}), test.want)
			}
		})
	}
}

// interleavings yields every merge of the histories that keeps the order of each.
func interleavings(histories [][]Update) iter.Seq[[]Update] {
	return func(yield func([]Update) bool) {
		done := true
		for i, history := range histories {
			if len(history) == 0 {
				continue
			}
			done = false
			rest := slices.Clone(histories)
			rest[i] = history[1:]
			for tail := range interleavings(rest) {
				if !yield(append([]Update{history[0]}, tail...)) {
					return
				}
			}
		}
		if done {
			yield(nil)
		}
	}
}

func TestChangesThatAlterNothingGiveNoOutput(t *testing.T) {
	unreadyCopy := slice("web-2", "endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}}]")
	c := newConsumer(testOptions())
	c.SetSubsets(Subset{web, []string{"version"}})
	c.apply(service("web", "ports: [{port: 80}]"), slice("web-1", "endpoints: ["+at("10.0.0.1", "a")+"]"), unreadyCopy,
		pod("a", "10.0.0.1", "", "version: v1"))

	expect(t, c.Apply(pod("a", "10.0.0.1", "", "version: v1")), false)
	expect(t, c.apply(pod("a", "10.0.0.1", "", "version: v1, owner: me")), 0)
	expect(t, c.apply(deleted(unreadyCopy)), 0)
	expect(t, c.apply(service("web", "ports: [{port: 80}], sessionAffinity: ClientIP")), 0)
	expect(t, c.apply(pod("a", "10.0.0.1", "", "version: v2")), 1)
}

func TestOnlyWantedLabelsGoOnTheWire(t *testing.T) {
	c := newConsumer(testOptions())
	c.apply(service("web", "ports: [{port: 80}]"), slice("web-1", "endpoints: ["+at("10.0.0.1", "a")+"]"),
		pod("a", "10.0.0.1", "", `version: v1, track: "", app: web`))
	expect(t, c.endpoints(t, web, Vantage{}), []string{"10.0.0.1:8080"})

	expect(t, len(c.SetSubsets(Subset{web, []string{"absent", "track", "version"}})), 1)
	c.apply()
	expect(t, c.endpoints(t, web, Vantage{}), []string{"10.0.0.1:8080 map[track: version:v1]"})

	c.SetSubsets(Subset{Assignment: web})
	c.apply()
	expect(t, c.endpoints(t, web, Vantage{}), []string{"10.0.0.1:8080"})
}

func TestPrioritiesStayUnbrokenAsTiersEmpty(t *testing.T) {
	options := testOptions()
	options.PreferLocal = true
	port80 := service("web", "ports: [{port: 80}]")
	zoneA, zoneB := slice("web-a", "endpoints: [{addresses: [10.0.0.1], zone: a}]"), slice("web-b", "endpoints: [{addresses: [10.0.0.2], zone: b}]")
	c := newConsumer(options)
	c.apply(port80, zoneA, zoneB, in("east", port80), in("east", slice("web-e", "endpoints: [{addresses: [10.1.0.1]}]")))

	expect(t, c.endpoints(t, web, Vantage{Zone: "b"}), []string{"10.0.0.2:8080 in /b", "10.0.0.1:8080 in /a priority 1", "10.1.0.1:8080 priority 2"})
	expect(t, c.endpoints(t, web, Vantage{}), []string{"10.0.0.1:8080 in /a", "10.0.0.2:8080 in /b", "10.1.0.1:8080 priority 1"})
	expect(t, c.endpoints(t, web, Vantage{Cluster: "east"}), []string{"10.1.0.1:8080", "10.0.0.1:8080 in /a priority 1", "10.0.0.2:8080 in /b priority 1"})

	c.apply(deleted(zoneA))
	expect(t, c.endpoints(t, web, Vantage{}), []string{"10.0.0.2:8080 in /b", "10.1.0.1:8080 priority 1"})
	c.apply(deleted(zoneB))
	expect(t, c.endpoints(t, web, Vantage{}), []string{"10.1.0.1:8080"})
	expect(t, len(c.outputs), 6) // two names of a cluster and a listener, a route, and one assignment
}

func TestTrafficDistributionPrefersTheZone(t *testing.T) {
	c := newConsumer(testOptions())
	c.apply(service("web", "ports: [{port: 80}], trafficDistribution: PreferSameZone"),
		slice("web-1", "endpoints: [{addresses: [10.0.0.1], zone: a}, {addresses: [10.0.0.2], zone: b}]"))
	expect(t, c.endpoints(t, web, Vantage{Zone: "a"}), []string{"10.0.0.1:8080 in /a", "10.0.0.2:8080 in /b priority 1"})
}
