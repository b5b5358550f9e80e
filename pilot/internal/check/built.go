package check

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// Built checks and encodes a message that a source has built, by the rules that
// a [Reader] applies to a written one. The resource is nil only if m cannot be
// encoded. With errors, it must not be served.
func Built(m proto.Message, origin *config.Origin) (*discovery.Resource, config.Problems) {
	r, err := discovery.NewResource(m, origin)
	if err != nil {
		return nil, config.Problems{origin.Errorf("", "%s", strings.TrimPrefix(err.Error(), "discovery: "))}
	}
	found := &findings{origin: origin, proxyless: r.Proxyless()}
	walk(m, func(n *node) {
		found.node = n
		Rules{}.Message(n.message, found)
		if n.root {
			Rules{}.Root(n.message, found)
		}
	})
	Rules{}.Resource(m, r, found)
	return r, found.problems
}

// findings is the [config.Place] of a message that is not being read from text.
type findings struct {
	origin    *config.Origin
	proxyless bool
	node      *node // the message being checked; nil stands for the resource
	problems  config.Problems
}

func (f *findings) site() site { return site{f} }

func (f *findings) Report(severity config.Severity, path, message, hint string) {
	p := config.Problem{Severity: severity, Path: config.JoinPath(f.node.path(), path), Message: message, Suggestion: hint}
	f.problems = append(f.problems, f.origin.Place(p))
}

func (f *findings) InField(name string) bool {
	return f.node != nil && f.node.field != nil && f.node.index == nil && string(f.node.field.Name()) == name
}

func (f *findings) Misread(string) bool  { return false }
func (f *findings) InGRPCListener() bool { return f.proxyless }
