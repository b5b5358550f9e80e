package rollout

import (
	"slices"
	"strings"
	"time"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
)

const maxSuspects = 10

// A Refusal is a NACK, traced to its likely cause and safe to show. It is
// immutable, and shared by proxies that refuse the same thing.
type Refusal struct {
	Type     string    `json:"type"`
	Message  string    `json:"message"`
	At       time.Time `json:"at"`
	Suspects Suspects  `json:"suspects,omitempty"`

	source *discovery.Refusal
	held   discovery.Snapshot // what the proxy had accepted of that type
}

// A ProxyRefusal is a Refusal and the id of a node that made it.
type ProxyRefusal struct {
	Proxy string `json:"proxy"`
	*Refusal
}

// A Suspect is a resource of the refused type.
type Suspect struct {
	Name   string `json:"name"`
	Origin string `json:"origin,omitempty"` // file:line
}

// Suspects are the resources that may have caused a refusal.
type Suspects []Suspect

func (s Suspects) String() string {
	var parts []string
	for _, suspect := range s {
		if suspect.Origin != "" {
			suspect.Name += " (" + suspect.Origin + ")"
		}
		parts = append(parts, suspect.Name)
	}
	return strings.Join(parts, ", ")
}

// explains reports whether r, which may be nil, is the same refusal as event's.
func (r *Refusal) explains(event discovery.Event) bool {
	return r != nil && r.Type == event.Type.String() && r.source.Message == event.Refusal.Message &&
		slices.Equal(r.source.Resources, event.Refusal.Resources)
}

// overlaps reports whether r, which may be nil, is likely to have the cause of
// other. A proxy refuses one bad resource several times while it is being found.
func (r *Refusal) overlaps(other *Refusal) bool {
	if r == nil || r.Type != other.Type || r.Message != other.Message {
		return false
	}
	suspects := map[*discovery.Resource]bool{}
	for _, suspect := range r.source.Resources {
		suspects[suspect] = true
	}
	return slices.ContainsFunc(other.source.Resources, func(suspect *discovery.Resource) bool { return suspects[suspect] })
}

// about returns r with the suspects that a proxy's status now gives. They change
// without a new refusal, as some are cleared or mended.
func (r *Refusal) about(status *discovery.Refusal, content *revision.View) *Refusal {
	if slices.Equal(r.source.Resources, status.Resources) {
		return r
	}
	now := *r
	now.source = status
	return now.In(content)
}

func explain(event discovery.Event, held discovery.Snapshot, content *revision.View) *Refusal {
	source := event.Refusal
	message := strings.TrimSpace(PrintableUpTo(source.Message, maxMessage))
	held = discovery.Snapshot{}.WithType(event.Type, held)
	return (&Refusal{Type: event.Type.String(), Message: message, At: source.At, source: source, held: held}).In(content)
}

// In returns r with the places that its suspects have in content, where they
// are still there as they were refused.
func (r *Refusal) In(content *revision.View) *Refusal {
	located := *r
	located.Suspects = nil
	for _, refused := range r.source.Resources[:min(len(r.source.Resources), maxSuspects)] {
		for _, part := range r.newParts(refused) {
			suspect := Suspect{Name: refused.Key().Name, Origin: locate(part, content)}
			if part.Key().Type == discovery.VirtualHost {
				suspect.Name = part.Key().Name
			}
			located.Suspects = append(located.Suspects, suspect)
		}
	}
	located.Suspects = located.Suspects[:min(len(located.Suspects), maxSuspects)]
	return &located
}

// newParts returns the definition, patches and virtual hosts of a refused resource that the proxy had
// not accepted before. If it has only lost parts, that is the resource itself.
func (r *Refusal) newParts(refused *discovery.Resource) (parts []*discovery.Resource) {
	for part := range revision.Parts(refused, r.held.Get(refused.Key())) {
		if parts = append(parts, part); len(parts) == maxSuspects {
			break
		}
	}
	if parts == nil {
		return []*discovery.Resource{refused}
	}
	return parts
}

// locate returns where r is written now. An edit above it moves it without
// changing it, so the copy that was sent may know an older line.
func locate(r *discovery.Resource, content *revision.View) string {
	if definitions := content.Definitions(r.Key()); len(definitions) > 0 && definitions[0].Equal(r) {
		r = definitions[0]
	}
	return config.OriginOf(r).String()
}

// stillServed reports whether a refusal may be about what snapshot holds.
func stillServed(refusal *discovery.Refusal, snapshot discovery.Snapshot) bool {
	return len(refusal.Resources) == 0 || slices.ContainsFunc(refusal.Resources, func(r *discovery.Resource) bool {
		return r.Equal(snapshot.Get(r.Key()))
	})
}

// Shown returns r as the admin API gives it.
func (r *Refusal) Shown() api.Refusal {
	shown := api.Refusal{Type: r.Type, Message: r.Message, At: r.At}
	for _, suspect := range r.Suspects {
		shown.Resources = append(shown.Resources, api.Ref{Type: r.Type, Name: suspect.Name, Origin: suspect.Origin})
	}
	return shown
}
