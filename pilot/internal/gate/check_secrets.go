package gate

import (
	"slices"
	"strings"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

const unlockHint = "put it in an EnvoyConfig that has match.identity, or name identities with --secrets-to"

// restricted reports whether e goes only to identities that --secrets-to names.
func (g *Gate) restricted(e *entry) bool {
	return e.Resource != nil && e.Sensitive() && !g.opts.Secrets.Open && !e.Selector.Verified()
}

func (g *Gate) reachesNobody(e *entry) bool { return g.restricted(e) && len(g.opts.Secrets.To) == 0 }

// checkSecrets holds what the secret policy would give to nobody, and what reaches into another
// namespace.
func (t *trial) checkSecrets() {
	g := t.gate
	for r := range t.edits() {
		e := r.new
		if e.result != nil {
			t.checkPatchedSecrets(e)
			continue
		}
		if g.reachesNobody(e) {
			what, hint := "is a secret", unlockHint
			if e.key.Type != discovery.Secret {
				what, hint = "has a sensitive value inline", hint+", or give the value as a file name or by SDS"
			}
			t.blame(e.doc, e.origin().Errorf("", "%s %s, and no proxy is allowed to have it", describe(e.key), what), hint)
		}
		if !slices.ContainsFunc(e.references(), func(k discovery.Key) bool { return k.Type == discovery.Secret && g.isDiscoverable(k) }) {
			continue
		}
		namespace := g.docs[e.doc].namespace
		for _, ref := range referencesOf(e) {
			switch k := ref.Key; {
			case k.Type != discovery.Secret || !g.isDiscoverable(k):
			case namespace != "" && !strings.HasPrefix(k.Name, namespace+"/"):
				t.blame(e.doc, e.origin().Errorf(ref.Path, "%s is in another namespace; this EnvoyConfig can use only Secrets of %q", describe(k), namespace), "")
			case !g.opts.Secrets.Open && !e.Selector.Verified() && !g.index.defines(k, e.Selector):
				t.blameUnreachable(e, ref)
			}
		}
	}
}

// checkPatchedSecrets looks at the secrets that patches bring. Only a patch's own match unlocks
// those. [revision.ApplyPatches] keeps it to its namespace.
func (t *trial) checkPatchedSecrets(e *entry) {
	g := t.gate
	for _, w := range e.result.added {
		if k := w.key; k.Type == discovery.Secret && g.isDiscoverable(k) && !g.opts.Secrets.Open && !w.selector.Verified() && !g.index.defines(k, e.Selector) {
			refs := referencesOf(e)
			t.blameUnreachable(e, refs[slices.IndexFunc(refs, func(ref discovery.Reference) bool { return ref.Key == k })])
		}
	}
}

func (t *trial) blameUnreachable(e *entry, secret discovery.Reference) {
	t.blame(e.doc, e.origin().Errorf(secret.Path, "%s is a Kubernetes Secret, and no proxy would be allowed to have it", describe(secret.Key)),
		"refer to it from an EnvoyConfig that has match.identity")
}

// checkWithholding asks for approval where a listener or cluster that proxies have would turn
// sensitive. Withholding it would delete it from those that are not allowed secrets.
func (t *trial) checkWithholding() {
	for r := range t.edits() {
		t.checkWithheld(r.new)
	}
	for gone := range t.removals() { // it may have been overriding a sensitive one
		t.checkWithheld(gone)
	}
}

func (t *trial) checkWithheld(changed *entry) {
	g, k := t.gate, changed.key
	if k.Type != discovery.Listener && k.Type != discovery.Cluster || t.byDoc[changed.doc].approved ||
		!slices.ContainsFunc(g.index.providers[k].Near(changed.Selector), g.restricted) {
		return
	}
	groups := t.clients()
	if !g.ready { // the proxies have yet to reconnect, and any of them may be one that loses it
		anyone := changed.Selector.Group()
		anyone.Name, anyone.Trusted = "any proxy whose identity --secrets-to does not name", false
		groups = []revision.Group{anyone}
	}
	for _, a := range groups {
		if a.Trusted || !a.Sees(changed.Selector) {
			continue
		}
		if e := g.index.winner(k, a).unpatched(); e != nil && g.restricted(e) && t.served(a).Get(k) != nil {
			problem := e.origin().Errorf("", "%s has a sensitive value inline, so it would be deleted from %s", describe(k), a.Name)
			t.blame(changed.doc, problem, unlockHint+"; if the deletion is meant, run pilot approve").needsApproval = true
			return
		}
	}
}
