package interop_test

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/xds"

	"github.com/xdspilot/xdspilot/tests/harness"
	"github.com/xdspilot/xdspilot/tests/harness/xdsgrpc"
	"github.com/xdspilot/xdspilot/tests/tools"
)

// A driver is a program in one language that uses gRPC with its defaults and xDS credentials.
// It reads commands, one on each line, and runs them side by side:
//
//	call NUMBER TARGET    calls xdsgrpc.Method, with the header x-caller: driver
//	serve ADDRESS NAME    starts an xDS-enabled server that answers with NAME
//
// After a call it prints its NUMBER, the status code, and the backend's name or the error.
type driver struct {
	*harness.Process
	commands io.Writer
	calls    atomic.Int64
	waiting  sync.Map // a chan string for each call's number
}

func startDriver(t *testing.T, l language, bootstrap string, env ...string) *driver {
	t.Helper()
	cmd := l.command(t)
	cmd.Env = append(append(cmd.Environ(), "GRPC_XDS_BOOTSTRAP_CONFIG="+bootstrap), env...)
	commands, inErr := cmd.StdinPipe()
	answers, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		t.Fatal(err)
	}
	d := &driver{Process: harness.Start(t, cmd), commands: commands}
	go func() {
		for lines := bufio.NewScanner(answers); lines.Scan(); {
			number, answer, _ := strings.Cut(lines.Text(), " ")
			if caller, ok := d.waiting.LoadAndDelete(number); ok {
				caller.(chan string) <- answer
			}
		}
	}()
	return d
}

// caller calls xds:///name.
func (d *driver) caller(name string) harness.Caller {
	return func(ctx context.Context) (string, error) {
		number, answered := fmt.Sprint(d.calls.Add(1)), make(chan string, 1)
		d.waiting.Store(number, answered)
		if _, err := fmt.Fprintln(d.commands, "call", number, "xds:///"+name); err != nil {
			return "", err
		}
		select {
		case answer := <-answered:
			digits, text, _ := strings.Cut(answer, " ")
			code, err := strconv.ParseUint(digits, 10, 8)
			return text, cmp.Or(err, status.Error(codes.Code(code), text))
		case <-ctx.Done():
			return "", fmt.Errorf("%w; the driver has exited: %t", ctx.Err(), d.Exited())
		}
	}
}

func (d *driver) serve(addr, name string) { fmt.Fprintln(d.commands, "serve", addr, name) }

// goDriverVariable makes the test binary act as the driver for Go.
const goDriverVariable = "XDSPILOT_GO_DRIVER"

func goDriver(t *testing.T) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), goDriverVariable+"=1")
	return cmd
}

func runGoDriver() {
	ctx := metadata.AppendToOutgoingContext(context.Background(), "x-caller", "driver")
	callers := map[string]harness.Caller{}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		if words[0] == "serve" {
			listener := must(net.Listen("tcp", words[1]))
			server := must(xds.NewGRPCServer(xdsgrpc.ServerCredentials(), xdsgrpc.AnswerWith(words[2])))
			go func() { log.Fatal(server.Serve(listener)) }()
			continue
		}
		number, target := words[1], words[2]
		if callers[target] == nil {
			callers[target] = xdsgrpc.Caller(must(grpc.NewClient(target, xdsgrpc.ClientCredentials())))
		}
		go func(call harness.Caller) {
			name, err := call(ctx)
			fmt.Printf("%s %d %s\n", number, status.Code(err), cmp.Or(name, strconv.Quote(status.Convert(err).Message())))
		}(callers[target])
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func inCheckout(path string) string { return filepath.Join(tools.Root(), path) }

func pythonDriver(t *testing.T) *exec.Cmd {
	return exec.Command(tools.Find(t, "grpc-python"), inCheckout("tests/interop/driver.py"))
}

// javaDriver runs what "make interop" has compiled.
func javaDriver(t *testing.T) *exec.Cmd {
	classPath := []string{inCheckout("bin/interop"), inCheckout("examples/grpc/java"), inCheckout(".tools/grpc-java/*")}
	return exec.Command(tools.Find(t, "java"), "-XX:TieredStopAtLevel=1", "-cp", strings.Join(classPath, string(os.PathListSeparator)), "Driver")
}

func nodeDriver(t *testing.T) *exec.Cmd {
	return exec.Command(tools.Find(t, "node"), inCheckout("tests/interop/driver.js"))
}
