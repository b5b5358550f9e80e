package kube_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
	"github.com/xdspilot/xdspilot/tests/tools"
)

func (s *space) label(key, value string) {
	s.t.Helper()
	s.Apply(s.t, fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s: %q}}}", s.name, key, value))
}

// awaitServed waits until the server's config has a text, or no longer has it.
func awaitServed(t *testing.T, p *harness.Pilot, text string, want bool) {
	t.Helper()
	harness.Until(t, fmt.Sprintf("%s to be served: %t", text, want), func() bool { return strings.Contains(p.Get("/debug/configz"), text) == want })
}

func (c *cluster) testNamespacesByLabel(t *testing.T) {
	own, first, later := c.newSpace(t, "picky"), c.newSpace(t, "picky-first"), c.newSpace(t, "picky-later")
	for _, s := range []*space{own, first, later} {
		s.envoyConfig("a", conf.Cluster("of-"+s.name+"-space"))
	}
	own.label("picky", "yes")
	first.label("picky", "yes")
	p := own.serve("--config-namespace-selector", "picky=yes")
	served := p.Get("/debug/configz")
	if expectContains(t, served, "of-picky-space", "of-picky-first"); strings.Contains(served, "of-picky-later") {
		t.Errorf("it serves a namespace without the label:\n%s", served)
	}

	// Each wait passes only once the server has caught up with the labels. Its own namespace needs none.
	later.label("picky", "yes")
	first.label("picky", "no")
	own.label("picky", "no")
	p.Run("wait").OK(t)
	served = p.Get("/debug/configz")
	if expectContains(t, served, "of-picky-space", "of-picky-later"); strings.Contains(served, "of-picky-first") {
		t.Errorf("it serves a namespace that has lost the label:\n%s", served)
	}

	// One that it may not read is reported, and holds up no other.
	closed := &space{cluster: c, t: t, name: "picky-closed"}
	closed.label("picky", "yes")
	awaitPage(t, p, statusPath, `in the namespace \"picky-closed\"`)
	later.envoyConfig("a", conf.Cluster("edited-meanwhile"))
	awaitServed(t, p, "edited-meanwhile", true)
	closed.label("picky", "no")

	p.Stop()
	first.label("picky", "yes")
	later.label("picky", "no")
	p.Restart()
	awaitServed(t, p, "of-picky-first", true)
	awaitServed(t, p, "edited-meanwhile", false)
	p.Run("wait").OK(t)
}

func (c *cluster) testLostLabel(t *testing.T) {
	own, team, ca := c.newSpace(t, "guarded"), c.newSpace(t, "guarded-team"), harness.NewCA(t)
	team.label("guarded", "yes")
	cert, addr := ca.Issue("127.0.0.1"), harness.Addr(t)
	team.tlsSecret("key", cert.CertPEM, cert.KeyPEM)
	team.tlsSecret("spare", cert.CertPEM, cert.KeyPEM)
	team.envoyConfig("secure", conf.Listener("secure", addr, conf.HTTP(conf.Inline(conf.Reply("ok"))), conf.TLS(conf.ADS, "guarded-team/key")))
	team.envoyConfig("plain", newFrontDoor(t).listener(conf.Reply("ok")))
	p := own.serve("--config-namespace-selector", "guarded=yes", "--approve-count", "2")
	awaitServed(t, p, "guarded-team/spare", true)

	// Neither object is a large removal by itself. While they are held, a new proxy still needs the key.
	team.label("guarded", "no")
	awaitHeld(t, p, 2)
	awaitServed(t, p, "guarded-team/spare", false)
	p.Stop()
	p.Restart()
	awaitHeld(t, p, 2)
	awaitPage(t, p, statusPath, "Secret guarded-team/key is no longer updated")
	startEnvoy(t, p)
	harness.Eventually(t, "the held listener to answer", func() error {
		_, err := harness.NewConnections("https://"+addr, ca.ClientConfig())(t.Context())
		return err
	})

	// The label undoes the removal, and without it an approval completes it.
	team.label("guarded", "yes")
	awaitHeld(t, p, 0)
	team.label("guarded", "no")
	awaitHeld(t, p, 2)
	p.Run("approve").OK(t)
	awaitServed(t, p, "guarded-team/key", false)
}

func (c *cluster) testUserRoles(t *testing.T) {
	s := c.newSpace(t, "roles")
	for _, role := range []string{"view", "edit", "admin"} {
		s.apply("rbac.authorization.k8s.io/v1", "RoleBinding", role, "", fmt.Sprintf("roleRef: {kind: ClusterRole, name: %s}, subjects: [{kind: User, name: %[1]s}]", role))
	}
	may := func(user, action string) bool {
		arguments := append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", t.TempDir(), "-n", s.name, "--as", user, "auth", "can-i"}, strings.Fields(action)...)
		return harness.Run(t, exec.Command(tools.Find(t, "kubectl"), arguments...)).Code == 0
	}
	harness.Until(t, "the built-in roles to be filled", func() bool { return may("admin", "list pods") })
	if may("admin", "create envoyconfigs") {
		t.Error("the server's manifests alone let the admin of a namespace write EnvoyConfigs")
	}
	c.applyKustomization(t, manifests("roles"))
	harness.Until(t, "the roles to be aggregated", func() bool { return may("view", "list envoyconfigs") && may("admin", "create envoyconfigs") })
	for _, denied := range [][2]string{
		{"edit", "create envoyconfigs"},
		{"admin", "patch envoyconfigs --subresource=status"},
		{"admin", "patch namespaces/roles"}, // or it could give itself the label
	} {
		if may(denied[0], denied[1]) {
			t.Errorf("%s may %s", denied[0], denied[1])
		}
	}
}
