package discovery

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
)

func TestHandFramedResponsesDecodeAsTheLibraryWouldBuildThem(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 2))
		of := contents{typ: Endpoint, framing: framing(rng.IntN(2)), ttls: rng.IntN(2) == 0, version: digest{hi: rng.Uint64()}}
		for i := range rng.IntN(1 << rng.IntN(9)) {
			// The sizes straddle those at which a length takes another byte.
			text := fmt.Sprintf("endpoint/é%d%s;size=%d", i, strings.Repeat("n", rng.IntN(150)), rng.IntN(1<<rng.IntN(16)))
			if rng.IntN(30) == 0 {
				text += ";ttl=" + time.Duration(1+rng.Int64N(1e11)).String()
			}
			if r := fromSpec(text); of.framing == delta && rng.IntN(5) == 0 {
				of.removed = of.removed.with(r)
			} else {
				of.resources = of.resources.with(r)
			}
		}

		n := nonce(1 + rng.Uint32())
		got := newResponse(of.framing)
		if err := proto.Unmarshal(response{of.encode(&cache{}), n}.buffers().Materialize(), got); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if !proto.Equal(got, buildWithLibrary(of, n)) {
			t.Fatalf("seed %d: the response differs from the library's", seed)
		}
	}
}

func buildWithLibrary(of contents, n nonce) proto.Message {
	sotwRequest := &discoveryv3.DiscoveryResponse{VersionInfo: of.version.String(), TypeUrl: of.typ.URL(), Nonce: n.String()}
	incremental := &discoveryv3.DeltaDiscoveryResponse{SystemVersionInfo: of.version.String(), TypeUrl: of.typ.URL(), Nonce: n.String()}
	for r := range of.resources.all() {
		packed := must(anypb.New(must(r.Message())))
		wrapper := &discoveryv3.Resource{Name: r.key.Name, Version: r.Version(), Resource: packed}
		if of.ttls && r.ttl > 0 {
			wrapper.Ttl = durationpb.New(r.ttl)
		}
		sotwRequest.Resources, incremental.Resources = append(sotwRequest.Resources, packed), append(incremental.Resources, wrapper)
		if wrapper.GetTtl() != nil { // equal Anys need equal bytes, so take ours once they are seen to mean the same
			ours := &discoveryv3.Resource{}
			if proto.Unmarshal(r.wire.wrapper(), ours) == nil && proto.Equal(ours, wrapper) {
				sotwRequest.Resources[len(sotwRequest.Resources)-1] = &anypb.Any{TypeUrl: must(anypb.New(wrapper)).GetTypeUrl(), Value: r.wire.wrapper()}
			}
		}
	}
	for r := range of.removed.all() {
		incremental.RemovedResources = append(incremental.RemovedResources, r.key.Name)
	}
	if of.framing == delta {
		return incremental
	}
	return sotwRequest
}

// FuzzDecodeRequest checks that whatever the protobuf library accepts is read
// to the same values, and that nothing panics.
func FuzzDecodeRequest(f *testing.F) {
	node := &corev3.Node{Id: "a", Cluster: "b", Extensions: []*corev3.Extension{{Name: "x"}}}
	detail := &statuspb.Status{Code: 3, Message: "no"}
	f.Add(false, must(proto.Marshal(&discoveryv3.DiscoveryRequest{
		VersionInfo: "v", Node: node, TypeUrl: Route.URL(), ResponseNonce: "1", ErrorDetail: detail,
		ResourceNames: []string{"b", "a", "", "a", strings.Repeat("c", 200), "xdstp://x/y?b&a"},
	})))
	f.Add(true, must(proto.Marshal(&discoveryv3.DeltaDiscoveryRequest{
		Node: node, TypeUrl: "other", ResponseNonce: "1", ErrorDetail: &statuspb.Status{},
		ResourceNamesSubscribe: []string{"*"}, ResourceNamesUnsubscribe: []string{"b"},
		InitialResourceVersions: map[string]string{"a": "1", "": ""},
	})))
	f.Add(true, []byte{0x1a, 0x7f, 0x01})

	f.Fuzz(func(t *testing.T, isDelta bool, data []byte) {
		var (
			sotwRequest discoveryv3.DiscoveryRequest
			want        discoveryv3.DeltaDiscoveryRequest
			kind        = sotw
			library     error
		)
		if isDelta {
			kind, library = delta, proto.Unmarshal(data, &want)
		} else {
			library = proto.Unmarshal(data, &sotwRequest)
			want.Node, want.TypeUrl, want.ResponseNonce = sotwRequest.GetNode(), sotwRequest.GetTypeUrl(), sotwRequest.GetResponseNonce()
			want.ErrorDetail, want.ResourceNamesSubscribe = sotwRequest.GetErrorDetail(), sotwRequest.GetResourceNames()
		}
		got, err := decodeRequest(data, kind, true, len(data))
		node, nodeErr := decodeNode(got.node)
		if library != nil {
			return
		}
		if err := cmp.Or(err, nodeErr); err != nil {
			t.Fatalf("refused what the library accepts: %v", err)
		}

		held, wantHeld := map[string]bool{}, map[string]bool{}
		list := cmp.Or(got.initial, &initialVersions{}).list
		for _, h := range list {
			if held[h.name] = true; len(list) == 1 && !slices.Contains(slices.Collect(maps.Values(want.GetInitialResourceVersions())), h.version) {
				t.Fatalf("held %v, want %v", got.initial, want.GetInitialResourceVersions())
			}
		}
		for name := range want.GetInitialResourceVersions() {
			wantHeld[canonicalName(name)] = true
		}
		if got.typeURL != want.GetTypeUrl() || got.nonce != want.GetResponseNonce() || got.version != sotwRequest.GetVersionInfo() ||
			got.nacked != (want.GetErrorDetail() != nil) || !maps.Equal(held, wantHeld) ||
			len(want.GetErrorDetail().GetMessage()) <= maxNACKBytes && got.message != want.GetErrorDetail().GetMessage() ||
			!slices.Equal(got.names.list(), asSet(want.GetResourceNamesSubscribe())) ||
			!slices.Equal(got.unsubscribe.list(), asSet(want.GetResourceNamesUnsubscribe())) ||
			node.GetId() != want.GetNode().GetId() || !proto.Equal(node.GetMetadata(), want.GetNode().GetMetadata()) {
			t.Fatalf("got %+v, want %v", got, &want)
		}
	})
}

func asSet(list []string) []string {
	for i := range list {
		list[i] = canonicalName(list[i])
	}
	slices.Sort(list)
	return slices.Compact(list)
}

func TestAnAcknowledgementBuildsNoNames(t *testing.T) {
	var list []string
	for i := range 1000 {
		list = append(list, fmt.Sprint("service-", i))
	}
	known := newNames(slices.Clone(list)...)
	slices.Reverse(list)
	data := must(proto.Marshal(&discoveryv3.DiscoveryRequest{TypeUrl: Endpoint.URL(), ResourceNames: list, ResponseNonce: "12", VersionInfo: "ab"}))
	allocations := testing.AllocsPerRun(10, func() {
		if must(decodeRequest(data, sotw, false, 1000)).names != known {
			t.Error("the same names in another order are another set")
		}
	})
	if allocations > 4 {
		t.Errorf("%v allocations for 1,000 names", allocations)
	}
}

func TestCacheComputesOnceAndStaysBounded(t *testing.T) {
	c := &cache{limit: 1 << 20}
	var (
		runs atomic.Int32
		wg   sync.WaitGroup
	)
	for range 50 {
		wg.Go(func() { cached(c, opBody.on(), func() (int32, int) { return runs.Add(1), 0 }) })
	}
	if wg.Wait(); runs.Load() != 1 {
		t.Errorf("computed %d times", runs.Load())
	}
	for i := range uint64(1000) {
		cached(c, opBody.on(digestOfNumber(i)), func() (bool, int) { return true, 100 << 10 })
	}
	if n := len(c.young) + len(c.old); n > 12 {
		t.Errorf("a cache of 1 MiB holds %d entries of 100 KiB", n)
	}
}
