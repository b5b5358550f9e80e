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
	// errorsBefore counts the errors before the current resource.
	errorsBefore int
	// unserved holds the part of each bootstrap that stays with the proxy.
	unserved []*bootstrapv3.Bootstrap
	// portless counts the unnamed listeners on port 0, by address.
	portless map[string]int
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
	case slices.ContainsFunc(slices.Collect(items(n)), hasType):
		b.usePlainGroup()
		b.resources()
	default:
		b.src.hideLine(n.Line)
		b.flag(Warning, "", "skipped: this document is not Envoy config", skippedHint(n))
	}
}

func hasType(n *yaml.Node) bool { return lookup(n, typeKey) != nil }

// text returns the value of a scalar field, or "".
func text(n *yaml.Node, name string) string {
	if value := lookup(n, name); value != nil && !isNull(value) {
		return value.Value
	}
	return ""
}

func isBootstrap(n *yaml.Node) bool {
	if hasType(n) {
		return text(n, typeKey) == typePrefix+string(bootstrapType.FullName())
	}
	for key := range entries(n) {
		// A misspelt key must be an error, not a file that is skipped.
		if editDistance([]rune(key.Value), []rune("static_resources")) <= 2 || sameName(key.Value, "dynamic_resources") {
			return true
		}
	}
	return lookup(lookup(n, "admin"), "address") != nil && onlyFieldsOf(n, bootstrapType)
}

// isResourceList reports whether n is a list of Envoy resources. Other files have
// a "resources" key too: a kustomization for paths, and Helm values for CPU limits.
func isResourceList(n *yaml.Node) bool {
	list := lookup(n, "resources")
	if list == nil || isNull(list) || hasType(n) && text(n, typeKey) != typePrefix+string(responseType.FullName()) {
		return false
	}
	resources := slices.Collect(items(list))
	return slices.ContainsFunc(resources, hasType) ||
		list.Kind == yaml.SequenceNode && onlyFieldsOf(n, responseType) &&
			!slices.ContainsFunc(resources, func(item *yaml.Node) bool { return item.Kind != yaml.MappingNode })
}

func onlyFieldsOf(n *yaml.Node, md protoreflect.MessageDescriptor) bool {
	for key := range entries(n) {
		if _, ok := shapeOf(md).fields[key.Value]; !ok {
			return false
		}
	}
	return true
}

func skippedHint(n *yaml.Node) string {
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
	if b.group < len(b.file.Groups) && b.file.Groups[b.group].Name == "" {
		return
	}
	if b.group = slices.IndexFunc(b.file.Groups, func(g Group) bool { return g.Name == "" }); b.group < 0 {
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
	b.each(func() {
		if b.errorsBefore = b.counts[Error]; !isNull(b.trail.node()) {
			read()
		}
	})
}

// resources reads a list of resources that each have a "@type".
func (b *fileBuilder) resources() {
	b.eachResource(func() {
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
	})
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
	b.checker.Resource(m, r, &b.decoder)
	group := &b.file.Groups[b.group]
	group.Resources = append(group.Resources, r)
}
