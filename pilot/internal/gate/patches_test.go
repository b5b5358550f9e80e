package gate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// patching returns an EnvoyConfig whose first patch is on line 7.
func patching(name, match string, patches ...string) string {
	return fmt.Sprintf("apiVersion: xdspilot.dev/v1\nkind: EnvoyConfig\nmetadata: {name: %s}\nspec:\n  match: {%s}\n  patches:\n  - %s\n",
		name, match, strings.Join(patches, "\n  - "))
}

func merge(typ, name, fields string) string {
	return fmt.Sprintf("{type: %s, name: %q, merge: {%s}}", typ, name, fields)
}

func operations(typ, name string, ops ...string) string {
	return fmt.Sprintf("{type: %s, name: %q, operations: [%s]}", typ, name, strings.Join(ops, ", "))
}

func web(fields ...string) string { return conf.File(conf.Cluster("web", fields...)) }

// wantCluster checks a cluster's connect timeout and buffer limit, given as in "1s 0".
func wantCluster(t *testing.T, c *revision.Config, client revision.Client, name, want string) {
	t.Helper()
	m, err := c.View(c.Key(client)).Snapshot().Get(discovery.Key{Type: discovery.Cluster, Name: name}).Message()
	if err != nil {
		t.Fatal(err)
	}
	cluster := m.(*clusterv3.Cluster)
	if got := fmt.Sprint(cluster.GetConnectTimeout().AsDuration(), " ", cluster.GetPerConnectionBufferLimitBytes().GetValue()); got != want {
		t.Fatalf("%s has %q, want %q", name, got, want)
	}
}

func TestPatchesFollowTheirTargetAndCompose(t *testing.T) {
	r := started(t, docs{
		"web": web("connect_timeout: 1s"),
		"eu":  patching("eu", "cluster: eu", merge("cluster", "web", "connect_timeout: 500ms")),
		"one": patching("one", "id: one", operations("Cluster", "web", "{op: add, path: /per_connection_buffer_limit_bytes, value: 7}")),
	})
	wantCluster(t, r.latest(), anyone, "web", "1s 0")
	wantCluster(t, r.latest(), inCluster("eu"), "web", "500ms 0")
	wantCluster(t, r.latest(), proxy("one", "eu"), "web", "500ms 7")
	r.wantServed(proxy("one", "eu"), discovery.Runtime, "")
	first, view := r.latest(), r.view(inCluster("eu"))

	r.apply(docs{"web": web("connect_timeout: 2s", "per_connection_buffer_limit_bytes: 9")})
	wantCluster(t, r.latest(), inCluster("eu"), "web", "500ms 9")

	r.apply(docs{"eu": patching("eu", "cluster: eu", merge("cluster", "web", "connect_timeout: 3s"))})
	wantCluster(t, r.latest(), inCluster("eu"), "web", "3s 9")
	if !view.Update(r.latest()).Snapshot().Equal(r.view(inCluster("eu")).Snapshot()) {
		t.Error("a view that is updated differs from one that is made afresh")
	}

	// Another replica, or a rollback, has the revision from its stored form.
	stored, err := revision.Decode(r.latest(), first.Encode(r.latest()))
	if err != nil || stored.Revision() != first.Revision() {
		t.Fatalf("decoded revision %s, want %s: %v", stored.Revision(), first.Revision(), err)
	}
	wantCluster(t, stored.WithLive(r.latest()), proxy("one", "eu"), "web", "500ms 7")

	r.apply(docs{"eu": deleted})
	wantCluster(t, r.latest(), inCluster("eu"), "web", "2s 9")
}

func TestTheStrongestPatchIsAppliedLast(t *testing.T) {
	timeout := func(d string) string { return merge("cluster", "web", "connect_timeout: "+d) }
	r := started(t, docs{"web": web(), "z": patching("z", "", timeout("1s"), timeout("2s")), "eu": patching("eu", "cluster: eu", timeout("3s"))})
	wantCluster(t, r.latest(), anyone, "web", "2s 0")
	wantCluster(t, r.latest(), inCluster("eu"), "web", "3s 0")
	r.apply(docs{"top": patching("top", "", timeout("4s")) + "  priority: 1\n"})
	wantCluster(t, r.latest(), inCluster("eu"), "web", "4s 0")
}

func TestABadPatchIsHeld(t *testing.T) {
	base := docs{"base": conf.File(conf.Cluster("web", "connect_timeout: 1s"), conf.Route("main", conf.To("web")), listener("a", 80), listener("b", 81), host("main/a", "a.test", conf.Reply("a")))}
	copies := slices.Repeat([]string{"{op: copy, from: /virtual_hosts, path: /virtual_hosts/-}"}, 100)
	for why, patch := range map[string]string{
		`did you mean "web"`:                        merge("cluster", "wbe", "connect_timeout: 2s"),
		`did you mean "cluster"`:                    merge("clutser", "web", "connect_timeout: 2s"),
		`"secret" is not a type that can be`:        merge("secret", "key", "name: key"),
		`did you mean "connect_timeout"`:            merge("cluster", "web", "connect_timout: 2s"),
		"snake_case":                                merge("cluster", "web", "connectTimeout: 2s"),
		"must not be negative":                      merge("cluster", "web", "connect_timeout: -1s"),
		"cannot change the type or the name":        merge("cluster", "web", "name: other"),
		"either merge or operations":                "{type: cluster, name: web}",
		"needs the type and the name":               "{name: web, merge: {}}",
		"expected a mapping":                        "{type: cluster, name: web, merge: [1]}",
		"not an operation of JSON Patch":            operations("cluster", "web", "{op: set, path: /a, value: 1}"),
		"add needs a value":                         operations("cluster", "web", "{op: add, path: /a}"),
		"must be a JSON Pointer":                    operations("cluster", "web", "{op: remove, path: connect_timeout}"),
		"from 1 to 200 operations":                  operations("cluster", "web"),
		"operations[1]: the patch does not apply":   operations("cluster", "web", "{op: test, path: /name, value: web}", "{op: remove, path: /health_checks}"),
		"it copies more than":                       operations("route", "main", copies...),
		`cluster "other" is not defined`:            operations("route", "main", "{op: replace, path: /virtual_hosts/0/routes/0/route/cluster, value: other}"),
		"has the same address":                      merge("listener", "a", "address: {socket_address: {port_value: 81}}"),
		`is taken by route "main"`:                  merge("virtual-host", "main/a", `domains: ["*"]`),
		"sensitive value inline, which a patch may": merge("cluster", "web", `transport_socket: {name: tls, typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext, common_tls_context: {tls_certificates: [{certificate_chain: {filename: /c}, private_key: {filename: /k}, password: {inline_string: hunter2}}]}}}`),
	} {
		t.Run(why, func(t *testing.T) {
			r := started(t, base)
			before := r.latest()
			r.apply(docs{"eu": patching("eu", "cluster: eu", patch)})
			r.wantHeld("eu: " + why)
			if r.latest() != before {
				t.Error("something was published")
			}
			if problems := r.Status().Documents[0].Problems; problems[0].File != "eu" || problems[0].Line != 7 || strings.Contains(problems[0].Detail(), "hunter2") {
				t.Errorf("got %s, want it at the patch and without its secret", problems[0].Detail())
			}
		})
	}
}

func TestAnEditThatBreaksAPatchIsHeldUntilThePatchFollows(t *testing.T) {
	replace := operations("cluster", "web", "{op: replace, path: /per_connection_buffer_limit_bytes, value: 7}")
	r := started(t, docs{"web": web("per_connection_buffer_limit_bytes: 1"), "eu": patching("eu", "cluster: eu", replace)})
	r.apply(docs{"web": deleted})
	r.wantHeld("web: the patch has nothing to change")
	r.apply(docs{"web": web("connect_timeout: 2s"), "other": cluster("other")})
	r.wantHeld("web: eu:7")
	r.wantServed(anyone, discovery.Cluster, "other web")

	r.apply(docs{"eu": patching("eu", "cluster: eu", strings.Replace(replace, "replace", "add", 1))})
	r.wantHeld()
	wantCluster(t, r.latest(), inCluster("eu"), "web", "2s 7")
}

func TestAPatchIsCheckedForEachDefinitionThatItMayMeet(t *testing.T) {
	remove := operations("cluster", "web", "{op: remove, path: /per_connection_buffer_limit_bytes}")
	r := started(t, docs{
		"edge": scoped("edge", "cluster: edge-*", 0, conf.Cluster("web", "connect_timeout: 1s", "per_connection_buffer_limit_bytes: 1")),
		"mesh": scoped("mesh", "cluster: mesh-*", 0, conf.Cluster("web")),
	})
	r.apply(docs{"p": patching("p", "id: one", remove)})
	r.wantHeld("p: does not apply")
	r.apply(docs{"p": patching("p", "id: one, cluster: '*dge-eu'", remove)})
	r.wantHeld("p: does not apply")
	r.apply(docs{"p": patching("p", "id: one, cluster: edge-eu*", remove)})
	r.wantHeld()
	wantCluster(t, r.latest(), proxy("one", "edge-eu"), "web", "1s 0")
}

func TestWhatAPatchNamesIsInUse(t *testing.T) {
	to := func(name string) string {
		return patching("eu", "cluster: eu", operations("route", "main", fmt.Sprintf("{op: replace, path: /virtual_hosts/0/routes/0/route/cluster, value: %q}", name)))
	}
	r := started(t, docs{"web": web(), "main": route("main", "web"), "spare": cluster("spare"), "eu": to("spare")}, withServices)
	r.apply(docs{"spare": deleted})
	r.wantHeld("spare: still uses it")

	r.generate(service(t, "api.shop:80"), nil)
	r.apply(docs{"eu": to("api.shop:80")})
	r.wantHeld()
	r.wantServed(inCluster("eu"), discovery.Cluster, "api.shop:80 web")
	r.wantServed(anyone, discovery.Cluster, "web")

	r.generate(nil, service(t, "api.shop:80"))
	r.wantLacking("eu: no Kubernetes Service")
}

func TestAPatchOfADiscoveredResourceIsReportedWhileItDoesNotApply(t *testing.T) {
	const name = "api.shop:80"
	patch := operations("cluster", name, "{op: replace, path: /per_connection_buffer_limit_bytes, value: 7}")
	limited := generatedFrom(t, conf.Cluster(name, "connect_timeout: 7s", "per_connection_buffer_limit_bytes: 1"))
	r := started(t, docs{"p": patching("p", "", patch)}, withServices)
	r.wantLacking("p: the patch has nothing to change")

	r.generate(limited, nil)
	r.apply(docs{"main": route("main", name)})
	r.wantLacking()
	wantCluster(t, r.latest(), anyone, name, "7s 7")

	revision := r.latest().Revision()
	r.generate(service(t, name), nil)
	r.wantLacking("p: the patch does not apply")
	wantCluster(t, r.latest(), anyone, name, "7s 0")
	if r.latest().Revision() != revision || len(r.view(anyone).Ignored()) != 1 {
		t.Errorf("revision %s, want %s still; the view ignores %v", r.latest().Revision(), revision, r.view(anyone).Ignored())
	}
	r.generate(limited, nil)
	r.wantLacking()
}

func TestNoPatchHoldsWhatASourceBuilds(t *testing.T) {
	r := started(t, docs{"other": cluster("other")})
	build := func(fields ...string) {
		m, _ := generatedFrom(t, conf.Cluster("web", fields...))[0].Resource.Message()
		r.Submit(source.Batch{Changed: []source.Document{{Name: "built", Messages: []source.Message{{Resource: m}}}}})
	}
	r.apply(docs{"p": patching("p", "", operations("cluster", "web", "{op: replace, path: /per_connection_buffer_limit_bytes, value: 7}"))})
	r.wantHeld("p: nothing to change")
	build("connect_timeout: 1s", "per_connection_buffer_limit_bytes: 1")
	r.wantHeld()
	wantCluster(t, r.latest(), anyone, "web", "1s 7")

	build("connect_timeout: 2s")
	r.wantHeld()
	r.wantLacking("p: does not apply")
	wantCluster(t, r.latest(), anyone, "web", "2s 0")
	r.apply(docs{"built": deleted})
	r.wantHeld()
	r.wantLacking("p: nothing to change")
}

func TestAPatchOfADeletedGatewayLetsANewReplicaStart(t *testing.T) {
	r := started(t, docs{"p": patching("p", "", merge("listener", "gone", "stat_prefix: mine"))}, func(o *gate.Options) { dir(o).Unguarded = true })
	r.wantLacking("p: nothing to change")
}

func TestAPatchKeepsToTheSecretsOfItsNamespace(t *testing.T) {
	const certificates = "/filter_chains/0/transport_socket/typed_config/common_tls_context/tls_certificate_sds_secret_configs"
	tls := fmt.Sprintf(`{"@type": type.googleapis.com/envoy.config.listener.v3.Listener, name: edge, address: {socket_address: {address: 127.0.0.1, port_value: 443}},
      filter_chains: [{filters: [{name: tcp, typed_config: %s}], %s}]}`, conf.TCP("web"), conf.TLS(conf.ADS, "bank/key"))
	client := func(secret string) string {
		return fmt.Sprintf(`transport_socket: {name: tls, typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext,
      common_tls_context: {tls_certificate_sds_secret_configs: [{name: %q, sds_config: {ads: {}}}]}}}`, secret)
	}
	inline := strings.Replace(client("x"), `tls_certificate_sds_secret_configs: [{name: "x", sds_config: {ads: {}}}]`,
		"tls_certificates: [{certificate_chain: {filename: /c}, private_key: {filename: /k}, password: {inline_string: hunter2}}]", 1)
	key := func(name string) source.Live {
		return generatedFrom(t, conf.Typed("extensions.transport_sockets.tls.v3.Secret",
			fmt.Sprintf("name: %q, tls_certificate: {certificate_chain: {filename: /c}, private_key: {filename: /k}}", name)))[0]
	}
	r := newRig(t, withServices, withSecretsTo())
	r.generate([]source.Live{key("bank/key"), key("shop/key")}, nil)
	r.apply(docs{"web": web(), "bank": scoped("bank", "identity: bank*", 0, tls, conf.Cluster("vault", inline))})
	shop := func(match, patch string) {
		r.Submit(source.Batch{Changed: []source.Document{{Name: "shop", Namespace: "shop", Data: []byte(patching("shop", match, patch))}}})
	}
	thief, bank := revision.Client{Identity: "thief"}, revision.Client{Identity: "bank"}

	shop("identity: thief", merge("cluster", "web", client("bank/key")))
	r.wantHeld(`shop: can use only Secrets of "shop"`)
	shop("identity: bank", operations("listener", "edge", fmt.Sprintf("{op: copy, from: %s/0, path: %s}", certificates,
		strings.Replace(certificates, "tls_certificate_sds_secret_configs", "validation_context_sds_secret_config", 1))))
	r.wantHeld(`shop: a new use of secret "bank/key"`)
	shop("identity: bank", operations("cluster", "vault", "{op: copy, from: /transport_socket/typed_config/common_tls_context/tls_certificates/0/password/inline_string, path: /alt_stat_name}"))
	r.wantHeld("shop: may not patch it")
	shop("", merge("cluster", "web", client("shop/key")))
	r.wantHeld("shop: no proxy would be allowed to have it")

	// A patch unlocks neither its target nor the secrets that the target has.
	shop("identity: [thief, bank]", merge("listener", "edge", "stat_prefix: mine"))
	r.wantHeld()
	r.wantServed(thief, discovery.Listener, "")
	r.wantServed(thief, discovery.Secret, "")

	shop("identity: thief", merge("cluster", "web", client("shop/key")))
	r.wantHeld()
	r.wantServed(thief, discovery.Secret, "shop/key")
	r.wantServed(bank, discovery.Secret, "bank/key")

	// A patch that waits for its target meets the limit in the view, also on a replica that has only the stored revision.
	shop("identity: bank", merge("cluster", "late.shop:80", client("bank/key")))
	r.generate(service(t, "late.shop:80"), nil)
	r.apply(docs{"main": route("main", "late.shop:80")})
	r.wantLacking("shop: a new use of secret")
	stored, err := revision.Decode(nil, r.latest().Encode(nil))
	if err != nil {
		t.Fatal(err)
	}
	stored = stored.WithLive(r.latest())
	if refs := stored.View(stored.Key(bank)).Snapshot().Get(discovery.Key{Type: discovery.Cluster, Name: "late.shop:80"}).References(); len(refs) != 1 {
		t.Errorf("the cluster refers to %v, want only its assignment", refs)
	}
}

func TestPatchesSurviveARestart(t *testing.T) {
	disk := newDisk(t)
	r, bucket := disk.restarted(t, nil)
	r.apply(docs{"web": web(), "eu": patching("eu", "cluster: eu", merge("cluster", "web", "connect_timeout: 3s"))})
	r.Close()

	again, _ := disk.restarted(t, bucket.All())
	again.apply(docs{"web": web(), "eu": broken})
	again.wantHeld("eu: ")
	wantCluster(t, again.latest(), inCluster("eu"), "web", "3s 0")
	if got, want := again.latest().Revision(), r.latest().Revision(); got != want {
		t.Errorf("revision %s, want %s", got, want)
	}
}

func TestChangesShowWhatAPatchDoes(t *testing.T) {
	check := func(d docs) *revision.Config { return gate.Check(gate.Options{}, d.batch().Changed).Config }
	edge := scoped("edge", "cluster: edge", 0, conf.Cluster("web", "connect_timeout: 1s"))
	from, to := check(docs{"edge": edge}), check(docs{"edge": edge, "p": patching("p", "id: one", merge("cluster", "web", "connect_timeout: 3s"))})
	changes := slices.Collect(from.Changes(to))
	if len(changes) != 1 || changes[0].Selector != "id=one + cluster=edge" || changes[0].Old.Equal(changes[0].New) || config.OriginOf(changes[0].New).String() != "p:7" {
		t.Fatalf("changes: %+v", changes)
	}
	if back := slices.Collect(to.Changes(from)); len(back) != 1 || !back[0].New.Equal(changes[0].Old) {
		t.Fatalf("changes back: %+v", back)
	}
}
