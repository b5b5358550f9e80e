package config

import (
	"fmt"
	"slices"
	"strings"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/xdspilot/xdspilot/discovery"
)

var (
	bootstrapType = (*bootstrapv3.Bootstrap)(nil).ProtoReflect().Descriptor()
	responseType  = (*discoveryv3.DiscoveryResponse)(nil).ProtoReflect().Descriptor()
	wrapperType   = (*discoveryv3.Resource)(nil).ProtoReflect().Descriptor()
)

// fileBuilder reads each document of a file by its shape (an EnvoyConfig, a
// bootstrap, a list or a single resource), and gathers the resources in a File.
type fileBuilder struct {
	decoder
	file    *File
	kubectl bool // see Reader.Kubectl
	index   int  // of the current document
	group   int  // the index in file.Groups that resources go to
	plain   int  // no group before this one is for every proxy
	// errorsBefore counts the errors before the current resource.
	errorsBefore int
	// unserved holds the part of each bootstrap that stays with the proxy.
	unserved []*bootstrapv3.Bootstrap
	// portless counts the unnamed listeners on port 0, by address.
	portless map[string]int
	// unnamed counts those on any address, and lastPortless is the address of the last.
	unnamed      int
	lastPortless string
}

func (b *fileBuilder) topLevel(root *node) {
	b.trail = append(b.trail[:0], step{value: root})
	b.document()
	b.index++
}

func (b *fileBuilder) document() {
	n := b.trail.node()
	switch {
	case isNull(n):
	case isEnvoyConfig(n):
		b.envoyConfig()
	case text(n, "kind") == "List", text(n, "kind") == envoyConfigKind+"List":
		b.at("items", func() { b.each(b.document) })
	case isBootstrap(n):
		b.usePlainGroup()
		b.bootstrap()
	case isResourceList(n):
		b.usePlainGroup()
		b.decode(new(discoveryv3.DiscoveryResponse), "resources", typeKey)
		b.at("resources", b.resources)
	case hasItem(n, hasType):
		b.usePlainGroup()
		b.resources()
	default:
		b.src.hideLine(n.Line)
		b.flag(Warning, "", "skipped: this document is not Envoy config", skippedHint(n))
	}
}

// decidesShape reports whether a key at the top of a document can make it Envoy config.
func decidesShape(key string) bool {
	is := func(name string) bool { return sameName(key, name) }
	return slices.ContainsFunc([]string{"kind", "apiVersion", typeKey, "resources", "admin"}, is) || isBootstrapKey(key)
}

func hasType(n *node) bool { return lookup(n, typeKey) != nil }

// text returns the value of a scalar field, or "".
func text(n *node, name string) string {
	if value := lookup(n, name); value != nil && !isNull(value) {
		return value.Value
	}
	return ""
}

func isBootstrap(n *node) bool {
	if hasType(n) {
		return text(n, typeKey) == typePrefix+string(bootstrapType.FullName())
	}
	for key := range entries(n) {
		if isBootstrapKey(key.Value) {
			return true
		}
	}
	return lookup(lookup(n, "admin"), "address") != nil && onlyFieldsOf(n, bootstrapType)
}

// isBootstrapKey allows for slips: a misspelt key must be an error, not a file that is skipped.
func isBootstrapKey(key string) bool {
	const static, slips = "static_resources", 2
	foreign := 0 // each such letter takes an edit, and they are far quicker to count
	for _, r := range key {
		if !strings.ContainsRune(static, r) {
			foreign++
		}
	}
	return foreign <= slips && editDistance([]rune(key), []rune(static)) <= slips || sameName(key, "dynamic_resources")
}

// isResourceList reports whether n is a list of Envoy resources. Other files have
// a "resources" key too: a kustomization for paths, and Helm values for CPU limits.
func isResourceList(n *node) bool {
	list := lookup(n, "resources")
	if list == nil || isNull(list) || hasType(n) && text(n, typeKey) != typePrefix+string(responseType.FullName()) {
		return false
	}
	return hasItem(list, hasType) ||
		list.Kind == yaml.SequenceNode && onlyFieldsOf(n, responseType) &&
			!hasItem(list, func(item *node) bool { return item.Kind != yaml.MappingNode })
}

func onlyFieldsOf(n *node, md protoreflect.MessageDescriptor) bool {
	for key := range entries(n) {
		if _, ok := shapeOf(md).fields[key.Value]; !ok {
			return false
		}
	}
	return true
}

func skippedHint(n *node) string {
	has := func(name string) bool { return lookup(n, name) != nil }
	switch {
	case has("apiVersion"):
		return ""
	case has("listeners"), has("clusters"):
		return "listeners and clusters belong under static_resources"
	case has("filter_chains"), has("load_assignment"), has("virtual_hosts"), has("cluster_name"), has("eds_cluster_config"):
		return `a resource needs its "@type"`
	case has("resources") && isNull(lookup(n, "resources")):
		return "for an empty list, write resources: []"
	}
	for key := range entries(n) {
		if hint := Suggest(key.Value, slices.Values([]string{"resources", typeKey})); hint != "" {
			return hint
		}
	}
	return ""
}

// usePlainGroup directs resources to the group that every proxy gets.
func (b *fileBuilder) usePlainGroup() {
	for b.plain < len(b.file.Groups) && b.file.Groups[b.plain].Name != "" {
		b.plain++
	}
	if b.group = b.plain; b.plain == len(b.file.Groups) {
		b.addGroup(Group{})
	}
}

func (b *fileBuilder) addGroup(g Group) {
	b.group = len(b.file.Groups)
	b.file.Groups = append(b.file.Groups, g)
}

func (b *fileBuilder) origin() *Origin {
	at := b.trail.position()
	if at.File = b.src.name; b.src.object {
		at.Line, at.Column = 0, 0
	}
	return &Origin{Position: at, Group: b.file.Groups[b.group].Name, Field: b.trail.String(), src: b.src, document: b.index}
}

// eachResource runs read at every item of a list that is not empty.
func (b *fileBuilder) eachResource(read func()) {
	b.each(func() { b.resource(read) })
}

func (b *fileBuilder) resource(read func()) {
	if b.errorsBefore = b.counts[Error]; !isNull(b.trail.node()) {
		read()
	}
}

// resources reads a list of resources that each have a "@type".
func (b *fileBuilder) resources() {
	b.onlyEncoded = true
	b.eachServed("resources", func() {
		b.withHostsApart(text(b.trail.node(), typeKey) == discovery.Route.URL(), b.typedResource)
	})
	b.onlyEncoded = false
}

func (b *fileBuilder) typedResource() {
	switch m := b.typed().(type) {
	case nil:
	case *discoveryv3.Resource:
		b.wrapped(m)
	case *listenerv3.Listener:
		b.nameListener(m)
		b.serve(m)
	default:
		b.serve(m)
	}
}

// wrapped serves a resource that a wrapper gives a name or a TTL.
func (b *fileBuilder) wrapped(wrapper *discoveryv3.Resource) {
	url := wrapper.GetResource().GetTypeUrl()
	if url == "" {
		b.errorf("resource", "a Resource needs the resource that it wraps")
		return
	}
	b.at("resource", func() { b.serveAs(wrapper, url) })
}

// serve adds m, which was read from the current node, to the current group.
func (b *fileBuilder) serve(m proto.Message) {
	b.serveAs(m, typePrefix+string(m.ProtoReflect().Descriptor().FullName()))
}

func (b *fileBuilder) serveAs(m proto.Message, url string) {
	if _, ok := discovery.TypeOf(url); !ok {
		var served []string
		for _, t := range discovery.Types() {
			served = append(served, strings.TrimPrefix(t.URL(), typePrefix))
		}
		b.flag(Error, typeKey, fmt.Sprintf("%s is not a resource that xDS serves", strings.TrimPrefix(url, typePrefix)), "use one of "+ListOf(served))
		return
	}
	r, err := discovery.NewResource(m, b.origin())
	if err != nil {
		b.incomplete = true
		// Most types have a rule that has already reported a missing name.
		if b.counts[Error] == b.errorsBefore {
			b.errorf("", "%s", strings.TrimPrefix(err.Error(), "discovery: "))
		}
		return
	}
	r = b.withHosts(r)
	b.checker.Resource(m, r, &b.decoder)
	group := &b.file.Groups[b.group]
	group.Resources = append(group.Resources, r)
}
