package gate_test

import (
	"fmt"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

var mainRoutes = discovery.Key{Type: discovery.Route, Name: "main"}

func routes(fields ...string) string {
	return conf.Typed("config.route.v3.RouteConfiguration", append(fields, "name: main")...)
}

func host(name, domain, action string) string {
	return conf.Typed("config.route.v3.VirtualHost", fmt.Sprintf(`name: %q, domains: [%q], routes: [{match: {prefix: /}, %s}]`, name, domain, action))
}

func team(name, domain string) string { return conf.File(host("main/"+name, domain, conf.Reply(name))) }

const ownHost = `virtual_hosts: [{name: own, domains: [own.test]}]`

// wantDomains checks the domains of the route configuration that a client gets.
func (r *rig) wantDomains(c revision.Client, want string) {
	r.t.Helper()
	m, err := r.view(c).Snapshot().Get(mainRoutes).Message()
	if err != nil {
		r.t.Fatalf("%v", err)
	}
	var got []string
	for _, host := range m.(*routev3.RouteConfiguration).GetVirtualHosts() {
		got = append(got, host.GetDomains()...)
	}
	if strings.Join(got, " ") != want {
		r.t.Fatalf("domains: %q, want %q", got, want)
	}
}

// wantLacking checks which documents go without something. Each is given as "name: a part of why".
func (r *rig) wantLacking(want ...string) {
	r.t.Helper()
	var got []string
	for _, d := range r.Status().Documents {
		if d.Lacks != "" {
			got = append(got, d.Name+": "+d.Lacks)
		}
	}
	if !fit(got, want) {
		r.t.Fatalf("lacking: %q\nwant: %q", got, want)
	}
}

func TestHostsJoinTheirRouteConfiguration(t *testing.T) {
	r := started(t, docs{"main": conf.File(routes(ownHost)), "b": team("b", "b.test"), "a": team("a", "a.test")})
	r.wantDomains(anyone, "own.test a.test b.test")

	r.apply(docs{"a": deleted, "c": conf.File(conf.Cluster("web"), host("main/c", "c.test", conf.To("web")))})
	r.wantDomains(anyone, "own.test b.test c.test")
	joined := r.view(anyone).Snapshot().Get(mainRoutes)
	if refs := joined.References(); len(refs) != 1 || refs[0].Name != "web" {
		t.Errorf("the routes refer to %v, want the cluster of their host", refs)
	}
	data, _ := joined.MarshalBinary()
	if decoded, err := discovery.DecodeResource(data, nil); err != nil || !decoded.Equal(joined) {
		t.Errorf("decoded, the routes have another version: %v", err)
	}

	r.apply(docs{"eu": scoped("eu", "cluster: eu", 0, host("main/b", "b.eu.test", conf.Reply("eu")), host("main/d", "d.test", conf.Reply("d")))})
	r.wantDomains(inCluster("eu"), "own.test b.eu.test c.test d.test")
	r.wantDomains(anyone, "own.test b.test c.test")

	r.apply(docs{"main": conf.File(routes(ownHost, "vhds: {config_source: {ads: {}}}"))})
	r.wantDomains(inCluster("eu"), "own.test")
	r.wantServed(anyone, discovery.VirtualHost, "main/b main/c")
}

func TestAHostThatDoesNotFitHoldsOnlyItsFile(t *testing.T) {
	for name, c := range map[string]struct{ text, why string }{
		"broken":              {broken, ""},
		"another's domain":    {team("a", "Z.test"), `the domain "z.test" of route "main" is taken by virtual-host "main/z" (z:`},
		"the routes' domain":  {team("a", "own.test"), `is taken by route "main" itself (main:`},
		"another's name":      {team("z", "a.test"), "defined twice"},
		"misspelt routes":     {conf.File(host("mian/a", "a.test", conf.Reply("a"))), `did you mean "main"`},
		"no routes":           {conf.File(host("a", "a.test", conf.Reply("a"))), "name it ROUTE_CONFIG/NAME"},
		"a missing cluster":   {conf.File(host("main/a", "a.test", conf.To("web"))), `cluster "web" is not defined`},
		"a missing plugin":    {conf.File(host("main/a", "a.test", "route: {cluster_specifier_plugin: lua}")), "not among the cluster_specifier_plugins"},
		"too long a response": {conf.File(host("main/a", "a.test", conf.Reply(strings.Repeat("x", 5000)))), "the limit of route"},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t, docs{"main": conf.File(routes(ownHost)), "a": team("a", "a.test"), "z": team("z", "z.test")})
			// The owner of the domain, and the platform, edit their files in the same change.
			r.apply(docs{"a": c.text, "z": conf.File(host("main/z", "z.test", conf.Reply("new"))), "main": conf.File(routes(ownHost, "most_specific_header_mutations_wins: true"))})
			r.wantHeld("a: " + c.why)
			r.apply(docs{"b": team("b", "b.test")})
			r.wantHeld("a: " + c.why)
			r.wantDomains(anyone, "own.test a.test b.test z.test")
		})
	}
}

func TestATeamsRemovalWaitsOnlyForAFileThatMayHaveGainedIt(t *testing.T) {
	renamed := team("renamed", "a.test")
	for name, c := range map[string]struct {
		other string
		waits bool
	}{
		"unrelated":            {team("b", "b.test") + broken, false},
		"broken, same name":    {team("a", "new.test") + broken, true},
		"broken, same domain":  {renamed + broken, true},
		"refused, same domain": {conf.File(host("main/renamed", "a.test", conf.To("missing"))), true},
		"half written":         {"", true},
	} {
		t.Run(name, func(t *testing.T) {
			r := started(t, docs{"main": conf.File(routes()), "a": team("a", "a.test"), "b": team("b", "b.test")})
			if r.apply(docs{"a": deleted, "b": c.other}); c.waits {
				r.wantHeld("a: waits for b", "b: ")
			} else {
				r.wantHeld("b: ")
			}
		})
	}
}

func TestADomainMovesBetweenTheRoutesAndATeam(t *testing.T) {
	r := started(t, docs{"main": conf.File(routes(ownHost))})
	r.apply(docs{"a": team("a", "own.test")})
	r.wantHeld("a: is taken")
	r.apply(docs{"main": conf.File(routes())})
	r.wantHeld()
	r.wantDomains(anyone, "own.test")

	r.apply(docs{"main": conf.File(routes(ownHost))})
	r.wantHeld("main: is taken")
	r.apply(docs{"main": deleted})
	r.wantLacking(`a: route "main" is not defined`)
	r.apply(docs{"main": conf.File(routes())})
	r.wantLacking()
}

func TestAClashOfUnrelatedSelectorsLeavesOneHostOut(t *testing.T) {
	r := started(t, docs{
		"main": conf.File(routes()),
		"a":    scoped("a", "cluster: edge", 0, host("main/a", "same.test", conf.Reply("a"))),
		"b":    scoped("b", "id: one", 0, host("main/b", "same.test", conf.Reply("b"))),
	})
	r.wantDomains(proxy("one", "edge"), "same.test")
	if ignored := r.view(proxy("one", "edge")).Ignored(); len(ignored) != 1 || ignored[0].File != "b" {
		t.Errorf("ignored: %v, want the host of b", ignored)
	}
}

func TestJoinedHostsAreCheckedForGRPC(t *testing.T) {
	r := started(t, docs{"main": conf.File(routes(), conf.GRPCListener("a.test", conf.RDS("main")))})
	if warned := r.Status().Documents; len(warned) != 1 {
		t.Fatalf("got %v, want a warning that no host has the name", warned)
	}
	r.apply(docs{"a": conf.File(host("main/a", "a.test", conf.To("eds")), conf.Cluster("eds"), conf.Assignment("eds", "10.0.0.1:80"))})
	if warned := r.Status().Documents; len(warned) != 0 {
		t.Fatalf("got %v, want no warning", warned)
	}
	r.apply(docs{"a": conf.File(host("main/a", "a.test", conf.To("static")), conf.Typed("config.cluster.v3.Cluster", "name: static"))})
	r.wantHeld("a: gRPC refuses a cluster that is not EDS")
}

func TestAJoinedRouteLeadsToTheHostThatChanged(t *testing.T) {
	r := started(t, docs{"main": conf.File(routes(ownHost)), "a": team("a", "a.test"), "b": team("b", "b.test")})
	before := r.view(anyone).Snapshot().Get(mainRoutes)
	r.apply(docs{"b": team("b", "new.test")})
	var files []string
	for part := range revision.Parts(r.view(anyone).Snapshot().Get(mainRoutes), before) {
		files = append(files, config.OriginOf(part).File)
	}
	if fmt.Sprint(files) != "[b]" {
		t.Errorf("the parts that changed are in %v, want b", files)
	}
}

func manyTeams(n int) docs {
	all := docs{"main": conf.File(routes(), conf.Cluster("web"))}
	for i := range n {
		all[fmt.Sprint("t", i)] = conf.File(host(fmt.Sprint("main/t", i), fmt.Sprintf("t%d.test", i), conf.To("web")))
	}
	return all
}

// editHost edits one host, and returns the view as a proxy that had the one before would get it.
func editHost(r *rig, before *revision.View, i int) *revision.View {
	r.apply(docs{"t0": conf.File(host("main/t0", "t0.test", fmt.Sprintf("route: {cluster: web, timeout: %ds}", i+1)))})
	r.updates = r.updates[len(r.updates)-1:]
	after := before.Update(r.latest())
	if after.Snapshot().Get(mainRoutes).Equal(before.Snapshot().Get(mainRoutes)) {
		r.t.Fatalf("the edit did not reach the routes")
	}
	return after
}

func TestEditingAHostDecodesNoOther(t *testing.T) {
	allocations := func(hosts int) float64 {
		r, i := started(t, manyTeams(hosts)), 0
		view := r.view(anyone)
		return testing.AllocsPerRun(5, func() { i++; view = editHost(r, view, i) })
	}
	if few, many := allocations(50), allocations(1000); many > 1.5*few {
		t.Errorf("an edit allocates %.0f times among 1,000 hosts, and %.0f times among 50", many, few)
	}
}

func BenchmarkEditOneHost(b *testing.B) {
	for _, hosts := range []int{500, 5000, 50000} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			r := started(b, manyTeams(hosts))
			view := editHost(r, r.view(anyone), 0)
			for i := 1; b.Loop(); i++ {
				view = editHost(r, view, i)
			}
		})
	}
}
