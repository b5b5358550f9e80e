// Package importer copies what another xDS server gives one node into config
// files. It only reads: to that server it is one more client, which
// acknowledges everything. Resources keep their meaning exactly, so a proxy
// that moves over to the files drains nothing.
package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/xdspilot/xdspilot/discovery"
)

// wildcard stands for all resources of a type.
const wildcard = "*"

// A Request says as whom to ask, and for what.
type Request struct {
	Node *corev3.Node
	// Names are asked for beside what other resources name. Naming a listener
	// asks as gRPC does, with no wildcards.
	Names []discovery.Key
	// Patience is how long the server may be silent before what is still
	// missing is given up.
	Patience time.Duration
}

// A Result is what a server gave.
type Result struct {
	Snapshot discovery.Snapshot
	// Missing is what was named but never came. A name of "*" is a whole type.
	Missing []discovery.Key
}

// Err says what is missing, if anything is.
func (r Result) Err() error {
	var problems []error
	for _, k := range r.Missing {
		if askable(k) {
			problems = append(problems, fmt.Errorf("the server did not send %v", k))
		} else {
			problems = append(problems, fmt.Errorf("%v comes only by Delta, and was not imported", k))
		}
	}
	return errors.Join(problems...)
}

// ParseKey reads "type/name", for the types that [Fetch] can ask for.
func ParseKey(text string) (discovery.Key, error) {
	typeName, name, _ := strings.Cut(text, "/")
	var known []string
	for _, t := range discovery.Types() {
		if k := (discovery.Key{Type: t, Name: name}); askable(k) {
			if t.String() == typeName && name != "" {
				return k, nil
			}
			known = append(known, t.String())
		}
	}
	return discovery.Key{}, fmt.Errorf("%q is not TYPE/NAME, with one of the types %s", text, strings.Join(known, ", "))
}

// Fetch asks by state-of-the-world ADS for all clusters and listeners, then for
// what they name, until nothing is missing or the server falls silent.
func Fetch(ctx context.Context, conn grpc.ClientConnInterface, request Request) (Result, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silent := errors.New("no response")
	timer := time.AfterFunc(request.Patience, func() { cancel(silent) })
	defer timer.Stop()

	s := newSession(request)
	err := s.run(ctx, conn, func() { timer.Reset(request.Patience) })
	switch {
	case err == nil:
	case !errors.Is(context.Cause(ctx), silent):
		return Result{}, err
	case len(s.latest) == 0:
		return Result{}, fmt.Errorf("no response in %v: does the server know node %q?", request.Patience, request.Node.GetId())
	}
	return s.result(), nil
}

// A session is the state of one stream.
type session struct {
	request  Request
	snapshot discovery.Snapshot
	asked    map[discovery.Type][]string
	latest   map[discovery.Type]*discoveryv3.DiscoveryResponse
}

func newSession(request Request) *session {
	// Without these, a server leaves out the TTLs that it gives Envoy.
	request.Node = proto.CloneOf(request.Node)
	request.Node.ClientFeatures = append(request.Node.ClientFeatures, "xds.config.supports-resource-ttl", "xds.config.resource-in-sotw")
	return &session{
		request: request,
		asked:   map[discovery.Type][]string{},
		latest:  map[discovery.Type]*discoveryv3.DiscoveryResponse{},
	}
}

func (s *session) run(ctx context.Context, conn grpc.ClientConnInterface, progress func()) error {
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	if err != nil {
		return err
	}
	var toAck *discoveryv3.DiscoveryResponse
	for {
		wanted := s.wanted()
		if !slices.ContainsFunc(s.missing(wanted), askable) {
			return nil
		}
		for _, request := range s.requests(wanted, toAck) {
			_ = stream.Send(request) // if the stream has ended, Recv tells why
		}
		if toAck, err = stream.Recv(); err != nil {
			return err
		}
		before := s.snapshot
		if err := s.accept(toAck); err != nil {
			return err
		}
		// Only new resources count, or a server that keeps changing the ones we
		// have would keep us waiting for ever.
		if size(s.snapshot) > size(before) {
			progress()
		}
	}
}

// askable is false for the types that only Delta can carry.
func askable(k discovery.Key) bool {
	return k.Type != discovery.LocalityEndpoint && k.Type != discovery.VirtualHost
}

// requests returns an ACK, and a request for each type whose names have changed.
func (s *session) requests(wanted map[discovery.Key]bool, toAck *discoveryv3.DiscoveryResponse) (requests []*discoveryv3.DiscoveryRequest) {
	for _, t := range discovery.Types() {
		var names []string
		for k := range wanted {
			if k.Type == t && askable(k) {
				names = append(names, k.Name)
			}
		}
		slices.Sort(names)
		if len(names) == 0 || slices.Equal(names, s.asked[t]) && toAck.GetTypeUrl() != t.URL() {
			continue
		}
		s.asked[t] = names
		if slices.Contains(names, wildcard) {
			names = nil // as Envoy asks, and as older servers understand
		}
		requests = append(requests, &discoveryv3.DiscoveryRequest{
			Node: s.request.Node, TypeUrl: t.URL(), ResourceNames: names,
			VersionInfo: s.latest[t].GetVersionInfo(), ResponseNonce: s.latest[t].GetNonce(),
		})
	}
	return requests
}

func (s *session) accept(response *discoveryv3.DiscoveryResponse) error {
	t, ok := discovery.TypeOf(response.GetTypeUrl())
	if !ok || s.asked[t] == nil {
		return nil
	}
	s.latest[t] = response
	if slices.Contains(s.asked[t], wildcard) {
		s.snapshot = s.snapshot.WithType(t, discovery.Snapshot{})
	}
	for _, packed := range response.GetResources() {
		message, err := packed.UnmarshalNew()
		if err != nil {
			return fmt.Errorf("the server sent a %v that cannot be read: %w", t, err)
		}
		if wrapper, ok := message.(*discoveryv3.Resource); ok && wrapper.GetResource() == nil {
			continue // a heartbeat
		}
		resource, err := newResource(message)
		if err != nil {
			return fmt.Errorf("the server sent a %v that cannot be used: %w", t, err)
		}
		s.snapshot = s.snapshot.With(resource)
	}
	return nil
}

// wanted follows references from the roots, through what has come so far.
func (s *session) wanted() map[discovery.Key]bool {
	wanted := map[discovery.Key]bool{}
	var visit func(discovery.Key)
	visit = func(k discovery.Key) {
		if wanted[k] || wanted[discovery.Key{Type: k.Type, Name: wildcard}] {
			return
		}
		wanted[k] = true
		for _, resource := range s.lookup(k) {
			for _, need := range needsOf(resource) {
				visit(need)
			}
		}
	}
	if !slices.ContainsFunc(s.request.Names, func(k discovery.Key) bool { return k.Type == discovery.Listener }) {
		visit(discovery.Key{Type: discovery.Cluster, Name: wildcard})
		visit(discovery.Key{Type: discovery.Listener, Name: wildcard})
	}
	for _, k := range s.request.Names {
		visit(k)
	}
	return wanted
}

func (s *session) lookup(k discovery.Key) []*discovery.Resource {
	if k.Name == wildcard {
		return slices.Collect(s.snapshot.All(k.Type))
	}
	if resource := s.snapshot.Get(k); resource != nil {
		return []*discovery.Resource{resource}
	}
	return nil
}

func (s *session) missing(wanted map[discovery.Key]bool) []discovery.Key {
	return slices.DeleteFunc(slices.Collect(maps.Keys(wanted)), func(k discovery.Key) bool {
		return s.snapshot.Get(k) != nil || k.Name == wildcard && s.latest[k.Type] != nil
	})
}

// result leaves out what was fetched for a resource that has since gone.
func (s *session) result() Result {
	wanted := s.wanted()
	result := Result{Missing: s.missing(wanted)}
	slices.SortFunc(result.Missing, func(a, b discovery.Key) int { return strings.Compare(a.String(), b.String()) })
	for k := range wanted {
		result.Snapshot = result.Snapshot.With(s.lookup(k)...)
	}
	return result
}

func size(s discovery.Snapshot) (resources int) {
	for _, t := range discovery.Types() {
		resources += s.Len(t)
	}
	return resources
}
