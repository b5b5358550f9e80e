package traffic

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// An edit is how the candidate differs from the stable revision. It tells which falls in traffic
// are meant, and which resource a halt should point to.
type edit struct {
	stable, candidate *revision.Config
	changes           []revision.Change
	// reroutes says that requests are meant to go to other clusters than before.
	reroutes bool
	// closed has the listeners that were removed or moved.
	closed map[scope]bool
}

func newEdit(stable, candidate *revision.Config) *edit {
	e := &edit{stable: stable, candidate: candidate, closed: map[scope]bool{}}
	for change := range stable.Changes(candidate) {
		if t := cmp.Or(change.New, change.Old).Key().Type; t == discovery.Secret {
			continue
		}
		e.changes = append(e.changes, change)
		e.reroutes = e.reroutes || destinations(change.Old) != destinations(change.New)
		if in := listenerScope(change.Old); in != "" && in != listenerScope(change.New) {
			e.closed[in] = true
		}
	}
	return e
}

func (e *edit) isBetween(stable, candidate *revision.Config) bool {
	return e != nil && e.stable.Revision() == stable.Revision() && e.candidate.Revision() == candidate.Revision()
}

// keepsTraffic reports whether a fall in the requests of a scope would be a surprise.
func (e *edit) keepsTraffic(in scope) bool {
	switch kind, _ := in.split(); {
	case kind == prefixKind:
		return false // it can be renamed, and its listener shows the same
	case kind == listenerKind:
		return !e.closed[in]
	case in.isCluster():
		return !e.reroutes && len(e.closed) == 0
	}
	return len(e.closed) == 0
}

// destinations lists the clusters that a resource sends traffic to, with their weights.
func destinations(r *discovery.Resource) string {
	m := messageOf(r)
	if m == nil {
		return ""
	}
	var list strings.Builder
	for _, ref := range discovery.References(m) {
		if t := ref.Key.Type; t == discovery.Cluster || t == discovery.Route {
			fmt.Fprintln(&list, ref.Key)
		}
	}
	_ = protorange.Options{Stable: true}.Range(m.ProtoReflect(), func(at protopath.Values) error { // only this function could fail
		if part, ok := at.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if w, ok := part.Interface().(*routev3.WeightedCluster_ClusterWeight); ok {
				fmt.Fprintln(&list, w.GetWeight().GetValue())
			} else if part.Descriptor().FullName() == tcpWeight {
				fmt.Fprintln(&list, part.Get(part.Descriptor().Fields().ByName("weight")).Uint())
			}
		}
		return nil
	}, nil)
	return list.String()
}

const tcpWeight = "envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy.WeightedCluster.ClusterWeight"

func messageOf(r *discovery.Resource) proto.Message {
	if r == nil {
		return nil
	}
	m, _ := r.Message() // it was encoded by this program
	return m
}

// statSafe turns a name into the form that it has in Envoy's statistics.
var statSafe = strings.NewReplacer("://", "_", ":/", "_", ":", "_")

// listenerScope returns the scope of a listener's statistics, or "" if r is no listener of Envoy's.
func listenerScope(r *discovery.Resource) scope {
	if r == nil || r.Key().Type != discovery.Listener || r.Proxyless() {
		return ""
	}
	listener, _ := messageOf(r).(*listenerv3.Listener)
	name := listener.GetAddress().GetPipe().GetPath()
	if socket := listener.GetAddress().GetSocketAddress(); socket != nil {
		name = net.JoinHostPort(socket.GetAddress(), strconv.Itoa(int(socket.GetPortValue())))
	} else if listener.GetInternalListener() != nil {
		name = "envoy_internal_" + listener.GetName()
	}
	return newScope(listenerKind, statSafe.Replace(cmp.Or(listener.GetStatPrefix(), name)))
}

// resourceOf returns the listener or cluster whose statistics a scope holds, or nil.
func (e *edit) resourceOf(in scope) *discovery.Resource {
	_, name := in.split()
	for entry := range e.candidate.All() {
		k := entry.Resource.Key()
		if in.isCluster() && k.Type == discovery.Cluster && (k.Name == name || statSafe.Replace(k.Name) == name) ||
			!in.isCluster() && listenerScope(entry.Resource) == in {
			return entry.Resource
		}
	}
	return nil
}

// name returns a scope under the name that the config has for it.
func (e *edit) name(in scope) string {
	if r := e.resourceOf(in); r != nil {
		return r.Key().Type.String() + " " + r.Key().Name
	}
	return in.String()
}

// blame returns the end of a halt's sentence: the change that is closest to a scope, and its place.
func (e *edit) blame(in scope) string {
	if len(e.changes) == 0 {
		return ""
	}
	harmed := e.resourceOf(in)
	distance := func(c revision.Change) int {
		changed := cmp.Or(c.New, c.Old)
		switch {
		case harmed != nil && changed.Key() == harmed.Key() && c.Old != nil:
			return 0
		case harmed != nil && (slices.Contains(changed.References(), harmed.Key()) || slices.Contains(harmed.References(), changed.Key())) && c.Old != nil:
			return 1
		case c.Old != nil && c.New != nil:
			return 2
		}
		return 3
	}
	closest := slices.MinFunc(e.changes, func(a, b revision.Change) int { return cmp.Compare(distance(a), distance(b)) })

	verb, r, path := "changed", closest.New, ""
	switch {
	case closest.New == nil:
		verb, r = "removed", closest.Old
	case closest.Old == nil:
		verb = "added"
	default:
		path = firstDifference(messageOf(closest.Old).ProtoReflect(), messageOf(closest.New).ProtoReflect())
	}
	text := fmt.Sprintf("; the edit %s %s %s", verb, r.Key().Type, r.Key().Name)
	if at := config.OriginOf(r).Errorf(strings.TrimPrefix(path, "."), "").Position; at.File != "" {
		text += " at " + config.Position{File: at.File, Line: at.Line}.String()
	}
	if more := len(e.changes) - 1; more > 0 {
		text += fmt.Sprintf(", and %d more", more)
	}
	return text
}

// firstDifference returns the path to the first field in which two messages of one type differ.
func firstDifference(a, b protoreflect.Message) string {
	if packed, ok := a.Interface().(*anypb.Any); ok {
		before, _ := packed.UnmarshalNew()
		after, _ := b.Interface().(*anypb.Any).UnmarshalNew()
		if before == nil || after == nil || proto.MessageName(before) != proto.MessageName(after) {
			return ""
		}
		a, b = before.ProtoReflect(), after.ProtoReflect()
	}
	fields := b.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		before, after, path := a.Get(field), b.Get(field), "."+string(field.Name())
		switch {
		case a.Has(field) == b.Has(field) && before.Equal(after):
			continue
		case field.Message() == nil || field.IsMap():
		case !field.IsList():
			if a.Has(field) && b.Has(field) {
				path += firstDifference(before.Message(), after.Message())
			}
		default:
			n := 0
			for n < min(before.List().Len(), after.List().Len()) && before.List().Get(n).Equal(after.List().Get(n)) {
				n++
			}
			path += "[" + strconv.Itoa(n) + "]"
			if before.List().Len() == after.List().Len() {
				path += firstDifference(before.List().Get(n).Message(), after.List().Get(n).Message())
			}
		}
		return path
	}
	return ""
}
