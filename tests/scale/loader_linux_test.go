package scale

import (
	"context"
	"errors"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"runtime/debug"
	"syscall"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/load"
)

// loaderCommand makes the test binary a load process, which takes calls on its standard input.
const loaderCommand = "load"

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != loaderCommand {
		os.Exit(harness.Main(m))
	}
	debug.SetGCPercent(50) // a simulated proxy takes more memory than its server does
	if err := rpc.Register(new(Loader)); err != nil {
		panic(err)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

func startLoader(t *testing.T) *rpc.Client {
	cmd := exec.Command("/proc/self/exe", loaderCommand)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	harness.Start(t, cmd)
	client := rpc.NewClient(pipes{out, in})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// A Loader is one load process. Its methods have the form that net/rpc asks for.
type Loader struct {
	fleet  *load.Fleet
	change *load.Change
}

// A Share is the proxies of one Loader.
type Share struct {
	Server         string
	From           net.IP
	First, Proxies int
	Delta          bool
}

// Counts is what every call returns.
type Counts struct{ Reports, Refusals int }

// finish runs a wait with a deadline, and fills in the counts.
func (l *Loader) finish(counts *Counts, wait func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := wait(ctx)
	*counts = Counts{l.fleet.Reports(), int(l.fleet.Stats().Refusals)}
	return err
}

// Connect returns once the proxies have their config.
func (l *Loader) Connect(s Share, counts *Counts) (err error) {
	// Linux is slow to find a free port once half of those between two addresses are in use.
	// So each process has an address of its own, and leaves the choice of a port to connect.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: s.From}, Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1) })
		return errors.Join(failed, err)
	}}
	l.fleet, err = load.Start(load.Options{
		Server: s.Server, Proxies: s.Proxies, Delta: s.Delta, Report: true, MaxSyncing: 50, FetchTimeout: time.Hour,
		Node: func(proxy int) *corev3.Node { return load.DefaultNode(s.First + proxy) },
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		},
	})
	if err != nil {
		return err
	}
	return l.finish(counts, l.fleet.WaitSynced)
}

// Expect announces a change of one resource.
func (l *Loader) Expect(encoded []byte, _ *Counts) error {
	m, err := decode(encoded)
	if err == nil {
		l.change = l.fleet.Expect(m, &load.Histogram{})
	}
	return err
}

// Wait returns once every proxy has that change.
func (l *Loader) Wait(_ bool, counts *Counts) error { return l.finish(counts, l.change.Wait) }

// Verify returns once every proxy holds just these resources.
func (l *Loader) Verify(encoded [][]byte, counts *Counts) (err error) {
	want := make([]proto.Message, len(encoded))
	for i := range encoded {
		if want[i], err = decode(encoded[i]); err != nil {
			return err
		}
	}
	return l.finish(counts, func(ctx context.Context) error {
		return l.fleet.Verify(ctx, func(int) []proto.Message { return want })
	})
}

func encode(t *testing.T, m proto.Message) []byte {
	packed, packErr := anypb.New(m)
	encoded, err := proto.Marshal(packed)
	if err := errors.Join(packErr, err); err != nil {
		t.Fatal(err)
	}
	return encoded
}

func decode(encoded []byte) (proto.Message, error) {
	var packed anypb.Any
	if err := proto.Unmarshal(encoded, &packed); err != nil {
		return nil, err
	}
	return packed.UnmarshalNew()
}
