package gateway_test

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/tests/harness"
)

func testList(c *cluster) {
	c.gateway("", plain)
	c.put("Gateway infra/foreign", "spec: {gatewayClassName: other, listeners: ["+plain+"]}")
	c.backend("a/web")
	c.route("a/web", "name: web")
	c.route("b/broken", "name: nowhere")
	p := c.serve()
	list := func(query string) (list api.GatewayList) {
		if err := json.Unmarshal([]byte(p.Get("/api/v1/gateways"+query)), &list); err != nil {
			c.t.Fatal(err)
		}
		return list
	}
	harness.Eventually(c.t, "the broken route to be listed first", func() error {
		got := list("")
		if got.GatewayCount != 1 || got.Gateways[0].Listeners[0].Routes != 2 || got.RouteCount != 2 || got.Routes[1].Faults != nil ||
			!slices.ContainsFunc(got.Routes[0].Faults, func(f api.GatewayFault) bool { return f.Reason == "BackendNotFound" }) {
			return fmt.Errorf("the list is %+v", got)
		}
		return nil
	})
	if got := list("?q=A/Web:+"); got.RouteCount != 1 || got.Routes[0].Name != "a/web" || !slices.Equal(got.Routes[0].Parents, []string{"infra/edge"}) {
		c.t.Errorf("a search by backend gives %+v", got)
	}
}
