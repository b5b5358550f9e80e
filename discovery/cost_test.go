package discovery

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

func bulkyEndpoints(count, size int) (all []*Resource) {
	for i := range count {
		all = append(all, fromSpec(fmt.Sprintf("endpoint/e%d;size=%d", i, size)))
	}
	return all
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestASmallResponseIsCopiedOnlyOnceItIsShared(t *testing.T) {
	resources, c := newSet(bulkyEndpoints(30, 100)...), &cache{limit: 1 << 20}
	of := contents{typ: Endpoint, resources: resources}
	b, second, third := c.body(of), c.body(of), c.body(of)
	if len(second.chunks) != 1 || third != second || !slices.Equal(second.chunks.Materialize(), b.chunks.Materialize()) {
		t.Errorf("a shared response has %d chunks, or differs from the first", len(second.chunks))
	}
	for i, r := range resources.list() {
		if &b.chunks[1+i].ReadOnlyData()[0] != &r.wire.sotw()[0] {
			t.Fatalf("%s was copied", r.key)
		}
	}
}

func TestVersionsOfALargeRouteConfigurationShareTheirHosts(t *testing.T) {
	const count = 3000
	host := func(i int, prefix string) *routev3.VirtualHost {
		match := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: strings.Repeat(prefix, 100)}}
		return &routev3.VirtualHost{Name: fmt.Sprintf("main/%04d", i), Domains: []string{fmt.Sprint("host-", i)}, Routes: []*routev3.Route{{Match: match}}}
	}
	whole := &routev3.RouteConfiguration{Name: "main"}
	join, c := NewJoin(must(NewResource(whole, nil))), &cache{limit: 64 << 20}
	var hosts Snapshot
	for i := range count {
		whole.VirtualHosts = append(whole.VirtualHosts, host(i, "/"))
		hosts = hosts.With(must(NewResource(whole.GetVirtualHosts()[i], nil)))
	}
	sent := map[*byte]bool{}
	// send returns how many bytes of a response no earlier one had.
	send := func(f framing) (version string, copied int) {
		join = join.With(hosts)
		r := join.Resource(nil)
		chunks := c.body(contents{typ: Route, framing: f, resources: newSet(r)}).chunks
		for _, chunk := range chunks {
			if first := &chunk.ReadOnlyData()[0]; !sent[first] {
				sent[first], copied = true, copied+chunk.Len()
			}
		}
		var full discoveryv3.DiscoveryResponse
		var partial discoveryv3.DeltaDiscoveryResponse
		var got *anypb.Any
		if f == sotw && proto.Unmarshal(chunks.Materialize(), &full) == nil {
			got = full.GetResources()[0]
		} else if proto.Unmarshal(chunks.Materialize(), &partial) == nil {
			got = partial.GetResources()[0].GetResource()
		}
		if !proto.Equal(must(got.UnmarshalNew()), whole) || !proto.Equal(must(r.Message()), whole) {
			t.Fatal("the route configuration is not that of its hosts")
		}
		return r.Version(), copied
	}
	before, all := send(sotw)
	for _, f := range []framing{sotw, delta} {
		whole.VirtualHosts[1234] = host(1234, fmt.Sprint("/", f))
		hosts = hosts.With(must(NewResource(whole.GetVirtualHosts()[1234], nil)))
		version, copied := send(f)
		if version == before || copied > all/10 {
			t.Errorf("an edit of one host gives version %s after %s, and copies %d of %d bytes", version, before, copied, all)
		}
		before = version
	}
}

func TestTheCacheBoundsResponsesThatNobodyShares(t *testing.T) {
	const limit, clients, size = 2 << 20, 40, 1000
	all, c := bulkyEndpoints(clients*fewResources/8, size), &cache{limit: limit}
	var held []*set
	before := liveHeap()
	for client := range clients {
		own := newSet(all[client*(len(all)-2*fewResources)/clients:][:2*fewResources]...)
		c.body(contents{typ: Endpoint, resources: own})
		held = append(held, own)
	}
	if grown := liveHeap() - before; grown > 2*limit {
		t.Errorf("%d bytes of responses left %d in memory, with a limit of %d", clients*2*fewResources*size, grown, limit)
	}
	runtime.KeepAlive([]any{all, c, held})
}

func TestAPushOfOneResourceIsFramedWithOneAllocation(t *testing.T) {
	r := response{(&cache{}).body(contents{typ: Endpoint, resources: newSet(fromSpec("endpoint/a"))}), 1 << 40}
	if allocations := testing.AllocsPerRun(10, func() { r.buffers() }); allocations > 1 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestNamesThatAreRepeatedAreNotReadOneByOne(t *testing.T) {
	var list []string
	for i := range 200 {
		list = append(list, fmt.Sprint("service-", i))
	}
	d := decoder{maxNames: 1000}
	decode := func(version string, list []string) {
		t.Helper()
		want := newNames(slices.Clone(list)...)
		req := must(d.decode(must(proto.Marshal(&discoveryv3.DiscoveryRequest{VersionInfo: version, ResourceNames: list, ResponseNonce: "7"}))))
		if req.names != want || req.nonce != "7" {
			t.Errorf("got %d names and the nonce %q, want %d and 7", req.names.len(), req.nonce, len(list))
		}
	}
	decode("", list[:100])
	decode("", list[100:])
	runs := d.runs
	decode("moves the names", list[:100])
	if d.runs != runs {
		t.Error("a list that was repeated was read anew")
	}
	decode("", list[:101])
	decode("", list[:99])
	decode("", append(slices.Clone(list[:99]), "service-xx"))
}

func TestSteadyChangesReachALargeFleetMergedAndFresh(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		const proxies, changes, every = 3 * cohortSize, 300, 4 * time.Millisecond
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("endpoint/a"), "start")
		var readers sync.WaitGroup
		for range proxies {
			c := s.open(delta, "a")
			c.sync(Endpoint, "a")
			readers.Go(func() {
				for m := newResponse(delta); c.stream.RecvMsg(m) == nil; {
					c.ack(toUpdate(m))
				}
			})
		}
		for i := range changes {
			s.view.Set(snapshotOf(fmt.Sprint("endpoint/a@", i+2)), "churn")
			elapse(every)
		}
		round := proxies * pushSpacing
		elapse(round)

		sent := s.seen(Sent)[proxies:]
		if most := int((changes*every+pushCredit)/pushSpacing) + 2*proxies; len(sent) > most {
			t.Errorf("%d pushes, want at most %d", len(sent), most)
		}
		if first := sent[proxies-1]; first.Debounced != fastLane {
			t.Errorf("the first change waited %v", first.Debounced)
		}
		for _, e := range sent {
			if e.Debounced > round+fastLane {
				t.Fatalf("a change waited %v, and a round takes %v", e.Debounced, round)
			}
		}
		view, _ := s.view.Snapshot()
		for _, p := range s.Proxies() {
			if !p.Held().Equal(view) {
				t.Fatal("a proxy lacks the last change")
			}
		}
		s.Close()
		readers.Wait()
	})
}

func TestPendingAgreesWithStatusAndAllocatesNothing(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		s := startServer(t, Config{})
		c := s.open(f, "a")
		c.watch(Cluster)
		synctest.Wait()
		p := s.Proxies()[0]
		agree := func(when string) {
			t.Helper()
			synctest.Wait()
			status := p.Status()
			if since, refusing := p.Pending(); !since.Equal(status.PendingSince) || refusing != status.Refusing() {
				t.Errorf("%s: pending since %v and refusing %v, but the status is %+v", when, since, refusing, status)
			}
		}
		agree("with no view")
		s.view.Set(snapshotOf("cluster/a"), "start")
		c.ack(c.next())
		agree("in sync")
		if allocations := testing.AllocsPerRun(100, func() { p.Pending() }); allocations > 0 {
			t.Errorf("%v allocations", allocations)
		}
		s.view.Set(snapshotOf("cluster/a@2"), "edit")
		agree("while debouncing")
		u := c.next()
		agree("before the answer")
		c.reply(u, "no")
		agree("after a NACK")
	})
}

func TestAnEndpointChangeVisitsNoOtherType(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("listener/l", "endpoint/a"), "start")
		c := s.open(f, "a")
		c.sync(Endpoint, "a")
		c.sync(Listener)
		synctest.Wait()
		// Every plan of a type clears this.
		mark := []Key{{Cluster, "mark"}}
		s.Proxies()[0].inspect(func(m *machine) { m.watches[Listener].waitingOn = mark })
		marked := func() (still bool) {
			synctest.Wait()
			s.Proxies()[0].inspect(func(m *machine) { still = m.watches[Listener].waitingOn != nil })
			return still
		}
		s.view.Set(snapshotOf("listener/l", "endpoint/a@2"), "endpoints")
		if c.ack(c.next()); !marked() {
			t.Error("the listeners were planned for a change of endpoints")
		}
		s.view.Set(snapshotOf("listener/l@2", "endpoint/a@2"), "listener")
		if c.ack(c.next()); marked() {
			t.Error("the listeners were not planned for their own change")
		}
	})
}

func TestClientsWithSetsOfTheirOwnDoNotChurnTheArchive(t *testing.T) {
	var clusters []*Resource
	for i := range 5000 {
		clusters = append(clusters, fromSpec(fmt.Sprint("cluster/c", i)))
	}
	r := newRig(sotw)
	r.grpc, r.envoy = true, false
	r.serve(NewSnapshot(clusters...))
	ask := func(client int, version string) {
		var list []string
		for i := range 30 {
			list = append(list, clusters[(client*31+i*i)%len(clusters)].key.Name)
		}
		r.connect()
		r.receive(&discoveryv3.DiscoveryRequest{TypeUrl: Cluster.URL(), ResourceNames: list, VersionInfo: version})
	}
	const clients = 3000
	for client := range clients {
		ask(client, "")
	}
	had := r.machine.watches[Cluster].sent
	r.close()
	first := &archive{}
	first.reset()
	first.replay(r.journal.records[0], map[string]*set{})
	if kept := len(r.journal.records); kept == clients || first.resources[clusters[0].digest.hi] == nil {
		t.Errorf("the journal has %d records; want it to keep the first, and take none once it is full", kept)
	}

	r.restart()
	defer r.close()
	r.serve(NewSnapshot(clusters...).Without(had.list()[0].key))
	if ask(clients-1, had.sum.String()); !r.machine.watches[Cluster].acked.equal(had) {
		t.Error("what the last client has is not known after a restart and a change")
	}
}

func TestEverySubscriberOfAPopularNameIsKept(t *testing.T) {
	var set streamSet
	streams := make([]stream, 2*fewStreams)
	for i := range streams {
		set = set.with(&streams[i])
	}
	for i := range streams {
		if left := slices.Collect(set.all); len(left) != len(streams)-i || !slices.Contains(left, &streams[i]) || set.empty() {
			t.Fatalf("after %d have left, %d remain", i, len(left))
		}
		set = set.without(&streams[i])
	}
	if !set.empty() {
		t.Error("the set is not empty at the end")
	}
}
