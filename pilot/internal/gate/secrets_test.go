package gate_test

import (
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func secret(name string) string {
	return conf.Typed("extensions.transport_sockets.tls.v3.Secret", "name: "+name+", generic_secret: {secret: {inline_string: hush}}")
}

func tlsListener(name, addr, secret string) string {
	return conf.Listener(name, addr, conf.HTTP(conf.Inline(conf.Reply("hi"))), conf.TLS(conf.ADS, secret))
}

// clusterWithPassword gives the password in a field of a DataSource.
func clusterWithPassword(name, field string) string {
	return conf.Cluster(name, "typed_extension_protocol_options: {redis: "+
		conf.Typed("extensions.filters.network.redis_proxy.v3.RedisProtocolOptions", "auth_password: {"+field+": hush}")+"}")
}

func as(identity string) revision.Client {
	return revision.Client{Node: &corev3.Node{Id: "edge", Cluster: "edge"}, Identity: identity}
}

func TestOnlyIdentitiesUnlockSecrets(t *testing.T) {
	r := started(t, docs{
		"base":    conf.File(secret("shared"), clusterWithPassword("inline", "inline_string"), clusterWithPassword("path", "filename")),
		"claimed": scoped("claimed", "cluster: [edge]", 0, secret("claimed")),
		"own":     scoped("own", "identity: [team/*]", 0, secret("own")),
	}, withSecretsTo("ops/*"))
	for identity, want := range map[string]struct{ secrets, clusters, withheld string }{
		"":       {"", "path", "inline claimed shared"},
		"edge":   {"", "path", "inline claimed shared"},
		"team/a": {"own", "path", "inline claimed shared"},
		"ops/a":  {"claimed shared", "inline path", ""},
	} {
		r.wantServed(as(identity), discovery.Secret, want.secrets)
		r.wantServed(as(identity), discovery.Cluster, want.clusters)
		var withheld []string
		for _, w := range r.view(as(identity)).Withheld() {
			withheld = append(withheld, w.Key.Name)
		}
		if got := strings.Join(withheld, " "); got != want.withheld {
			t.Errorf("withheld from %q: %q, want %q", identity, got, want.withheld)
		}
	}
}

func TestAnOverriddenSecretIsNotUnlockedByWhatItOverrides(t *testing.T) {
	r := started(t, docs{
		"mine": scoped("mine", "identity: [team]", 0, secret("s")),
		"top":  scoped("top", "", 1, secret("s")),
	}, withSecretsTo("ops"))
	r.wantServed(as("team"), discovery.Secret, "")
}

func TestConfigThatReachesNobodyIsHeld(t *testing.T) {
	r := started(t, docs{"a": cluster("a")}, withSecretsTo())
	r.apply(docs{
		"a":       conf.File(clusterWithPassword("a", "inline_string")),
		"claimed": scoped("claimed", "id: [edge]", 0, secret("s")),
		"own":     scoped("own", "identity: [edge]", 0, secret("s")),
	})
	r.wantHeld("a: no proxy is allowed to have it", "claimed: --secrets-to")
}

func TestWithholdingDeletesNothingWithoutApproval(t *testing.T) {
	inline := conf.File(clusterWithPassword("a", "inline_string"))
	t.Run("from a connected proxy", func(t *testing.T) {
		r := started(t, docs{"a": cluster("a")}, withSecretsTo("ops"))
		r.proxies = []revision.Client{as("ops"), as("other")}
		r.apply(docs{"a": inline})
		r.wantHeld("a: would be deleted")
		r.wantServed(as("other"), discovery.Cluster, "a")
		r.Approve()
		r.wantServed(as("other"), discovery.Cluster, "")
		r.wantServed(as("ops"), discovery.Cluster, "a")
	})
	t.Run("but there is no need if all are allowed", func(t *testing.T) {
		r := started(t, docs{"a": cluster("a")}, withSecretsTo("ops"))
		r.proxies = []revision.Client{as("ops")}
		r.apply(docs{"a": inline})
		r.wantHeld()
	})
	t.Run("by removing an override", func(t *testing.T) {
		r := started(t, docs{"a": inline, "plain": scoped("plain", "cluster: [edge]", 0, conf.Cluster("a"))}, withSecretsTo("ops"))
		r.proxies = []revision.Client{as("other")}
		r.apply(docs{"plain": deleted})
		r.wantHeld("plain: would be deleted")
	})
	t.Run("while the server was down", func(t *testing.T) {
		r, bucket := newDisk(t).restarted(t, nil, withSecretsTo("ops"))
		r.apply(docs{"a": cluster("a")})
		r, _ = newDisk(t).restarted(t, bucket.All(), withSecretsTo("ops"))
		r.apply(docs{"a": inline})
		r.wantHeld("a: would be deleted")
	})
	t.Run("by turning authentication on", func(t *testing.T) {
		r, bucket := newDisk(t).restarted(t, nil)
		r.apply(docs{"a": inline})
		r = newRig(t, withSecretsTo())
		if err := r.Restore(bucket); err == nil {
			t.Error("content that reaches nobody was restored")
		}
		if r.apply(docs{"a": inline}); r.Status().Ready {
			t.Error("the gate serves the config without the cluster")
		}
	})
}

func TestKubernetesSecrets(t *testing.T) {
	r := newRig(t, withServices, independent, withSecretsTo("ops"))
	r.generate(generatedFrom(t, keyPair("shop/cert"), keyPair("bank/cert")), nil)
	object := func(name, match, secret string) source.Document {
		return source.Document{Name: name, Namespace: "shop", Data: []byte(scoped(name, match, 0, tlsListener(name, "127.0.0.1:0", secret)))}
	}
	forged := object("forged", "identity: [shop]", "bank/cert")
	forged.LastGood, forged.Data = forged.Data, []byte(broken)
	r.Submit(source.Batch{Changed: []source.Document{
		object("claim", "cluster: [edge]", "shop/cert"),
		object("foreign", "identity: [shop]", "bank/cert"),
		object("own", "identity: [shop]", "shop/cert"),
		forged,
	}})
	r.wantHeld("claim: match.identity", "foreign: another namespace", "forged: ")
	r.wantServed(as("shop"), discovery.Secret, "shop/cert")
	r.wantServed(as("bank"), discovery.Secret, "")
	r.wantServed(as("ops"), discovery.Secret, "")

	r.apply(docs{"own": deleted})
	r.wantServed(as("shop"), discovery.Secret, "")
}
