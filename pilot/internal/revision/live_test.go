package revision_test

import (
	"bytes"
	"testing"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

func configOf(t *testing.T, text string) *revision.Config {
	t.Helper()
	result := gate.Check(gate.Options{Secrets: revision.SecretPolicy{Open: true}}, []source.Document{{Name: "a.yaml", Data: []byte(text)}})
	if result.Config == nil {
		t.Fatal(result.Problems)
	}
	return result.Config
}

func served(c *revision.Config, typ discovery.Type, name string) *discovery.Resource {
	return c.View(c.Key(revision.Client{})).Snapshot().Get(discovery.Key{Type: typ, Name: name})
}

func TestAnAssignmentThatMovesWithItsClusterStaysWithItsRevision(t *testing.T) {
	site := func(timeout, web, other string) *revision.Config {
		return configOf(t, conf.File(conf.Cluster("web", "connect_timeout: "+timeout), conf.Assignment("web", web),
			conf.Cluster("other"), conf.Assignment("other", other)))
	}
	before, moved := site("1s", "10.0.0.1:80", "10.0.1.1:80"), site("2s", "10.0.0.1:443", "10.0.1.2:80")
	later, reverted := site("2s", "10.0.0.2:443", "10.0.1.3:80"), site("1s", "10.0.0.2:80", "10.0.1.3:80")
	if moved.Keeping(moved, later) != moved {
		t.Error("endpoints that changed by themselves are kept")
	}
	old := before.Keeping(before, moved)
	decoded, err := revision.Decode(nil, old.Encode(nil))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []*revision.Config{old, decoded} {
		for i, step := range []struct{ today, webFrom *revision.Config }{{moved, before}, {later, before}, {reverted, reverted}} {
			c = c.WithLive(step.today)
			if !served(c, discovery.Endpoint, "web").Equal(served(step.webFrom, discovery.Endpoint, "web")) ||
				!served(c, discovery.Endpoint, "other").Equal(served(step.today, discovery.Endpoint, "other")) {
				t.Errorf("step %d: the wrong endpoints are served", i)
			}
			if kept := len(c.Kept()) == 1; kept != (step.webFrom == before) || c.Revision() != before.Revision() {
				t.Errorf("step %d: revision %s keeps %v", i, c.Revision(), c.Kept())
			}
		}
	}
}

func TestAnOverrideThatComesWithItsClusterStaysOutOfOlderRevisions(t *testing.T) {
	base := conf.File(conf.Cluster("web"), conf.Assignment("web", "10.0.0.1:80"))
	before := configOf(t, base)
	after := configOf(t, base+"---\napiVersion: xdspilot.dev/v1\nkind: EnvoyConfig\nmetadata: {name: tls}\nspec: {priority: 1, resources: ["+
		conf.Cluster("web", "connect_timeout: 2s")+", "+conf.Assignment("web", "10.0.0.1:443")+"]}\n")
	if old := before.Keeping(before, after).WithLive(after); !served(old, discovery.Endpoint, "web").Equal(served(before, discovery.Endpoint, "web")) {
		t.Error("the old cluster gets the new endpoints")
	}
}

func TestSavedSecretsFillOnlyGaps(t *testing.T) {
	ca := harness.NewCA(t)
	listener := conf.Listener("l", "127.0.0.1:443", conf.HTTP(conf.Inline(conf.Reply("hi"))), conf.TLS(conf.ADS, "cert"))
	secret := conf.Secret("cert", ca.Issue("a"))
	first, rotated := configOf(t, conf.File(listener, secret)), configOf(t, conf.File(listener, conf.Secret("cert", ca.Issue("a"))))
	if !bytes.Equal(first.EncodeSecrets(), configOf(t, conf.File(secret)).EncodeSecrets()) {
		t.Error("the place of a secret changes its encoding")
	}
	saved, err := revision.DecodeSecrets(first.EncodeSecrets())
	if err != nil {
		t.Fatal(err)
	}
	cert := served(first, discovery.Secret, "cert")
	lacking := first.With([]revision.Edit{{Placement: revision.Placement{Resource: cert, Selector: &revision.Selector{}}, Drop: true}})
	if served(lacking, discovery.Secret, "cert") != nil || !served(lacking.WithSecrets(saved), discovery.Secret, "cert").Equal(cert) {
		t.Error("a missing secret is not filled in")
	}
	if rotated.WithSecrets(saved) != rotated {
		t.Error("a saved secret replaces a newer one")
	}
}
