package discovery

import (
	"maps"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
)

// A testPeer is the client's half of the protocol, on the protobuf library alone.
type testPeer struct {
	framing framing
	node    *corev3.Node
	types   [numTypes]*peerType
	emit    func(proto.Message)
}

type peerType struct {
	names          []string
	version, nonce string
	versions       map[string]string // Delta
}

// An update is a response in either framing.
type update struct {
	typ            Type
	version, nonce string
	resources      []*discoveryv3.Resource
	removed        []string
}

func decodeUpdate(f framing, data []byte) update {
	m := newResponse(f)
	if err := proto.Unmarshal(data, m); err != nil {
		panic(err)
	}
	return toUpdate(m)
}

func newResponse(f framing) proto.Message {
	if f == delta {
		return &discoveryv3.DeltaDiscoveryResponse{}
	}
	return &discoveryv3.DiscoveryResponse{}
}

func toUpdate(m proto.Message) update {
	if resp, ok := m.(*discoveryv3.DeltaDiscoveryResponse); ok {
		t, _ := TypeOf(resp.GetTypeUrl())
		return update{t, resp.GetSystemVersionInfo(), resp.GetNonce(), resp.GetResources(), resp.GetRemovedResources()}
	}
	resp := m.(*discoveryv3.DiscoveryResponse)
	t, _ := TypeOf(resp.GetTypeUrl())
	u := update{typ: t, version: resp.GetVersionInfo(), nonce: resp.GetNonce()}
	for _, packed := range resp.GetResources() {
		wrapper := &discoveryv3.Resource{}
		if packed.UnmarshalTo(wrapper) != nil {
			wrapper.Resource = packed
			wrapper.Name = must(NewResource(wrapper, nil)).key.Name
		}
		u.resources = append(u.resources, wrapper)
	}
	return u
}

// watch sets the names of a type.
func (p *testPeer) watch(t Type, names ...string) {
	state := p.types[t]
	if state == nil {
		p.types[t] = &peerType{names: names, versions: map[string]string{}}
		p.open(t)
		return
	}
	added := slices.DeleteFunc(slices.Clone(names), func(n string) bool { return slices.Contains(state.names, n) })
	dropped := slices.DeleteFunc(slices.Clone(state.names), func(n string) bool { return slices.Contains(names, n) })
	if len(state.names) == 0 && t.fullState() && len(names) > 0 && !slices.Contains(names, "*") {
		dropped = append(dropped, "*")
	}
	for _, name := range dropped {
		delete(state.versions, name)
	}
	state.names = names
	if len(added)+len(dropped) > 0 {
		p.request(t, &discoveryv3.DeltaDiscoveryRequest{ResourceNamesSubscribe: added, ResourceNamesUnsubscribe: dropped})
	}
}

// open sends a type's first request on a stream.
func (p *testPeer) open(t Type) {
	state := p.types[t]
	state.nonce = ""
	p.request(t, &discoveryv3.DeltaDiscoveryRequest{ResourceNamesSubscribe: state.names, InitialResourceVersions: maps.Clone(state.versions)})
}

// take notes the versions of an update that was applied.
func (p *testPeer) take(u update) {
	state := p.types[u.typ]
	state.version = u.version
	for _, r := range u.resources {
		if u.typ.fullState() || u.typ == VirtualHost || u.typ == LocalityEndpoint || slices.Contains(state.names, r.GetName()) {
			state.versions[r.GetName()] = r.GetVersion()
		}
	}
	for _, name := range u.removed {
		delete(state.versions, name)
	}
}

func (p *testPeer) ack(u update) {
	p.take(u)
	p.reply(u, "")
}

// reply answers u, with a NACK if there is a problem.
func (p *testPeer) reply(u update, problem string) {
	p.types[u.typ].nonce = u.nonce
	req := &discoveryv3.DeltaDiscoveryRequest{ResponseNonce: u.nonce}
	if problem != "" {
		req.ErrorDetail = &statuspb.Status{Code: 13, Message: problem}
	}
	p.request(u.typ, req)
}

func (p *testPeer) request(t Type, req *discoveryv3.DeltaDiscoveryRequest) {
	req.TypeUrl, req.Node = t.URL(), p.node
	p.node = nil // only the first request need have it
	if p.framing == delta {
		p.emit(req)
		return
	}
	state := p.types[t]
	p.emit(&discoveryv3.DiscoveryRequest{
		Node: req.GetNode(), TypeUrl: t.URL(), ResourceNames: state.names,
		VersionInfo: state.version, ResponseNonce: state.nonce, ErrorDetail: req.GetErrorDetail(),
	})
}
