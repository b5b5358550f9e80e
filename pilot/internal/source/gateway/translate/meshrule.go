package translate

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
)

// A meshBuilder translates the rules of one route for the gRPC clients of one port. It writes only
// what every language accepts.
type meshBuilder struct {
	builder
	port    servicePort
	ignored []*Fault
}

func (t *Translator) buildForGRPC(ctx *krt.Context, route ID, spec *RouteSpec, port servicePort) *meshBuilder {
	b := &meshBuilder{builder: builder{Translator: t, ctx: ctx, route: route}, port: port}
	if len(spec.Hostnames) > 0 {
		b.ignore("spec.hostnames: a route for a Service applies to every name of that Service")
	}
	for i := range spec.Rules {
		field := fmt.Sprintf("spec.rules[%d]", i)
		if err := b.addRule(field, &spec.Rules[i]); err != nil {
			b.dropped = append(b.dropped, Faultf(gatewayv1.RouteReasonUnsupportedValue, "%s: %v", field, err))
		}
	}
	b.allDropped = len(spec.Rules) > 0 && len(b.dropped) == len(spec.Rules)
	return b
}

func (b *meshBuilder) ignore(format string, args ...any) {
	b.ignored = append(b.ignored, Faultf("Ignored", format, args...))
}

// addRule adds the routes of a rule. As at a Gateway, one whose filters cannot be applied fails the
// calls that it matches.
func (b *meshBuilder) addRule(field string, rule *gatewayv1.HTTPRouteRule) error {
	matches, err := b.matchesForGRPC(b.route.String()+" "+field, rule.Matches)
	if err != nil {
		return err
	}
	action := b.split(field, rule.BackendRefs)
	if err = cmp.Or(beyondGRPC(rule), b.setLimits(action, field, rule)); err != nil {
		action = b.split(field, nil)
	}
	for _, m := range matches {
		m.route.Action = &routev3.Route_Route{Route: action}
	}
	b.entries = append(b.entries, matches...)
	return err
}

func (b *meshBuilder) matchesForGRPC(name string, matches []gatewayv1.HTTPRouteMatch) ([]entry, error) {
	entries, err := b.matchesOf(name, matches)
	if err != nil {
		return nil, err
	}
	for i, e := range entries {
		if err := fitForGRPC(e.route.GetMatch()); err != nil {
			return nil, fmt.Errorf("matches[%d]: %w", i, err)
		}
	}
	return entries, nil
}

// fitForGRPC rewrites a match for calls, which are always a POST to /SERVICE/METHOD.
func fitForGRPC(match *routev3.RouteMatch) error {
	match.Grpc = nil
	match.Headers = slices.DeleteFunc(match.Headers, func(h *routev3.HeaderMatcher) bool {
		return h.GetName() == ":method" && h.GetStringMatch().GetExact() == http.MethodPost
	})
	for _, h := range match.GetHeaders() {
		if name := h.GetName(); strings.HasPrefix(name, ":") || strings.HasSuffix(name, "-bin") {
			return fmt.Errorf("gRPC cannot match on %s", name)
		}
	}
	path := cmp.Or(match.GetPath(), match.GetPathSeparatedPrefix())
	switch slashes := strings.Count(path, "/"); {
	case len(match.GetQueryParameters()) > 0:
		return errors.New("gRPC cannot match on queryParams")
	case path == "":
	case slashes == 2 && !strings.HasSuffix(path, "/"):
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: path}
	case slashes == 1 && match.GetPath() == "":
		match.PathSpecifier = &routev3.RouteMatch_Prefix{Prefix: path + "/"}
	default:
		return fmt.Errorf("the path %q fits no gRPC call, whose path is /SERVICE/METHOD", path)
	}
	return nil
}

func beyondGRPC(rule *gatewayv1.HTTPRouteRule) error {
	filters := slices.Clone(rule.Filters)
	for _, ref := range rule.BackendRefs {
		filters = append(filters, ref.Filters...)
	}
	switch {
	case len(filters) > 0:
		return fmt.Errorf("gRPC cannot apply the filter %s", filters[0].Type)
	case rule.SessionPersistence != nil:
		return errors.New("sessionPersistence is not supported")
	}
	return nil
}

// split shares calls among backends. Those for one that does not resolve fail, as do all if there is none.
func (b *meshBuilder) split(field string, refs []gatewayv1.HTTPBackendRef) *routev3.RouteAction {
	var clusters []*routev3.WeightedCluster_ClusterWeight
	for i, ref := range refs {
		name := b.port.nowhere()
		if found, fault := b.resolve(ref.BackendObjectReference); fault == nil {
			name = servicePort{found.service, found.port.Number}.name()
		} else {
			b.unresolved = append(b.unresolved, Faultf(fault.Reason, "%s.backendRefs[%d]: %s", field, i, fault.Message))
		}
		weight := uint32(max(ptr.Deref(ref.Weight, 1), 0))
		if j := slices.IndexFunc(clusters, func(c *routev3.WeightedCluster_ClusterWeight) bool { return c.GetName() == name }); j >= 0 {
			clusters[j].Weight.Value += weight
		} else if weight > 0 {
			clusters = append(clusters, &routev3.WeightedCluster_ClusterWeight{Name: name, Weight: wrapperspb.UInt32(weight)})
		}
	}
	if len(clusters) > 1 {
		return &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_WeightedClusters{WeightedClusters: &routev3.WeightedCluster{Clusters: clusters}}}
	}
	name := b.port.nowhere()
	if clusters != nil {
		name = clusters[0].GetName()
	}
	return &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: name}}
}

// maxRetries follows from gRPC's limit of five attempts.
const maxRetries = 4

// retryConditions has the gRPC code that each HTTP status stands for.
var retryConditions = map[uint32]string{
	http.StatusTooManyRequests:     "resource-exhausted",
	499:                            "cancelled",
	http.StatusInternalServerError: "internal",
	http.StatusBadGateway:          "unavailable",
	http.StatusServiceUnavailable:  "unavailable",
	http.StatusGatewayTimeout:      "deadline-exceeded",
}

// setLimits gives an action the timeouts and retries that Envoy would get, in gRPC's form.
func (b *meshBuilder) setLimits(action *routev3.RouteAction, field string, rule *gatewayv1.HTTPRouteRule) error {
	var envoy routev3.RouteAction
	if err := setTimeouts(&envoy, rule); err != nil {
		return err
	}
	if timeout := envoy.GetTimeout(); timeout.AsDuration() > 0 {
		action.MaxStreamDuration = &routev3.RouteAction_MaxStreamDuration{MaxStreamDuration: timeout}
	}
	retry := envoy.GetRetryPolicy()
	if retry.GetPerTryTimeout() != nil {
		b.ignore("%s.timeouts.backendRequest: gRPC has no timeout for each attempt", field)
	}
	if retry.GetNumRetries().GetValue() == 0 {
		return nil
	}
	if retry.GetNumRetries().GetValue() > maxRetries {
		b.ignore("%s.retry.attempts: gRPC retries at most %d times", field, maxRetries)
	}
	conditions := []string{"unavailable"} // which is also what a failed connection gives
	for _, code := range retry.GetRetriableStatusCodes() {
		if condition, ok := retryConditions[code]; !ok {
			b.ignore("%s.retry.codes: gRPC retries no code that %d stands for", field, code)
		} else if !slices.Contains(conditions, condition) {
			conditions = append(conditions, condition)
		}
	}
	action.RetryPolicy = &routev3.RetryPolicy{RetryOn: strings.Join(conditions, ","), NumRetries: retry.GetNumRetries(), RetryBackOff: retry.GetRetryBackOff()}
	return nil
}
