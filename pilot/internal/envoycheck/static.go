package envoycheck

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

const (
	// scratchName names what is added only so that Envoy loads the rest.
	scratchName = "xdspilot-validate"
	typePrefix  = "type.googleapis.com/envoy.extensions."
)

// A base is a bootstrap to which the parts of a view can be added.
type base struct {
	body     object
	empty    bool     // its author wrote nothing but resources
	clusters []string // those that it names
	external []string // globs of clusters that it may lack
	secrets  []string

	externalSecrets []string // globs of secrets that it may lack
}

func newBase(unserved *bootstrapv3.Bootstrap, external []string, local *localFiles) (*base, error) {
	unserved = proto.CloneOf(unserved)
	unserved.DynamicResources = nil // as in the bootstrap that "pilot bootstrap" prints
	body, secrets, err := readMessage(unserved)
	if err != nil {
		return nil, err
	}
	b := &base{body: body, empty: len(body) == 0, external: external, secrets: secrets}
	for _, ref := range discovery.References(unserved) {
		if ref.Key.Type == discovery.Cluster && b.isExternal(ref.Key.Name) {
			b.clusters = append(b.clusters, ref.Key.Name)
		}
	}
	local.adapt(body)
	return b, nil
}

func (b *base) isExternal(cluster string) bool {
	return slices.ContainsFunc(b.external, func(glob string) bool { return config.Glob(glob, cluster) })
}

// A static is a bootstrap that is being built from parts.
type static struct {
	parts   map[discovery.Key]*part
	ofType  map[discovery.Type][]*part
	inlined map[discovery.Key]bool
}

// with returns a bootstrap in which the parts are static resources, or lie inside them.
func (b *base) with(parts []*part) object {
	s := static{map[discovery.Key]*part{}, map[discovery.Type][]*part{}, map[discovery.Key]bool{}}
	for _, p := range parts {
		s.parts[p.Key], s.ofType[p.Type] = p, append(s.ofType[p.Type], p)
	}
	bootstrap := clone(b.body)
	resources := ensure(bootstrap, "static_resources")
	for field, t := range map[string]discovery.Type{"clusters": discovery.Cluster, "listeners": discovery.Listener, "secrets": discovery.Secret} {
		kept := namesIn(list(resources, field))
		for _, p := range s.ofType[t] {
			if !kept[p.Name] {
				add(resources, field, s.inline(clone(p.body)))
			}
		}
	}
	s.addUnused(resources)
	b.addClusters(bootstrap, parts)
	b.deferSecrets(resources)
	for _, p := range s.ofType[discovery.Runtime] {
		add(ensure(bootstrap, "layered_runtime"), "layers", object{"name": scratchName + "/" + p.Name, "static_layer": clone(child(p.body, "layer"))})
	}

	node := ensure(bootstrap, "node")
	node["id"], node["cluster"] = cmp.Or(text(node, "id"), scratchName), cmp.Or(text(node, "cluster"), scratchName)
	bootstrap["dynamic_resources"] = object{"ads_config": object{
		"api_type": "DELTA_GRPC", "transport_api_version": "V3",
		"grpc_services": []any{object{"envoy_grpc": object{"cluster_name": scratchName}}},
	}}
	if b.empty && slices.ContainsFunc(s.ofType[discovery.Listener], func(p *part) bool { return child(p.body, "internal_listener") != nil }) {
		add(bootstrap, "bootstrap_extensions", extension("bootstrap.internal_listener.v3.InternalListener", object{}))
	}
	return bootstrap
}

// addClusters adds an empty cluster for each that is named and not there: one that comes from a
// Service, is in the proxy's own bootstrap, or has been found at fault.
func (b *base) addClusters(bootstrap object, parts []*part) {
	wanted := append([]string{scratchName}, b.clusters...)
	for _, p := range parts {
		wanted = append(wanted, p.clusters...)
	}
	for _, o := range objects(bootstrap) {
		if source := child(o, "api_config_source"); source != nil {
			for _, name := range texts(object{"rest": source["cluster_names"], "grpc": source["grpc_services"]}) {
				if b.isExternal(name) {
					wanted = append(wanted, name)
				}
			}
		}
	}
	// Private extensions name clusters in ways that are not known here.
	for _, name := range b.external {
		if !strings.Contains(name, "*") {
			wanted = append(wanted, name)
		}
	}
	resources := child(bootstrap, "static_resources")
	present := namesIn(list(resources, "clusters"))
	var empty []any
	for _, name := range wanted {
		if !present[name] {
			present[name], empty = true, append(empty, object{"name": name})
		}
	}
	resources["clusters"] = append(empty, list(resources, "clusters")...)
}

// deferSecrets makes Envoy wait for the secrets that only the proxies' bootstraps have, instead of
// reporting them as missing.
func (b *base) deferSecrets(resources object) {
	if b.externalSecrets == nil {
		return
	}
	present := namesIn(list(resources, "secrets"))
	for path, o := range objects(resources) {
		name, field := text(o, "name"), path[strings.LastIndex(path, ".")+1:]
		external := slices.ContainsFunc(b.externalSecrets, func(glob string) bool { return config.Glob(glob, name) })
		if strings.Contains(field, "sds_secret_config") && external && !present[name] && o["sds_config"] == nil {
			o["sds_config"] = object{"ads": object{}}
		}
	}
}

// addUnused adds the assignments and routes that nothing has inlined. They are then checked even if the
// cluster or listener that uses them was left out for a fault of its own.
func (s static) addUnused(resources object) {
	for _, p := range s.ofType[discovery.Endpoint] {
		if !s.inlined[p.Key] {
			add(resources, "clusters", object{"name": scratchName + "/" + p.Name, "load_assignment": s.assignment(p.Name)})
		}
	}
	var filters []any
	for _, p := range s.ofType[discovery.Route] {
		if !s.inlined[p.Key] {
			filters = append(filters, extension("filters.network.http_connection_manager.v3.HttpConnectionManager", object{
				"stat_prefix":  scratchName,
				"route_config": s.joined(s.take(discovery.Route, p.Name)),
				"http_filters": []any{extension("filters.http.router.v3.Router", object{})},
			}))
		}
	}
	for i, filter := range filters {
		name := itemPath(scratchName, i)
		add(resources, "listeners", s.inline(object{
			"name": name, "address": object{"pipe": object{"path": name}},
			"filter_chains": []any{object{"filters": []any{filter}}},
		}))
	}
}

// inline replaces each name in root by the part that it names, and returns root.
func (s static) inline(root object) object {
	extensions := map[string][]string{} // the paths at which each has been put
	for path, o := range objects(root) {
		if rds := child(o, "rds"); servedHere(rds, "config_source") {
			if routes := s.take(discovery.Route, text(rds, "route_config_name")); routes != nil {
				replace(o, "rds", "route_config", s.joined(routes))
			}
		}
		if eds := child(o, "eds_cluster_config"); servedHere(eds, "eds_config") && o["type"] == "EDS" {
			if assignment := s.assignment(cmp.Or(text(eds, "service_name"), text(o, "name"))); assignment != nil {
				replace(o, "eds_cluster_config", "load_assignment", assignment)
				o["type"] = "STATIC"
			}
		}
		if name := text(o, "name"); servedHere(child(o, "config_discovery"), "config_source") {
			// A filter may name itself, through others that it holds.
			within := slices.ContainsFunc(extensions[name], func(outer string) bool { return strings.HasPrefix(path, outer+".") })
			if filter := s.take(discovery.Extension, name); filter != nil && !within {
				replace(o, "config_discovery", "typed_config", filter["typed_config"])
				extensions[name] = append(extensions[name], path)
			}
		}
		if servedHere(o, "sds_config") && s.take(discovery.Secret, text(o, "name")) != nil {
			delete(o, "sds_config") // the name is now that of a static secret
		}
		if servedHere(child(o, "vhds"), "config_source") {
			replace(o, "vhds", "virtual_hosts", append(list(o, "virtual_hosts"), s.takeHosts(text(o, "name"))...))
		}
		if servedHere(child(o, "scoped_rds"), "scoped_rds_config_source") && len(s.ofType[discovery.ScopedRoute]) > 0 {
			replace(o, "scoped_rds", "scoped_route_configurations_list", object{"scoped_route_configurations": s.scopes()})
			delete(o, "rds_config_source")
		}
	}
	return root
}

// assignment returns an assignment with the endpoints that it has by LEDS inside, or nil.
func (s static) assignment(name string) object {
	assignment := s.take(discovery.Endpoint, name)
	for _, item := range list(assignment, "endpoints") {
		locality := item.(object)
		if leds := child(locality, "leds_cluster_locality_config"); leds != nil {
			collection := strings.TrimSuffix(text(leds, "leds_collection_name"), "*")
			replace(locality, "leds_cluster_locality_config", "lb_endpoints", s.takeAll(discovery.LocalityEndpoint, collection))
		}
	}
	return assignment
}

// scopes returns every scope with its routes inside, as Envoy wants static scopes.
func (s static) scopes() []any {
	scopes := s.takeAll(discovery.ScopedRoute, "")
	for _, item := range scopes {
		scope := item.(object)
		if name := text(scope, "route_configuration_name"); name != "" {
			routes := object{"name": name}
			maps.Copy(routes, s.take(discovery.Route, name))
			replace(scope, "route_configuration_name", "route_configuration", routes)
		}
		delete(scope, "on_demand")
	}
	return scopes
}

// take returns a copy of a part, or nil if there is none.
func (s static) take(t discovery.Type, name string) object {
	key := discovery.Key{Type: t, Name: name}
	p := s.parts[key]
	if p == nil {
		return nil
	}
	s.inlined[key] = true
	return clone(p.body)
}

// joined adds their virtual hosts to routes that do not use VHDS.
func (s static) joined(routes object) object {
	if child(routes, "vhds") == nil {
		for _, host := range s.takeHosts(text(routes, "name")) {
			add(routes, "virtual_hosts", host)
		}
	}
	return routes
}

func (s static) takeHosts(routes string) (hosts []any) {
	for _, p := range s.ofType[discovery.VirtualHost] {
		if p.Name[:strings.LastIndexByte(p.Name, '/')+1] == routes+"/" {
			hosts = append(hosts, s.take(discovery.VirtualHost, p.Name))
		}
	}
	return hosts
}

func (s static) takeAll(t discovery.Type, prefix string) []any {
	all := []any{}
	for _, p := range s.ofType[t] {
		if strings.HasPrefix(p.Name, prefix) {
			all = append(all, s.take(t, p.Name))
		}
	}
	return all
}

// servedHere reports whether a field of o is a config source that stands for this server.
func servedHere(o object, field string) bool {
	return child(o, field, "ads") != nil || child(o, field, "self") != nil
}

func extension(typeName string, fields object) object {
	fields["@type"] = typePrefix + typeName
	return object{"name": scratchName, "typed_config": fields}
}

func namesIn(resources []any) map[string]bool {
	names := map[string]bool{}
	for _, r := range resources {
		names[text(r.(object), "name")] = true
	}
	return names
}

func ensure(o object, field string) object {
	if child(o, field) == nil {
		o[field] = object{}
	}
	return child(o, field)
}

func add(o object, field string, item any) { o[field] = append(list(o, field), item) }

func replace(o object, old, field string, value any) {
	delete(o, old)
	o[field] = value
}
