package translate

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/check"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A builder translates the rules of one route for one listener.
type builder struct {
	*Translator
	ctx            *krt.Context
	route, gateway ID
	at             *section

	entries  []entry
	shares   []share
	backends []backend
	revoked  []revocation

	unresolved, dropped []*Fault
	allDropped          bool
}

// An entry is an Envoy route, and its precedence among those of other rules.
type entry struct {
	rank  rank
	route *routev3.Route
}

// A keptEntry is a finished entry, as claims hold it.
type keptEntry struct {
	rank  rank
	route encoded
}

func keep(entries []entry) []keptEntry {
	kept := make([]keptEntry, len(entries))
	for i, e := range entries {
		kept[i] = keptEntry{e.rank, encode(e.route)}
	}
	return kept
}

// inPrecedence sorts entries, and returns their routes. Those of one rank keep their order.
func inPrecedence(entries []keptEntry) (routes []*routev3.Route) {
	slices.SortStableFunc(entries, func(a, b keptEntry) int { return a.rank.compare(b.rank) })
	for _, e := range entries {
		routes = append(routes, e.route.decode().(*routev3.Route))
	}
	return routes
}

// A share is a cluster's part of the connections of a route.
type share struct {
	cluster string
	weight  uint32
}

// errUnresolved says that a rule cannot be served for want of something that it refers to.
var errUnresolved = errors.New("a reference does not resolve")

func (t *Translator) build(ctx *krt.Context, route ID, spec *RouteSpec, gateway ID, at *section) *builder {
	b := &builder{Translator: t, ctx: ctx, route: route, gateway: gateway, at: at}
	rules := spec.Rules
	if rules == nil && route.Kind == KindHTTPRoute {
		rules = make([]gatewayv1.HTTPRouteRule, 1) // the default of the CRD
	}
	for i := range rules {
		field := fmt.Sprintf("spec.rules[%d]", i)
		if route.Kind != KindHTTPRoute && route.Kind != KindGRPCRoute {
			b.addShares(field, rules[i].BackendRefs)
		} else if err := b.addRule(field, &rules[i]); err != nil {
			reason := gatewayv1.RouteReasonUnsupportedValue
			if errors.Is(err, errIncompatible) {
				reason = gatewayv1.RouteReasonIncompatibleFilters
			}
			b.dropped = append(b.dropped, Faultf(reason, "%s: %v", field, err))
		}
	}
	b.allDropped = len(rules) > 0 && len(b.dropped) == len(rules)
	return b
}

func (b *builder) addShares(field string, refs []gatewayv1.HTTPBackendRef) {
	for i, ref := range refs {
		cluster := cmp.Or(b.useBackend(fmt.Sprintf("%s.backendRefs[%d]", field, i), ref.BackendObjectReference), noBackend)
		if weight := ptr.Deref(ref.Weight, 1); weight > 0 {
			b.shares = append(b.shares, share{cluster, uint32(weight)})
		}
	}
}

// addRule adds the Envoy routes of a rule. A rule that cannot be served answers with an error where
// it matches, since its requests might else reach the same backend without its filters.
func (b *builder) addRule(field string, rule *gatewayv1.HTTPRouteRule) error {
	name := b.route.String() + " " + field
	if rule.Name != nil {
		name += " (" + string(*rule.Name) + ")"
	}
	matches, err := b.matchesOf(name, rule.Matches)
	if err != nil {
		return err
	}
	a, err := b.actionOf(field, rule)
	var entries []entry
	if err == nil {
		for _, m := range matches {
			entries = append(entries, b.entriesOf(m, a)...)
		}
		err = cmp.Or(a.fits(matches), checkEntries(entries))
	}
	if err != nil {
		entries = nil
		for _, m := range matches {
			entries = append(entries, entry{m.rank, b.failing(m.route)})
		}
	}
	b.entries = append(b.entries, entries...)
	if errors.Is(err, errUnresolved) {
		return nil
	}
	return err
}

// checkEntries applies the config gate's rules, which would else hold a whole virtual host.
func checkEntries(entries []entry) error {
	host := &routev3.VirtualHost{Name: "rule/rule", Domains: []string{anyHost}}
	for _, e := range entries {
		host.Routes = append(host.Routes, e.route)
	}
	_, problems := check.Built(host, nil)
	if i := slices.IndexFunc(problems, func(p config.Problem) bool { return p.Severity == config.Error }); i >= 0 {
		return fmt.Errorf("Envoy would refuse it: %s", problems[i].Message) //nolint:staticcheck // It starts with a name.
	}
	return nil
}

// failing returns a route with the name and match of r that answers as a missing backend must.
func (b *builder) failing(r *routev3.Route) *routev3.Route {
	answer := &routev3.DirectResponseAction{Status: http.StatusInternalServerError}
	if b.route.Kind == KindGRPCRoute {
		answer.Status = http.StatusServiceUnavailable // which is UNAVAILABLE
	}
	return &routev3.Route{Name: r.GetName(), Match: proto.CloneOf(r.GetMatch()), Action: &routev3.Route_DirectResponse{DirectResponse: answer}}
}

// An action is what a rule does, whichever of its matches a request fits.
type action struct {
	// route has neither a name nor a match, and no Action if no backend resolves.
	route *routev3.Route
	// prefix, if set, replaces the prefix that matched.
	prefix *string
	// broken is the weight of the backends that do not resolve, out of total.
	broken, total int64
}

func (b *builder) actionOf(field string, rule *gatewayv1.HTTPRouteRule) (*action, error) {
	forward := &routev3.RouteAction{}
	a := &action{route: &routev3.Route{Action: &routev3.Route_Route{Route: forward}}}
	errs := []error{b.setBackends(a, field, rule.BackendRefs), setTimeouts(forward, rule), b.applyFilters(a, forward, field, rule.Filters)}
	if rule.SessionPersistence != nil {
		errs = append(errs, errors.New("sessionPersistence is not supported"))
	}
	if a.route.GetRedirect() == nil && forward.GetClusterSpecifier() == nil {
		a.route.Action = nil
	}
	return a, cmp.Or(errs...)
}

func (b *builder) setBackends(a *action, field string, refs []gatewayv1.HTTPBackendRef) (err error) {
	var clusters []*routev3.WeightedCluster_ClusterWeight
	filtered := false
	for i, ref := range refs {
		at := fmt.Sprintf("%s.backendRefs[%d]", field, i)
		weight := max(ptr.Deref(ref.Weight, 1), 0)
		c := &routev3.WeightedCluster_ClusterWeight{Name: b.useBackend(at, ref.BackendObjectReference), Weight: wrapperspb.UInt32(uint32(weight))}
		err = cmp.Or(err, b.applyBackendFilters(c, at, ref.Filters))
		if a.total += int64(weight); c.GetName() == "" {
			a.broken += int64(weight)
		} else if weight > 0 {
			clusters, filtered = append(clusters, c), filtered || len(ref.Filters) > 0
		}
	}
	if forward := a.route.GetRoute(); len(clusters) == 1 && !filtered {
		forward.ClusterSpecifier = &routev3.RouteAction_Cluster{Cluster: clusters[0].GetName()}
	} else if len(clusters) > 0 {
		forward.ClusterSpecifier = &routev3.RouteAction_WeightedClusters{WeightedClusters: &routev3.WeightedCluster{Clusters: clusters}}
	}
	return err
}

func setTimeouts(forward *routev3.RouteAction, rule *gatewayv1.HTTPRouteRule) (err error) {
	parse := func(field string, text *gatewayv1.Duration) time.Duration {
		d, parseErr := time.ParseDuration(or(text, "0s"))
		if parseErr != nil {
			err = fmt.Errorf("%s: %q is not a duration, such as 500ms or 1m30s", field, *text)
		}
		return d
	}
	timeouts := ptr.Deref(rule.Timeouts, gatewayv1.HTTPRouteTimeouts{})
	whole, each := parse("timeouts.request", timeouts.Request), parse("timeouts.backendRequest", timeouts.BackendRequest)
	if rule.Retry == nil {
		// Zero turns off Envoy's default of 15 s, which would cut downloads and streams short.
		forward.Timeout = durationpb.New(min(cmp.Or(whole, each), cmp.Or(each, whole)))
		return err
	}
	retry := &routev3.RetryPolicy{
		RetryOn:    "connect-failure,refused-stream,reset,retriable-status-codes",
		NumRetries: wrapperspb.UInt32(uint32(max(ptr.Deref(rule.Retry.Attempts, 1), 0))),
	}
	for _, code := range rule.Retry.Codes {
		retry.RetriableStatusCodes = append(retry.RetriableStatusCodes, uint32(code))
	}
	if each > 0 {
		retry.PerTryTimeout = durationpb.New(each)
	}
	if backoff := parse("retry.backoff", rule.Retry.Backoff); backoff > 0 {
		retry.RetryBackOff = &routev3.RetryPolicy_RetryBackOff{BaseInterval: durationpb.New(backoff)}
	}
	forward.Timeout, forward.RetryPolicy = durationpb.New(whole), retry
	return err
}

func (a *action) fits(matches []entry) error {
	if a.prefix != nil && slices.ContainsFunc(matches, func(m entry) bool { return m.rank.path != prefixPath }) {
		return errors.New("ReplacePrefixMatch needs a match of the type PathPrefix")
	}
	return nil
}

// entriesOf returns the Envoy routes for one match of a rule.
func (b *builder) entriesOf(m entry, a *action) (entries []entry) {
	if a.route.GetAction() == nil {
		return []entry{{m.rank, b.failing(m.route)}}
	}
	if a.broken > 0 && a.route.GetRedirect() == nil {
		failing := b.failing(m.route)
		failing.Match.RuntimeFraction = fraction(a.broken, a.total)
		entries = append(entries, entry{m.rank, failing})
	}
	route := proto.CloneOf(a.route)
	route.Name, route.Match = m.route.GetName(), m.route.GetMatch()
	if a.prefix == nil {
		return append(entries, entry{m.rank, route})
	}
	for _, rewritten := range replacePrefix(route, *a.prefix) {
		entries = append(entries, entry{m.rank, rewritten})
	}
	return entries
}

func fraction(part, whole int64) *corev3.RuntimeFractionalPercent {
	return &corev3.RuntimeFractionalPercent{
		DefaultValue: &typev3.FractionalPercent{Numerator: uint32(part * 1e6 / whole), Denominator: typev3.FractionalPercent_MILLION},
	}
}
