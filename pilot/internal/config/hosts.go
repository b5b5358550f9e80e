package config

import (
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/xdspilot/xdspilot/discovery"
)

// hostsApart has the virtual hosts of large route configurations. Decoded, those take ten times their
// text, so they are checked and encoded a few at a time, and put in when the rest has been encoded.
type hostsApart struct {
	allowed bool
	hosts   map[nodeID][]*discovery.Resource // by the node of the route configuration
	spoilt  bool                             // some may not belong in the result
}

// A hostRun is some hosts that follow each other, in a route configuration of their own.
type hostRun struct {
	encoded  *discovery.Resource
	outlines []byte // an encoded route configuration too
}

// withHostsApart runs read, which serves the current resource. If hosts that it has set apart were
// not put back, as their routes are not served by themselves, it runs it again without that.
func (b *fileBuilder) withHostsApart(allowed bool, read func()) {
	group := &b.file.Groups[b.group]
	served, unnamed := len(group.Resources), b.unnamed
	b.apart = hostsApart{allowed: allowed}
	read()
	again := len(b.apart.hosts) > 0 || b.apart.hosts != nil && b.apart.spoilt
	if b.apart = (hostsApart{}); again {
		if b.unnamed > unnamed {
			b.portless[b.lastPortless]--
		}
		group.Resources = group.Resources[:served]
		read()
	}
}

func (d *decoder) setsHostsApart(m protoreflect.Message, fd protoreflect.FieldDescriptor) bool {
	_, isRoutes := m.Interface().(*routev3.RouteConfiguration)
	return isRoutes && fd.Name() == "virtual_hosts" && d.apart.allowed && d.untyped == nil && !d.sensitive
}

// readHostsApart reads the current list, and gives routes only the outlines of its hosts.
func (d *decoder) readHostsApart(routes *routev3.RouteConfiguration) {
	list, first := d.trail.node(), 0
	runs := []*discovery.Resource{}
	for i, child := range list.Content {
		var run hostRun
		known := d.recall(child.fold, "hosts", func() *piece {
			if run = d.readHosts(list.run(i), first); run.encoded == nil {
				d.apart.spoilt = true
				return nil
			}
			return &piece{hosts: run}
		})
		if known != nil {
			run = known.hosts
		}
		if run.encoded != nil {
			runs = append(runs, run.encoded)
			_ = proto.UnmarshalOptions{Merge: true}.Unmarshal(run.outlines, routes) // readHosts encoded them
		}
		first += child.width()
	}
	if d.apart.hosts == nil {
		d.apart.hosts = map[nodeID][]*discovery.Resource{}
	}
	d.apart.hosts[d.trail[len(d.trail)-2].value.id()] = runs
}

// readHosts returns the zero run if the hosts cannot be encoded.
func (d *decoder) readHosts(items []*node, first int) hostRun {
	// Routes inside these hosts are not served by themselves.
	d.apart.allowed = false
	defer func() { d.apart.allowed = true }()
	whole, outlines := &routev3.RouteConfiguration{Name: "run"}, new(routev3.RouteConfiguration)
	d.eachOf(items, first, func() {
		host := new(routev3.VirtualHost)
		d.decode(host)
		whole.VirtualHosts, outlines.VirtualHosts = append(whole.VirtualHosts, host), append(outlines.VirtualHosts, d.checker.Outline(host))
	})
	encoded, _ := discovery.NewResource(whole, nil)
	text, _ := proto.Marshal(outlines) // it fails only if the whole does
	return hostRun{encoded, text}
}

// withHosts puts into r, which was read from the current node, the hosts that were set apart from it.
func (d *decoder) withHosts(r *discovery.Resource) *discovery.Resource {
	id := d.trail.node().id()
	runs := d.apart.hosts[id]
	if runs == nil {
		return r
	}
	delete(d.apart.hosts, id)
	return r.WithHostsOf(runs)
}
