package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/translate"
)

// GatewayObjects returns this controller's Gateways and routes, each with problems first and then by
// name. The faults are those in each object's status, so every replica gives the same.
func (s *Source) GatewayObjects() (gateways, routes []api.GatewayObject) {
	r := s.running.Load()
	if r == nil {
		return nil, nil
	}
	r.mu.Lock()
	for id, outcome := range r.outcomes {
		observed := cmp.Or(r.object(id), &watched{}).Status
		switch outcome := outcome.(type) {
		case *translate.Gateway:
			if status, ok := observed.(gatewayv1.GatewayStatus); ok && outcome != nil {
				gateways = append(gateways, listGateway(outcome, status))
			}
		case *translate.Route:
			if status, ok := observed.(gatewayv1.RouteStatus); ok && outcome != nil && len(outcome.Parents) > 0 {
				routes = append(routes, listRoute(outcome, status))
			}
		}
	}
	r.mu.Unlock()
	problemsFirst := func(a, b api.GatewayObject) int {
		return cmp.Or(min(len(b.Faults), 1)-min(len(a.Faults), 1), strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind))
	}
	slices.SortFunc(gateways, problemsFirst)
	slices.SortFunc(routes, problemsFirst)
	return gateways, routes
}

func listGateway(g *translate.Gateway, status gatewayv1.GatewayStatus) api.GatewayObject {
	shown := api.GatewayObject{Kind: g.Kind, Name: g.Key(), Faults: faultsOf("", g.Generation, status.Conditions)}
	for _, address := range status.Addresses {
		shown.Addresses = append(shown.Addresses, address.Value)
	}
	for _, l := range g.Spec.Listeners {
		listener := api.GatewayListener{Name: string(l.Name), Protocol: string(l.Protocol), Port: int(l.Port)}
		if l.Hostname != nil {
			shown.Hostnames = appendOnce(shown.Hostnames, string(*l.Hostname))
		}
		if i := slices.IndexFunc(status.Listeners, func(s gatewayv1.ListenerStatus) bool { return s.Name == l.Name }); i >= 0 {
			listener.Routes = int(status.Listeners[i].AttachedRoutes)
			shown.Faults = append(shown.Faults, faultsOf("listener "+listener.Name, 0, status.Listeners[i].Conditions)...)
		}
		shown.Listeners = append(shown.Listeners, listener)
	}
	return shown
}

func listRoute(route *translate.Route, status gatewayv1.RouteStatus) api.GatewayObject {
	shown := api.GatewayObject{Kind: route.Kind, Name: route.Key()}
	for _, parent := range route.Parents {
		shown.Parents = appendOnce(shown.Parents, parent.Gateway.Key())
	}
	var conditions []metav1.Condition
	for _, parent := range status.Parents {
		if parent.ControllerName == translate.ControllerName {
			conditions = append(conditions, parent.Conditions...)
		}
	}
	shown.Faults = faultsOf("", route.Generation, conditions)
	if spec, ok := route.Spec.(*translate.RouteSpec); ok {
		for _, hostname := range spec.Hostnames {
			shown.Hostnames = append(shown.Hostnames, string(hostname))
		}
		for _, rule := range spec.Rules {
			for _, ref := range rule.BackendRefs {
				name := fmt.Sprintf("%s/%s", *cmp.Or(ref.Namespace, new(gatewayv1.Namespace(route.Namespace))), ref.Name)
				if ref.Port != nil {
					name += fmt.Sprint(":", *ref.Port)
				}
				shown.Backends = appendOnce(shown.Backends, name)
			}
		}
	}
	return shown
}

// faultsOf returns the conditions that are not as they should be, and says so if none is about the generation.
func faultsOf(part string, generation int64, conditions []metav1.Condition) (faults []api.GatewayFault) {
	var observed int64
	for _, c := range conditions {
		observed = max(observed, c.ObservedGeneration)
		isTrouble := slices.Contains([]string{"Conflicted", "PartiallyInvalid", "OverlappingTLSConfig", "InsecureFrontendValidationMode"}, c.Type)
		if (c.Status == metav1.ConditionTrue) == isTrouble {
			faults = appendOnce(faults, api.GatewayFault{Part: part, Condition: c.Type, Reason: c.Reason, Message: c.Message})
		}
	}
	if observed < generation {
		return []api.GatewayFault{{Condition: translate.Accepted, Reason: "Pending", Message: "the status of its latest edit has not been written yet"}}
	}
	return faults
}

func appendOnce[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
