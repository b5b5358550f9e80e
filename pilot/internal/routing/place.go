package routing

import (
	"cmp"
	"fmt"
	"iter"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

// A place is a field of a resource.
type place struct {
	resource *discovery.Resource
	path     string
}

func (p place) field(format string, args ...any) place {
	return place{p.resource, config.JoinPath(p.path, fmt.Sprintf(format, args...))}
}

func (p place) ref(kind, name string) api.Ref {
	return api.Ref{Type: kind, Name: name, Origin: p.origin()}
}

// origin says where the field is written. It may parse a file again, so it is called only for what is shown.
func (p place) origin() string {
	last := config.OriginOf(p.resource)
	var definition *discovery.Resource
	for definition = range revision.Parts(p.resource, nil) {
		break
	}
	if config.OriginOf(definition) == last {
		return lineOf(last, p.path)
	}
	// The resource is patched, so the field may have moved, or may be the patch's own.
	var served, namesake string
	for path, m := range messagesIn(p.resource) {
		if path != p.path {
			continue
		}
		for path, written := range messagesIn(definition) {
			if proto.Equal(m, written) && (served == "" || path == p.path) {
				served = lineOf(config.OriginOf(definition), path)
			} else if sameName(m, written) && (namesake == "" || path == p.path) {
				namesake = lineOf(config.OriginOf(definition), path) + ", patched at " + last.String()
			}
		}
		break
	}
	return cmp.Or(served, namesake, last.String())
}

func lineOf(origin *config.Origin, path string) string {
	if origin == nil {
		return "generated"
	}
	at := origin.Place(config.Problem{Path: path})
	return (&config.Origin{Position: at.Position, Field: at.Path}).String()
}

// sameName reports whether two messages are of one type, and have one name that is not empty.
func sameName(a, b proto.Message) bool {
	type named interface{ GetName() string }
	first, ok := a.(named)
	return ok && proto.MessageName(a) == proto.MessageName(b) && first.GetName() != "" && first.GetName() == b.(named).GetName()
}

// messagesIn yields the message of a resource and each one inside it, by path.
func messagesIn(r *discovery.Resource) iter.Seq2[string, proto.Message] {
	return func(yield func(string, proto.Message) bool) {
		_ = protorange.Range(decode[proto.Message](r).ProtoReflect(), func(at protopath.Values) error { // its only error is the one below
			m, ok := at.Index(-1).Value.Interface().(protoreflect.Message)
			if !ok {
				return nil
			}
			var path string
			for _, step := range at.Path[1:] {
				if step.Kind() != protopath.AnyExpandStep {
					path += step.String()
				}
			}
			if !yield(strings.TrimPrefix(path, "."), m.Interface()) {
				return protorange.Terminate
			}
			return nil
		})
	}
}
