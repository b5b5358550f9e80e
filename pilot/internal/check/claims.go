package check

import (
	"fmt"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	sharev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/bandwidth_share/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// A Claim says that a resource defines something of which a proxy has only one:
// a domain among the virtual hosts of a route configuration, the key of a scope, or a
// singleton, such as a DNS cache, that resources share by its name.
type Claim struct {
	// Name says what is claimed, in words for the author.
	Name string

	value    string // claims of one Name agree if this is equal
	renameBy string // the field that names a singleton; empty for other claims
	owner    discovery.Key
	origin   *config.Origin
	path     string
}

// Conflict returns the error, placed at c, if a proxy cannot have both claims.
func (c Claim) Conflict(other Claim) (config.Problem, bool) {
	if c.Name != other.Name || c.value == other.value {
		return config.Problem{}, false
	}
	if c.renameBy == "" {
		return c.problem(fmt.Sprintf("%s is taken by %s", c.Name, other.place()), "remove it from one of them"), true
	}
	return c.problem(fmt.Sprintf("%s has other settings in %s", c.Name, other.place()),
		"give both the same settings, or each its own "+c.renameBy), true
}

// Equal reports whether two claims ask for the same.
func (c Claim) Equal(other Claim) bool { return c.Name == other.Name && c.value == other.value }

// Replaces returns the error, placed at c, if a running proxy that has had the
// old claim refuses this one.
func (c Claim) Replaces(old Claim) (config.Problem, bool) {
	if c.Name != old.Name || c.value == old.value || c.renameBy == "" {
		return config.Problem{}, false
	}
	return c.problem("a running Envoy refuses a change to the settings of "+c.Name,
		fmt.Sprintf("also change its %s, in every place that uses it, to one that the proxies have not had", c.renameBy)), true
}

func (c Claim) problem(message, hint string) config.Problem {
	return c.origin.Place(config.Problem{Severity: config.Error, Path: c.path, Message: message, Suggestion: hint})
}

func (c Claim) place() string {
	place := fmt.Sprintf("%s %q", c.owner.Type, c.owner.Name)
	if p := c.problem("", ""); p.Line > 0 {
		return fmt.Sprintf("%s (%s:%d)", place, p.File, p.Line)
	} else if p.File != "" {
		return fmt.Sprintf("%s (%s)", place, c.origin)
	}
	return place
}

// singletons lists the messages that configure something which Envoy shares by
// a name. It refuses other settings under a name that it has.
var singletons = map[protoreflect.FullName]struct {
	what      string
	nameField protoreflect.Name
}{
	"envoy.extensions.common.dynamic_forward_proxy.v3.DnsCacheConfig":                      {"DNS cache", "name"},
	"envoy.extensions.common.async_files.v3.AsyncFileManagerConfig":                        {"file manager", "id"},
	"envoy.extensions.http.cache.file_system_http_cache.v3.FileSystemHttpCacheConfig":      {"file cache", "cache_path"},
	"envoy.extensions.http.cache_v2.file_system_http_cache.v3.FileSystemHttpCacheV2Config": {"file cache (v2)", "cache_path"},
}

// Claims lists what r claims. Two claims of one resource may conflict too.
func Claims(r *discovery.Resource) []Claim {
	if r == nil || hasType(r, discovery.Endpoint, discovery.LocalityEndpoint, discovery.Secret, discovery.Runtime) {
		return nil
	}
	var claims []Claim
	visit := func(n *node) {
		for _, c := range claimsOf(n) {
			c.owner, c.origin, c.path = r.Key(), config.OriginOf(r), config.JoinPath(n.path(), c.path)
			claims = append(claims, c)
		}
	}
	if claiming.catches(r) {
		walk(decode(r), visit)
	} else if hasType(r, discovery.VirtualHost, discovery.ScopedRoute) {
		visit(&node{message: decode(r), root: true})
	}
	return claims
}

// claiming catches what makes claimsOf find something inside a resource.
var claiming = sieve{wants: func(m proto.Message) bool {
	switch m.(type) {
	case *routev3.Vhds, *sharev3.BandwidthShare:
		return true
	}
	_, ok := singletons[m.ProtoReflect().Descriptor().FullName()]
	return ok
}}

func claimsOf(n *node) (claims []Claim) {
	switch m := n.message.(type) {
	case *routev3.VirtualHost:
		return domainClaims(m, n.parent)
	case *routev3.RouteConfiguration:
		if n.parent != nil && m.GetVhds() != nil {
			return []Claim{{Name: InlineVHDS(m.GetName())}}
		}
	case *routev3.ScopedRouteConfiguration:
		if n.parent == nil {
			return []Claim{{Name: "the scope key " + scopeKey(m), value: m.GetName(), path: "key"}}
		}
	case *sharev3.BandwidthShare:
		return bucketClaims(m)
	}
	m := n.message.ProtoReflect()
	if s, ok := singletons[m.Descriptor().FullName()]; ok {
		name := m.Get(m.Descriptor().Fields().ByName(s.nameField)).String()
		claims = []Claim{{Name: fmt.Sprintf("the %s %q", s.what, name), value: settings(n.message), renameBy: string(s.nameField), path: string(s.nameField)}}
	}
	return claims
}

// InlineVHDS names the claim of a listener that has this route configuration inline, with VHDS. Such
// claims never conflict. They tell that its virtual hosts are wanted.
func InlineVHDS(routes string) string { return fmt.Sprintf("the virtual hosts of route %q", routes) }

// domainClaims covers the virtual hosts that are resources, and those written
// in a route configuration that uses VHDS. For others, see [Routes.Refuses].
func domainClaims(host *routev3.VirtualHost, parent *node) (claims []Claim) {
	var routes, value string
	if parent == nil {
		routes, value = RoutesOf(host.GetName()).Name, host.GetName()
	} else if c, ok := parent.message.(*routev3.RouteConfiguration); ok && c.GetVhds() != nil {
		routes = c.GetName()
	}
	if routes == "" {
		return nil
	}
	for i, domain := range host.GetDomains() {
		name := fmt.Sprintf("the domain %q of route %q", strings.ToLower(domain), routes)
		claims = append(claims, Claim{Name: name, value: value, path: fmt.Sprintf("domains[%d]", i)})
	}
	return claims
}

func scopeKey(scope *routev3.ScopedRouteConfiguration) string {
	var fragments []string
	for _, f := range scope.GetKey().GetFragments() {
		fragments = append(fragments, f.GetStringKey())
	}
	return fmt.Sprintf("%q", fragments)
}

func bucketClaims(m *sharev3.BandwidthShare) (claims []Claim) {
	interval := int64(50) // Envoy's default, in milliseconds
	if m.GetFillInterval() != nil {
		interval = m.GetFillInterval().AsDuration().Milliseconds()
	}
	add := func(limit *sharev3.BandwidthShare_Limit, path string) {
		if limit != nil {
			name := fmt.Sprintf("the bandwidth bucket %q", limit.GetBucketId())
			claims = append(claims, Claim{Name: name, value: fmt.Sprint(interval, " ", settings(limit.GetKbps())), renameBy: "bucket_id", path: path})
		}
	}
	add(m.GetRequestLimit(), "request_limit")
	add(m.GetResponseLimit(), "response_limit")
	return claims
}

// settings encodes a message for comparison. Like Envoy, it takes an empty
// message for an absent one.
func settings(m proto.Message) string {
	m = proto.Clone(m)
	walk(m, func(n *node) {
		if !n.root && n.index == nil && proto.Size(n.message) == 0 {
			n.parent.message.ProtoReflect().Clear(n.field)
		}
	})
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(m) // it was decoded from these bytes
	return string(encoded)
}

// InPlace lists what a running Envoy refuses of the change from old to updated,
// although it would start with either. Changes to a listener's socket are not
// among them: package discovery makes those in steps.
func InPlace(old, updated *discovery.Resource) config.Problems {
	if old == nil || updated == nil || old.Equal(updated) {
		return nil
	}
	var problems config.Problems
	if claims := Claims(updated); claims != nil {
		before := map[string]Claim{}
		for _, c := range Claims(old) {
			before[c.Name] = c
		}
		for _, c := range claims {
			if p, refused := c.Replaces(before[c.Name]); refused {
				problems = append(problems, p)
			}
		}
	}
	// Whether Envoy refuses this depends on the listeners that use it, so it is a warning.
	if hasType(updated, discovery.Extension) && KindOf(old) != KindOf(updated) {
		problems = append(problems, config.OriginOf(updated).Place(config.Problem{
			Severity:   config.Warning,
			Path:       "typed_config." + typeKey,
			Message:    "Envoy refuses a filter config's new type while a listener, even a draining one, lacks it in type_urls",
			Suggestion: "give the filter config a new name, or add the type to type_urls well before",
		}))
	}
	return problems
}
