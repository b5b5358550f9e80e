package discovery

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	clusterservice "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

func onTheWire(t *testing.T, test func(*testing.T, framing)) {
	t.Helper()
	bothFramings(t, func(t *testing.T, f framing) { synctest.Test(t, func(t *testing.T) { test(t, f) }) })
}

// elapse moves the fake clock, and lets all that follows from that happen.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestNothingIsSentBeforeAViewIsSet(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		s := startServer(t, Config{})
		c := s.open(f, "a")
		c.watch(Cluster)
		elapse(time.Minute)
		if sent := s.seen(Sent); sent != nil || s.Proxies()[0].Status().Synced() {
			t.Fatalf("before the view was set: sent %v, status %+v", sent, s.Proxies()[0].Status())
		}
		s.view.Set(snapshotOf("cluster/a"), "loaded")
		if u := c.next(); len(u.resources) != 1 {
			t.Errorf("got %d clusters, want 1", len(u.resources))
		}
	})
}

func TestABurstIsOnePushWithItsReasons(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("cluster/a"), "start")
		c := s.open(f, "a")
		c.sync(Cluster)
		synctest.Wait()
		p, start := s.Proxies()[0], time.Now()
		if !p.Status().Synced() || p.Node().GetId() != "a" || p.Held().Len(Cluster) != 1 {
			t.Fatalf("after an ACK: %+v", p.Status())
		}

		s.view.Set(snapshotOf("cluster/a@2"), "first")
		s.view.Set(snapshotOf("cluster/a@3"), "second")
		if since := p.Status().PendingSince; !since.Equal(start) {
			t.Errorf("while debouncing, PendingSince is %v, want %v", since, start)
		}
		u := c.next()
		elapse(time.Second)
		c.ack(u)
		elapse(time.Minute)

		sent, converged, debounce := s.seen(Sent), s.seen(Converged), DefaultConfig().Debounce
		if len(sent) != 2 || !slices.Equal(sent[1].Reasons, []string{"first", "second"}) || sent[1].Debounced != debounce {
			t.Errorf("sent %+v", sent)
		}
		if len(converged) != 1 || converged[0].Elapsed != debounce+time.Second {
			t.Errorf("converged %+v", converged)
		}
	})
}

func TestEndpointsTakeTheFastLaneAndWakeOnlyTheirSubscribers(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("endpoint/a", "endpoint/b"), "start")
		concerned, other := s.open(f, "a"), s.open(f, "b")
		concerned.sync(Endpoint, "a")
		other.sync(Endpoint, "b")
		synctest.Wait()

		start := time.Now()
		s.view.Set(snapshotOf("endpoint/a@2", "endpoint/b"), "churn")
		concerned.next()
		if took := time.Since(start); took != fastLane {
			t.Errorf("the change took %v, want %v", took, fastLane)
		}
		synctest.Wait()
		s.Proxies()[1].inspect(func(m *machine) {
			if m.now.After(start) {
				t.Error("a stream that the change does not concern took a turn")
			}
		})
	})
}

func TestReselectMovesAProxy(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		old, next := NewView(), NewView()
		old.Set(snapshotOf("listener/old"), "")
		next.Set(snapshotOf("listener/next"), "")
		var chosen atomic.Pointer[View]
		chosen.Store(old)
		s := startServer(t, Config{Select: func(*Proxy) (*View, error) { return chosen.Load(), nil }})
		c := s.open(f, "a")
		c.sync(Listener)

		chosen.Store(next)
		s.Reselect("moved")
		u := c.next()
		c.ack(u)
		old.Set(snapshotOf("listener/old@2"), "no longer followed")
		elapse(time.Minute)
		if sent := s.seen(Sent); u.resources[0].GetName() != "next" || len(sent) != 2 || sent[1].Reasons[0] != "moved" {
			t.Errorf("got %v after %+v", u.resources, sent)
		}

		chosen.Store(nil)
		s.Proxies()[0].Reselect("gone")
		c.endsWith(codes.NotFound)
	})
}

func TestAProxyThatStopsReadingDelaysNoOther(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		s := startServer(t, Config{PushConcurrency: 1})
		s.view.Set(Snapshot{}, "start")
		stalled, healthy := s.open(f, "stalled"), s.open(f, "healthy")
		stalled.watch(Endpoint, "a")
		healthy.watch(Endpoint, "a")
		for i := range 20 {
			want := fromSpec(fmt.Sprintf("endpoint/a@%d;size=200000", i))
			s.view.Set(NewSnapshot(want), "churn")
			for got := (update{}); len(got.resources) == 0; healthy.ack(got) {
				got = healthy.next()
			}
			stalled.request(Endpoint, &discoveryv3.DeltaDiscoveryRequest{ResourceNamesSubscribe: []string{"a"}})
			elapse(31 * time.Second)
		}
		if limited := s.seen(Limited); len(limited) != 1 || limited[0].Limit != "blocked_send" || len(s.Proxies()) != 1 {
			t.Errorf("limits: %+v", limited)
		}
	})
}

func TestLimits(t *testing.T) {
	unknownTypes := func(n int, url func(int) string) func(*testStream) {
		return func(c *testStream) {
			for i := range n {
				_ = c.stream.SendMsg(&discoveryv3.DiscoveryRequest{TypeUrl: url(i)})
			}
		}
	}
	for name, test := range map[string]struct {
		limits Limits
		offend func(*testStream)
		code   codes.Code
	}{
		"streams":              {Limits{Streams: 1}, func(*testStream) {}, codes.ResourceExhausted},
		"streams_per_identity": {Limits{StreamsPerIdentity: 1}, func(*testStream) {}, codes.ResourceExhausted},
		"first_request":        {Limits{}, func(*testStream) {}, codes.DeadlineExceeded},
		"request_bytes":        {Limits{RequestBytes: 1000}, func(c *testStream) { c.watch(Route, strings.Repeat("x", 1000)) }, codes.ResourceExhausted},
		"names":                {Limits{Names: 2}, func(c *testStream) { c.watch(Route, "a", "b", "c") }, codes.ResourceExhausted},
		"types":                {Limits{Types: 2}, unknownTypes(3, func(i int) string { return fmt.Sprint(i) }), codes.ResourceExhausted},
		"request_rate":         {Limits{RequestRate: 1}, unknownTypes(11, func(int) string { return "x" }), codes.ResourceExhausted},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := startServer(t, Config{Limits: test.limits, Identify: func(context.Context) string { return "fleet" }})
				s.view.Set(snapshotOf("cluster/a"), "start")
				bystander := s.open(sotw, "bystander")
				bystander.sync(Cluster)

				offender := s.open(sotw, "offender")
				test.offend(offender)
				offender.endsWith(test.code)
				synctest.Wait()
				if limited := s.seen(Limited); len(limited) != 1 || limited[0].Limit != name {
					t.Errorf("limits: %+v", limited)
				}
				s.view.Set(snapshotOf("cluster/a@2"), "edit")
				bystander.next()
			})
		})
	}
}

// slowToFail returns the error of a read well after gRPC has ended the stream for it.
type slowToFail struct{ grpc.ServerStream }

func (s slowToFail) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if status.Code(err) == codes.ResourceExhausted {
		time.Sleep(time.Second)
	}
	return err
}

func TestDisconnectedIsLastAfterARequestThatIsTooLarge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startServer(t, Config{Limits: Limits{RequestBytes: 1000}}, grpc.StreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			return next(srv, slowToFail{ss})
		}))
		s.view.Set(Snapshot{}, "start")
		c := s.open(delta, "a")
		c.sync(Cluster)
		c.watch(Route, strings.Repeat("x", 1000))
		c.endsWith(codes.ResourceExhausted)
		elapse(time.Minute)
		if limited := s.seen(Limited); len(limited) != 1 || limited[0].Proxy != nil || len(s.seen(Disconnected)) != 1 {
			t.Errorf("after the proxy had gone: %+v", limited)
		}
	})
}

func TestVirtualHostsThatAreOnlyHeldAreKeptUpToDate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("virtual-host/r/shop;domain=old.test"), "start")
		c := s.open(delta, "a")
		c.types[VirtualHost] = &peerType{versions: map[string]string{"r/shop": "from another server"}}
		c.open(VirtualHost)
		c.ack(c.next())
		synctest.Wait()

		s.view.Set(snapshotOf("virtual-host/r/shop;domain=new.test"), "edit")
		elapse(time.Second)
		if sent := s.seen(Sent); len(sent) != 2 || sent[1].Resources != 1 {
			t.Errorf("sent %+v", sent)
		}
	})
}

func TestRequestsPastFourMiBAndUnknownTypesLeaveTheStreamUp(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("cluster/a"), "start")
		c, url := s.open(f, "a"), "type.googleapis.com/new.Type"+strings.Repeat("x", 5<<20)
		if f == delta {
			c.emit(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: url})
		} else {
			c.emit(&discoveryv3.DiscoveryRequest{TypeUrl: url})
		}
		if u := c.sync(Cluster); len(u.resources) != 1 {
			t.Errorf("got %v", u)
		}
	})
}

func TestAServiceForOneType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("cluster/a"), "start")
		c := s.openMethod(sotw, "a", clusterservice.ClusterDiscoveryService_StreamClusters_FullMethodName)
		c.emit(&discoveryv3.DiscoveryRequest{})
		if u := c.next(); u.typ != Cluster || len(u.resources) != 1 || s.Proxies()[0].Aggregated() {
			t.Errorf("without a type URL, got %v", u)
		}
		c.watch(Listener)
		c.endsWith(codes.InvalidArgument)
	})
}

func TestAPanicEndsOnlyItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		view := NewView()
		view.Set(snapshotOf("cluster/a"), "start")
		s := startServer(t, Config{Select: func(p *Proxy) (*View, error) {
			if p.Node().GetId() == "cursed" {
				panic("a bug")
			}
			return view, nil
		}})
		cursed := s.open(delta, "cursed")
		cursed.watch(Cluster)
		cursed.endsWith(codes.Internal)
		s.open(delta, "other").sync(Cluster)
		if ended := s.seen(Disconnected); len(ended) != 1 || !strings.Contains(ended[0].Err.Error(), "a bug") {
			t.Errorf("ended: %+v", ended)
		}
	})
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }

func TestAStreamEndsWithTheCauseOfItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startServer(t, Config{}, grpc.StreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			ctx, cancel := context.WithTimeoutCause(ss.Context(), time.Hour, status.Error(codes.Unauthenticated, "expired"))
			defer cancel()
			return next(srv, streamWithContext{ss, ctx})
		}))
		c := s.open(delta, "a")
		c.watch(Cluster)
		c.endsWith(codes.Unauthenticated)
	})
}

func TestDrainSpreadsDisconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startServer(t, Config{})
		s.view.Set(Snapshot{}, "start")
		for i := range 10 {
			s.open(delta, fmt.Sprint(i)).sync(Cluster)
		}
		go s.Drain(t.Context(), 10*time.Second)
		elapse(4500 * time.Millisecond)
		if ended := s.seen(Disconnected); len(ended) != 5 || !ended[0].ByServer {
			t.Errorf("half way, %d of 10 streams have ended", len(ended))
		}
		s.open(delta, "late").endsWith(codes.Unavailable)
		health := must(healthpb.NewHealthClient(s.dial()).Check(t.Context(), &healthpb.HealthCheckRequest{}))
		if health.GetStatus() != healthpb.HealthCheckResponse_NOT_SERVING {
			t.Errorf("health is %v", health.GetStatus())
		}
		if elapse(5 * time.Second); len(s.Proxies()) != 0 {
			t.Errorf("%d streams are left", len(s.Proxies()))
		}
	})
}

func TestAnOldConnectionIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startServer(t, Config{MaxConnectionAge: time.Hour})
		s.view.Set(Snapshot{}, "start")
		c, start := s.open(delta, "a"), time.Now()
		c.sync(Cluster)
		c.endsWith(codes.Unavailable)
		synctest.Wait()
		if age := time.Since(start); age < 54*time.Minute || age > 67*time.Minute || !s.seen(Disconnected)[0].ByServer {
			t.Errorf("closed after %v: %+v", age, s.seen(Disconnected))
		}
	})
}

func TestProxiesThatLeaveLeaveNothingBehind(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		s := startServer(t, Config{})
		s.view.Set(snapshotOf("cluster/a", "listener/l"), "start")
		var left []weak.Pointer[stream]
		for i := range 100 {
			c := s.open(f, fmt.Sprint(i))
			c.sync(Cluster)
			c.sync(Listener, "l", fmt.Sprint("own", i))
			left = append(left, weak.Make(s.Proxies()[0].stream))
			_ = c.conn.Close()
			synctest.Wait()
		}
		if n := len(s.seen(Disconnected)); n != 100 || len(s.view.byServer) != 0 {
			t.Errorf("%d disconnects, %d byServer", n, len(s.view.byServer))
		}
		s.events = nil
		elapse(time.Hour)
		runtime.GC()
		runtime.GC()
		// A worker may still point at the last stream that it served.
		if alive := slices.DeleteFunc(left, func(p weak.Pointer[stream]) bool { return p.Value() == nil }); len(alive) > s.config.workers() {
			t.Errorf("%d streams are still reachable", len(alive))
		}
	})
}

// A stalledJournal takes no write until it is released.
type stalledJournal struct {
	memoryJournal
	released chan struct{}
}

func (j *stalledJournal) Append(record []byte) {
	<-j.released
	j.memoryJournal.Append(record)
}

func TestAStalledJournalDelaysPushesOnceAndLosesNoRecord(t *testing.T) {
	onTheWire(t, func(t *testing.T, f framing) {
		journal := &stalledJournal{released: make(chan struct{})}
		s := startServer(t, Config{Journal: journal})
		s.view.Set(snapshotOf("cluster/a"), "start")
		first, start := s.open(f, "first"), time.Now()
		first.sync(Cluster)
		if waited := time.Since(start); waited != journalPatience {
			t.Errorf("the first response waited %v for its record, want %v", waited, journalPatience)
		}
		s.view.Set(snapshotOf("cluster/a@2"), "edit")
		first.ack(first.next())
		s.open(f, "second").sync(Cluster)

		if waited := time.Since(start); waited > journalPatience+DefaultConfig().Debounce {
			t.Errorf("later responses waited too, %v in all", waited)
		}

		close(journal.released)
		s.Close()
		if len(journal.records) != 2 {
			t.Errorf("the journal has %d records, want one for each set", len(journal.records))
		}
	})
}

func TestEventKindsPrintByName(t *testing.T) {
	if got, want := fmt.Sprint(EventKind(0), Connected, Acked, Limited, Limited+1), "EventKind(0) connected acked limited EventKind(9)"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
