package e2e_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// A platform is a directory with a file for each team, and an Envoy in each of the regions eu and us.
// A team's domain is one of the two names that every machine has for loopback.
type platform struct {
	t      *testing.T
	dir    string
	pilot  *harness.Pilot
	eu, us string // the Envoys' ports
}

var teamDomains = map[string]string{"shop": "127.0.0.1", "blog": "localhost"}

func startPlatform(t *testing.T, flags ...string) *platform {
	eu, us := harness.Addr(t), harness.Addr(t)
	p := &platform{t: t, dir: t.TempDir(), eu: eu[strings.LastIndexByte(eu, ':'):], us: us[strings.LastIndexByte(us, ':'):]}
	front := func(region, addr string) string {
		return opsScoped(region, conf.Listener("front", addr, conf.HTTP(conf.RDS("public"))))
	}
	p.write("platform/eu.yaml", front("eu", eu))
	p.write("platform/us.yaml", front("us", us))
	p.write("platform/routes.yaml", conf.File(conf.Typed("config.route.v3.RouteConfiguration", "name: public, ignore_port_in_host_matching: true")))
	p.release("shop", "shop-0")
	p.release("blog", "blog-0")
	p.pilot = harness.StartPilot(t, append(flags, "--config", p.dir, "--removal-grace", "100ms")...)
	harness.StartEnvoy(t, harness.Bootstrap{Server: p.pilot.XDSAddr, ID: "eu", Cluster: "eu"}.YAML())
	harness.StartEnvoy(t, harness.Bootstrap{Server: p.pilot.XDSAddr, ID: "us", Cluster: "us", Delta: true}.YAML())
	p.pilot.Run("wait", "--min-proxies", "2").OK(t)
	return p
}

func (p *platform) write(name, text string) {
	path := filepath.Join(p.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		p.t.Fatal(err)
	}
	harness.WriteFile(p.t, path, text)
}

func teamHost(name, domain, action string, fields ...string) string {
	return conf.Typed("config.route.v3.VirtualHost", append(fields, fmt.Sprintf("name: %q, domains: [%q], routes: [{match: {prefix: /}, %s}]", name, domain, action))...)
}

// release moves a team to a new cluster, whose backend has the same name. Its host is on line 2.
func (p *platform) release(team, cluster string, hostFields ...string) {
	p.write("teams/"+team+".yaml", conf.File(teamHost("public/"+team, teamDomains[team], conf.To(cluster), hostFields...),
		conf.Cluster(cluster), conf.Assignment(cluster, harness.StartBackend(p.t, cluster).Addr)))
}

func teamURL(team, port string) string { return "http://" + teamDomains[team] + port }

func (p *platform) traffic() *harness.Traffic {
	var callers []harness.Caller
	for team := range teamDomains {
		callers = append(callers, harness.HTTP1(teamURL(team, p.eu), nil), harness.HTTP2(teamURL(team, p.us), nil))
	}
	return harness.StartTraffic(p.t, callers...)
}

// expect checks, without waiting, who answers a team's requests in each region.
func (p *platform) expect(team, eu, us string) {
	p.t.Helper()
	for port, want := range map[string]string{p.eu: eu, p.us: us} {
		if got, err := harness.Fetch(http.MethodGet, teamURL(team, port)); got != want {
			p.t.Fatalf("%s is answered by %q, want %q: %v", teamURL(team, port), got, want, err)
		}
	}
}

// refusedByEnvoy is a field of a virtual host that passes validation.
var refusedByEnvoy = "typed_per_filter_config: {lua: " +
	conf.Typed("extensions.filters.http.lua.v3.LuaPerRoute", fmt.Sprintf("source_code: {inline_string: %q}", brokenScript)) + "}"

func TestTeamsDeployPastEachOthersMistakes(t *testing.T) {
	t.Parallel()
	p := startPlatform(t)
	traffic := p.traffic()
	for i, mistake := range []string{"resources: [{", conf.File(teamHost("public/blog", teamDomains["shop"], conf.Reply("stolen")))} {
		p.write("teams/blog.yaml", mistake)
		shop := fmt.Sprint("shop-", i+1)
		p.release("shop", shop)
		p.pilot.Run("wait", "--only", "teams/shop.yaml").OK(t)
		p.expect("shop", shop, shop)
		p.expect("blog", "blog-0", "blog-0")
		opsExpect(t, p.pilot.Run("wait"), 1, "blog.yaml is held")
		opsExpect(t, p.pilot.Run("wait", "--only", filepath.Join(p.dir, "teams")), 1, "blog.yaml is held")
	}
	opsExpect(t, p.pilot.Run("wait", "--only", "teams/shpo.yaml"), 1, "no document at teams/shpo.yaml")
	p.write("teams/new.yaml", "resource: []")
	opsExpect(t, p.pilot.Run("wait", "--only", "teams/new.yaml"), 1, "not Envoy config")
	opsExpect(t, p.pilot.Run("wait", "--only", "shop.yaml", "--only", "blog.yaml"), 1, "blog.yaml:2", "is taken by")
	opsExpect(t, p.pilot.Run("get", "route", "public", "--proxy", "eu"), 0, "joined by virtual-host public/shop (", "shop.yaml:2)", "cluster: shop-2")

	// Envoy refuses a route configuration whole, so this mistake does hold up another team's edit.
	p.release("blog", "blog-1", refusedByEnvoy)
	refusal := p.pilot.Run("wait", "--only", "blog.yaml")
	opsExpect(t, refusal, 1, "refused route public/blog (", "blog.yaml:2)")
	if strings.Contains(refusal.Stdout+refusal.Stderr, "shop.yaml") {
		t.Errorf("another team's file is suspected:\n%s%s", refusal.Stdout, refusal.Stderr)
	}
	opsExpect(t, harness.RunPilot(t, "validate", p.dir, "--envoy", tools.Find(t, "envoy")), 1, "blog.yaml:2")
	p.pilot.Run("wait", "--only", "shop.yaml").OK(t)
	p.release("shop", "shop-3")
	opsExpect(t, p.pilot.Run("wait", "--only", "shop.yaml"), 1, "blog.yaml:2")

	p.release("blog", "blog-2")
	p.pilot.Run("wait").OK(t)
	p.expect("shop", "shop-3", "shop-3")
	p.expect("blog", "blog-2", "blog-2")
	traffic.AwaitMore(10)
	traffic.RequireNoFailures()
}

func TestATeamWaitsInVainForAProxyThatRefusesItsListener(t *testing.T) {
	t.Parallel()
	p := startPlatform(t)
	p.write("platform/asia.yaml", opsScoped("asia", conf.Listener("front", p.pilot.HTTPAddr, conf.HTTP(conf.RDS("public"))))) // the address is taken
	p.pilot.Run("wait").OK(t)
	harness.StartEnvoy(t, harness.Bootstrap{Server: p.pilot.XDSAddr, ID: "asia", Cluster: "asia"}.YAML())
	opsExpect(t, p.pilot.Run("wait", "--only", "shop.yaml", "--min-proxies", "3"), 1, "refused listener front")
}

func TestATeamsHostHaltsAtItsCanary(t *testing.T) {
	t.Parallel()
	p := startPlatform(t, "--rollout", "1,100%", "--rollout-pause", "1h")
	traffic := p.traffic()
	p.release("blog", "blog-1", refusedByEnvoy)
	opsExpect(t, p.pilot.Run("wait", "--only", "blog.yaml"), 1, "halted", "public/blog (", "blog.yaml:2)")
	p.pilot.Run("wait", "--only", "shop.yaml").OK(t)
	p.release("shop", "shop-1")
	opsExpect(t, p.pilot.Run("wait", "--only", "shop.yaml"), 1, "halted", "blog.yaml:2")
	p.expect("blog", "blog-0", "blog-0")
	traffic.RequireNoFailures()
}

// shopPatch returns a patch of the shop's host in the region eu. It begins on line 7.
func shopPatch(name, body string) string {
	return `apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata: {name: ` + name + `}
spec:
  match: {cluster: eu}
  patches:
  - type: virtual-host
    name: public/shop
    ` + body + "\n"
}

var toNear = shopPatch("eu", "operations:\n    - {op: replace, path: /routes/0/route/cluster, value: near}")

func TestARegionDiffersByAPatch(t *testing.T) {
	t.Parallel()
	p := startPlatform(t, "--rollout", "1,100%", "--rollout-pause", "1ms")
	traffic := p.traffic()
	p.write("regions/backends.yaml", conf.File(conf.Cluster("near"), conf.Assignment("near", harness.StartBackend(t, "near").Addr)))
	p.pilot.Run("wait").OK(t)

	next := t.TempDir()
	if err := os.CopyFS(next, os.DirFS(p.dir)); err != nil {
		t.Fatal(err)
	}
	harness.WriteFile(t, filepath.Join(next, "regions/eu.yaml"), toNear)
	shown := []string{"changed virtual-host public/shop (", "eu.yaml:7) for cluster=eu", "routes[0].route.cluster", "- shop-0", "+ near"}
	opsExpect(t, p.pilot.Run("diff", next), 0, shown...)
	opsExpect(t, harness.RunPilot(t, "diff", p.dir, next), 0, shown...)

	p.write("regions/eu.yaml", toNear)
	p.pilot.Run("wait", "--for", next).OK(t)
	p.expect("shop", "near", "shop-0")
	opsExpect(t, p.pilot.Run("get", "virtual-host", "public/shop", "--proxy", "eu"), 0, "shop.yaml:2)", "# patched by ", "eu.yaml:7", "cluster: near")
	served := filepath.Join(t.TempDir(), "served.yaml")
	harness.WriteFile(t, served, p.pilot.Run("get", "all").OK(t))
	opsExpect(t, harness.RunPilot(t, "validate", served), 0, "3 virtual-hosts")

	p.pilot.Run("rollback").OK(t)
	harness.AwaitBody(t, teamURL("shop", p.eu), "shop-0")
	p.pilot.Run("rollback", "--clear").OK(t)
	p.release("shop", "shop-1")
	p.pilot.Run("wait").OK(t)
	p.expect("shop", "near", "shop-1")

	p.write("teams/shop.yaml", conf.File(teamHost("public/shop", teamDomains["shop"], conf.Reply("closed"))))
	opsExpect(t, p.pilot.Run("wait"), 1, "shop.yaml is held", "eu.yaml:10", "the patch does not apply")
	p.pilot.Restart()
	opsExpect(t, p.pilot.Run("get", "virtual-host", "public/shop"), 0, "cluster: near", "cluster: shop-1")
	p.release("shop", "shop-2")
	p.pilot.Run("wait", "--min-proxies", "2").OK(t)
	p.expect("shop", "near", "shop-2")

	p.write("regions/lua.yaml", shopPatch("lua", "merge: {"+refusedByEnvoy+"}"))
	opsExpect(t, p.pilot.Run("wait"), 1, "halted", "lua.yaml:7")
	traffic.AwaitMore(10)
	traffic.RequireNoFailures()
}

func TestPatchesThatFailOnlyTogetherFailTheWait(t *testing.T) {
	t.Parallel()
	remove := func(name, match string) string {
		return fmt.Sprintf("---\n{apiVersion: xdspilot.dev/v1, kind: EnvoyConfig, metadata: {name: %s}, spec: {match: {%s}, "+
			"patches: [{type: cluster, name: web, operations: [{op: remove, path: /connect_timeout}]}]}}\n", name, match)
	}
	pilot, _ := opsServe(t, conf.File(opsCluster("web", "1s"))+remove("a", "id: one")+remove("b", "cluster: edge"))
	pilot.Run("wait").OK(t)
	harness.StartEnvoy(t, harness.Bootstrap{Server: pilot.XDSAddr, ID: "one", Cluster: "edge"}.YAML())
	opsExpect(t, pilot.Run("wait", "--min-proxies", "1"), 1, "not all of the config is in effect", "the patch does not apply")
	opsExpect(t, pilot.Run("status"), 0, "error", "the patch does not apply")
}

func TestGRPCClientsFollowAJoinedHost(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	release := func(name string) {
		harness.WriteFile(t, filepath.Join(dir, "team.yaml"), conf.File(teamHost("mesh/greeter", "greeter", conf.To(name)),
			conf.Cluster(name), conf.Assignment(name, xdsgrpc.StartBackend(t, name).Addr)))
	}
	harness.WriteFile(t, filepath.Join(dir, "mesh.yaml"), conf.File(conf.GRPCListener("greeter", conf.RDS("mesh")), conf.Typed("config.route.v3.RouteConfiguration", "name: mesh")))
	release("v0")
	pilot := harness.StartPilot(t, "--config", dir)
	traffic := harness.StartTraffic(t, xdsgrpc.Caller(xdsgrpc.Dial(t, xdsgrpc.Bootstrap(pilot.XDSAddr, "client"), "greeter")))
	for _, name := range []string{"v1", "v2", "v3"} {
		release(name)
		traffic.AwaitBackend(name)
	}
	traffic.RequireNoFailures()
}
