package e2e_test

import (
	"context"
	"errors"
	"net"
	"strings"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/load"
)

// Each fault lasts for a few edits, and ends before the next begins.
var soakFaults = []struct {
	fatal   bool // to the replica's process
	inflict func(*soak, *harness.Pilot)
}{
	{true, (*soak).kill},
	{true, (*soak).killWithBrokenFiles},
	{false, (*soak).fillStateDirectory},
	{false, (*soak).addSickClients},
	{false, (*soak).sendGarbage},
}

func (s *soak) kill(p *harness.Pilot) {
	s.edit(1)
	p.Kill()
	s.edit(2)
	p.Start()
	p.AwaitReady()
}

func (s *soak) killWithBrokenFiles(p *harness.Pilot) {
	s.edit(1)
	s.broken = true
	for i := range s.sites {
		good := harness.ReadFile(s.t, s.sitePath(i))
		harness.WriteFile(s.t, s.sitePath(i), []string{
			"", good[:len(good)/2], strings.Replace(good, "connect_timeout", "connect_timeuot", 1),
		}[s.random.IntN(3)])
	}
	s.edit(1)
	p.Restart()
	harness.Until(s.t, "the broken files to be held", func() bool { return strings.Contains(p.Get("/api/v1/status"), `"held"`) })
	s.edit(1)
	s.broken = false
	s.edit(1)
}

// fillStateDirectory lets the replica's files grow no further. To the replica
// that is a full disk, and unlike a small file system it needs no privilege.
func (s *soak) fillStateDirectory(p *harness.Pilot) {
	const failures = "pilot_state_write_errors_total"
	var limit unix.Rlimit
	before := seriesValue(p, failures)
	s.must(unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, nil, &limit))
	s.must(unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Max: limit.Max}, nil))
	s.edit(2)
	harness.Until(s.t, "a failed write to be counted", func() bool { return seriesValue(p, failures) > before })
	recoveries := strings.Count(p.Logs(), "writable again")
	s.must(unix.Prlimit(p.PID(), unix.RLIMIT_FSIZE, &limit, nil))
	harness.Until(s.t, "the state to be saved again", func() bool {
		s.edit(1)
		return strings.Count(p.Logs(), "writable again") > recoveries
	})
}

func (s *soak) addSickClients(p *harness.Pilot) {
	start := func(opts load.Options) *load.Fleet {
		opts.Server, opts.Proxies, opts.Delta = p.XDSAddr, 10, s.random.IntN(2) == 0
		return s.startFleet(opts)
	}
	stalled, refusing, flapping := start(load.Options{Stall: true}), start(load.Options{Refuse: true}), start(load.Options{})
	for range 3 {
		flapping.Reconnect()
		s.edit(1)
	}
	stalled.Close()
	refusing.Close()
	flapping.Close()
}

// sendGarbage sends random bytes in place of a connection's greeting, and in
// place of requests.
func (s *soak) sendGarbage(p *harness.Pilot) {
	garbage := func() []byte {
		data := make([]byte, 1+s.random.IntN(300))
		for i := range data {
			data[i] = byte(s.random.Uint32())
		}
		return data
	}
	conn, err := grpc.NewClient(p.XDSAddr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	s.must(err)
	defer conn.Close()
	for i := range 20 {
		raw, err := net.Dial("tcp", []string{p.XDSAddr, p.HTTPAddr}[i%2])
		s.must(err)
		_, err = raw.Write(garbage())
		s.must(errors.Join(err, raw.Close()))

		method := []string{
			discoveryv3.AggregatedDiscoveryService_StreamAggregatedResources_FullMethodName,
			discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName,
		}[i%2]
		s.patiently(func(ctx context.Context) error {
			stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
			if err != nil {
				return err
			}
			request := new(emptypb.Empty)
			request.ProtoReflect().SetUnknown(garbage())
			_, _ = stream.SendMsg(request), stream.CloseSend() // the server may hang up first
			for stream.RecvMsg(new(emptypb.Empty)) == nil {
				continue
			}
			return ctx.Err() // the stream must have ended of itself
		})
	}
	s.edit(1)
}
