package gateway_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/status"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func testRevocation(c *cluster) {
	const many = 12 // more than the guard on removals lets go
	ca := harness.NewCA(c.t)
	c.backend("b/web")
	c.secret("b/tls", ca.Issue("owner"))
	c.put("ReferenceGrant b/grant", `spec: {to: [{group: "", kind: Service}, {group: "", kind: Secret}], from: [
		{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: a}, {group: gateway.networking.k8s.io, kind: Gateway, namespace: infra}]}`)
	c.gateway("", plain, "{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{namespace: b, name: tls}]}}")
	c.route("a/guest", "namespace: b, name: web")
	c.route("b/owner", "name: web")
	for i := range many {
		c.route(fmt.Sprint("b/r", i), "name: web")
	}
	p := c.serve()
	c.envoy(p)
	c.awaitAnswer("guest", "b/web")
	for i := range many {
		c.delete(fmt.Sprint("HTTPRoute b/r", i))
	}
	c.awaitAnswer(fmt.Sprint("r", many-1), "404")

	hasKey := func() bool {
		config := ca.ClientConfig()
		config.ServerName = "owner"
		conn, err := tls.Dial("tcp", "127.0.0.1:443", config)
		return err == nil && conn.Close() == nil
	}
	harness.Until(c.t, "the granted key to be served", hasKey)
	p.Run("freeze").OK(c.t)
	c.delete("ReferenceGrant b/grant")
	c.awaitAnswer("guest", "503")
	harness.Until(c.t, "the key to be gone", func() bool { return !hasKey() })
	c.awaitAnswer("owner", "b/web")
	c.awaitReason("HTTPRoute a/guest", "ResolvedRefs", "RefNotPermitted")
	c.awaitReason("HTTPRoute a/guest", status.RolledOut, "Frozen")
	p.Run("unfreeze").OK(c.t)
	c.awaitAnswer("guest", "500")
}

func testFallback(c *cluster) {
	var watching atomic.Bool
	check := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if got := answer("shop"); watching.Load() && got != "a/old" && got != "a/new" {
			http.Error(w, "the shop is broken", http.StatusConflict)
		}
	}))
	defer check.Close()
	for _, key := range []string{"a/old", "a/new", "a/broken", "b/old", "b/new"} {
		c.backend(key)
	}
	c.gateway("", plain)
	c.route("a/shop", "name: old")
	c.route("b/blog", "name: old")
	p := c.serve("--rollout", "100%", "--rollout-pause", "2500ms", "--rollout-check", check.URL)
	c.envoy(p)
	c.awaitAnswer("shop", "a/old")
	watching.Store(true)

	// Both edits are in one revision. The good one is the later, so it is the one that has to wait.
	p.Run("freeze").OK(c.t)
	c.route("a/shop", "name: broken")
	c.route("b/blog", "name: new")
	c.awaitReason("HTTPRoute b/blog", status.RolledOut, "Frozen")
	p.Run("unfreeze").OK(c.t)
	c.awaitReason("HTTPRoute a/shop", status.RolledOut, "Halted")
	c.awaitReason("HTTPRoute b/blog", status.RolledOut, "RolledOut")
	c.awaitAnswer("blog", "b/new")
	c.awaitAnswer("shop", "a/old")
	message := c.awaitReason("HTTPRoute a/shop", status.RolledOut, "Halted")
	wantIn(c.t, message, "the shop is broken", "delete ConfigMap xdspilot/")
	wantIn(c.t, p.Run("status").Stdout, "HTTPRoute a/shop: its edit halted")

	replica := c.serve()
	wantIn(c.t, replica.Run("get", "virtual-host", "http-80/shop").Stdout, "a/old:80")

	configMap := "ConfigMap " + message[strings.LastIndexByte(message, ' ')+1:]
	c.route("a/shop", "name: new")
	c.awaitGone(configMap)
	c.awaitReason("HTTPRoute a/shop", status.RolledOut, "RolledOut")

	awaitWarning := func(text string) {
		harness.Until(c.t, text, func() bool { return strings.Contains(p.Run("status").Stdout, text) })
	}
	c.put("BackendTLSPolicy a/tls", `spec: {targetRefs: [{group: "", kind: Service, name: new}],
		validation: {hostname: shop, caCertificateRefs: [{group: "", kind: ConfigMap, name: gone}]}}`)
	awaitWarning("BackendTLSPolicy a/tls: its edit halted")
	c.delete("HTTPRoute a/shop")
	awaitWarning("HTTPRoute a/shop: its deletion halted")
	c.route("b/blog", "name: old")
	c.awaitReason("HTTPRoute b/blog", status.RolledOut, "RolledOut")
	c.awaitAnswer("shop", "a/new")

	// The deletion was meant.
	c.delete(configMap)
	harness.Until(c.t, "the rollout to halt", func() bool { return strings.Contains(p.Run("rollout", "status").Stdout, "the shop is broken") })
	p.Run("rollout", "promote").OK(c.t)
	c.awaitAnswer("shop", "404")
}
