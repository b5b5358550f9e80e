package gate_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

const secretType = "extensions.transport_sockets.tls.v3.Secret"

func keyPair(name string) string {
	return conf.Typed(secretType, "name: "+name+", tls_certificate: {certificate_chain: {filename: /c}, private_key: {filename: /k}}")
}

func authority(name string) string {
	return conf.Typed(secretType, "name: "+name+", validation_context: {trusted_ca: {filename: /ca}}")
}

func verifying(cluster, ca string) string {
	return conf.Cluster(cluster, "transport_socket: {name: tls, typed_config: "+conf.Typed("extensions.transport_sockets.tls.v3.UpstreamTlsContext",
		"common_tls_context: {validation_context_sds_secret_config: {name: "+ca+", sds_config: {ads: {}}}}")+"}")
}

func (r *rig) wantWarning(doc, part string) {
	r.t.Helper()
	if v, _ := r.Verdict(doc); v.Held || !strings.Contains(fmt.Sprint(v.Problems), part) {
		r.t.Fatalf("the verdict on %s is %+v; want a warning with %q", doc, v, part)
	}
}

func TestASecretOfTheWrongKindIsHeld(t *testing.T) {
	const wrong = "holds a certificate, and this place needs a CA"
	start := func(t *testing.T) *rig {
		return started(t, docs{"ca": conf.File(authority("ca")), "pair": conf.File(keyPair("pair")), "c": conf.File(verifying("c", "ca"))})
	}
	for name, test := range map[string]struct {
		change docs
		held   string
	}{
		"when the use changes":       {docs{"c": conf.File(verifying("c", "pair"))}, "c"},
		"when the secret changes":    {docs{"ca": conf.File(keyPair("ca"))}, "ca"},
		"when an override is added":  {docs{"edge": scoped("edge", "cluster: [edge]", 0, keyPair("ca"))}, "edge"},
		"when a narrower use begins": {docs{"edge": scoped("edge", "cluster: [edge]", 0, verifying("c", "pair"))}, "edge"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			r.apply(test.change)
			r.wantHeld(test.held + ": " + wrong)
		})
	}
	t.Run("when an override goes", func(t *testing.T) {
		r := started(t, docs{"low": conf.File(keyPair("ca")), "top": scoped("top", "", 1, authority("ca")), "c": conf.File(verifying("c", "ca"))})
		r.apply(docs{"top": deleted})
		r.wantHeld("top: " + wrong)
	})
	t.Run("when two selectors meet in a proxy", func(t *testing.T) {
		r := started(t, docs{"ca": conf.File(authority("ca")), "edge": scoped("edge", "cluster: [edge]", 0, verifying("c", "ca"))})
		r.proxies = []revision.Client{proxy("p1", "edge")}
		r.apply(docs{"one": scoped("one", "id: [p1]", 0, keyPair("ca"))})
		r.wantHeld("one: " + wrong)
	})
	t.Run("before a discovered secret exists", func(t *testing.T) {
		r := started(t, docs{"c": conf.File(verifying("c", "shop/later"))}, withServices, independent)
		r.wantHeld("c: " + wrong)
	})
	t.Run("but not when both change, in either order", func(t *testing.T) {
		r := start(t)
		r.apply(docs{"c": conf.File(verifying("c", "pair"))})
		r.apply(docs{"pair": conf.File(authority("pair"))})
		r.wantHeld()
	})
}

func TestWhatWasAcceptedBeforeStaysThoughANewRuleRefusesIt(t *testing.T) {
	twoRouters := conf.Listener("l", "127.0.0.1:80", conf.HTTP(conf.Inline(conf.Reply("hi")),
		"{name: first, typed_config: "+conf.Typed("extensions.filters.http.router.v3.Router")+"}"))
	for warning, text := range map[string]string{
		"needs a CA": conf.File(keyPair("pair"), verifying("c", "pair"), listener("l", 80)),
		"last":       conf.File(twoRouters),
	} {
		r := newRig(t, independent)
		r.Submit(source.Batch{Complete: true, Changed: []source.Document{{Name: "old", Data: []byte(text), LastGood: []byte(text)}}})
		r.wantWarning("old", warning)
		r.wantServed(anyone, discovery.Listener, "l")

		fresh := started(t, docs{"new": text}, independent)
		fresh.wantHeld("new: " + warning)
	}
}

func TestAnExpiredCertificateNeverReplacesAValidOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := harness.NewCA(t)
		until := func(d time.Duration) string {
			return conf.File(conf.Secret("cert", ca.IssueUntil(time.Now().Add(d), "a")))
		}
		r := started(t, docs{"cert": until(30 * time.Minute)})
		defer r.Close()
		r.apply(docs{"cert": until(-time.Minute)})
		r.wantHeld("cert: expired at")

		r.apply(docs{"cert": until(10 * time.Minute)})
		if v, _ := r.Verdict("cert"); len(v.Problems) > 0 {
			t.Fatalf("a valid certificate has the problems %v", v.Problems)
		}
		time.Sleep(11 * time.Minute)
		synctest.Wait()
		r.wantWarning("cert", "expired at")

		alone := started(t, docs{"cert": until(-time.Minute)})
		defer alone.Close()
		if v, _ := alone.Verdict("cert"); !strings.Contains(v.Lacks, "expired at") {
			t.Errorf("with nothing to lose, the verdict is %+v", v)
		}
	})
}
