package admin

import (
	"net/http"
	"slices"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

// A gatewayLister is the source that reads the Gateway API.
type gatewayLister interface {
	// GatewayObjects returns the Gateways and the routes, each with problems first.
	GatewayObjects() (gateways, routes []api.GatewayObject)
}

func (s *Server) gateways(r *http.Request) (api.GatewayList, error) {
	page, err := pageOf(r)
	if err != nil {
		return api.GatewayList{}, err
	}
	for _, from := range s.opts.Sources {
		if lister, ok := from.(gatewayLister); ok {
			other := func(o api.GatewayObject) bool {
				return !page.finds(o.Kind+" "+o.Name) && !page.finds(o.Hostnames...) && !page.finds(o.Parents...) && !page.finds(o.Backends...)
			}
			gateways, routes := lister.GatewayObjects()
			gateways, routes = slices.DeleteFunc(gateways, other), slices.DeleteFunc(routes, other)
			return api.GatewayList{
				Gateways: firstOf(gateways, page.limit), GatewayCount: len(gateways), Routes: cut(routes, page), RouteCount: len(routes),
			}, nil
		}
	}
	return api.GatewayList{}, notFound("this server does not read the Gateway API; see pilot serve --gateway")
}
