// Command bench measures xdspilot against go-control-plane, and as it grows.
//
// Every server is a process of its own with default flags, and the simulated
// proxies run in this one. It prints Markdown tables, and exits with 1 if a target
// is missed or a proxy ends with the wrong content. It needs Linux.
// docs/performance.md explains the method.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/xdspilot/xdspilot/tests/bench/baseline"
)

// A bench is one run: its settings, and what it has found.
type bench struct {
	pilot    string
	servers  []string
	framings []framing

	proxies, services int
	growth            int
	mostProxies       int
	rounds, changes   int
	churnRate         float64
	churnTime         time.Duration

	certs                   certificates // while set, servers and proxies use mutual TLS
	releasedPilot, buildDir string

	report report
}

type scenario struct {
	name string
	run  func(context.Context) error
}

func (b *bench) scenarios() []scenario {
	return []scenario{
		{"compare", b.compare},
		{"mtls", b.compareWithMTLS},
		{"services", b.moreServices},
		{"proxies", b.forEachFraming(b.moreProxies)},
		{"views", b.forEachFraming(b.ownListeners)},
		{"grpc", b.grpcClients},
		{"dialling", b.dialling},
		{"saves", b.steadySaves},
		{"churn", b.forEachFraming(b.churn)},
		{"stalled", b.forEachFraming(b.stalled)},
		{"reconnect", b.forEachFraming(b.reconnect)},
		{"document", b.largeDocument},
		{"hosts-file", b.hostsInOneFile},
		{"slow-file", b.slowFile},
		{"watchers", b.watchers},
		{"nodes", b.nodeConfigs},
		{"hosts", b.manyHosts},
	}
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) >= 4 && args[0] == serveCommand {
		return serveBaseline(ctx, baseline.Kind(args[1]), args[2], args[3], args[4:]...)
	}
	var b bench
	chosen, err := b.parse(args)
	if err != nil {
		return err
	}
	if runtime.GOOS != "linux" {
		return errors.New("measuring another process's CPU and memory needs Linux")
	}
	// The proxies share cores with the server, so they trade memory for fewer collections.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(6 << 30)

	defer func() { _ = os.RemoveAll(b.buildDir) }() // it is only a temporary directory

	var failures []error
	for _, s := range b.scenarios() {
		if !slices.Contains(chosen, s.name) || ctx.Err() != nil {
			continue
		}
		start := time.Now()
		if err := s.contained(ctx); err != nil {
			log.Printf("%s failed: %v", s.name, err)
			failures = append(failures, fmt.Errorf("%s: %w", s.name, err))
		}
		log.Printf("%s took %.0f s\n%s", s.name, time.Since(start).Seconds(), b.report.news())
	}
	return errors.Join(append(failures, b.report.write(os.Stdout), ctx.Err())...)
}

// contained runs the scenario, and turns a panic into its error, so that the others still run.
func (s scenario) contained(ctx context.Context) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("panic: %v\n%s", v, debug.Stack())
		}
	}()
	return s.run(ctx)
}

// parse reads the flags, and returns the scenarios to run.
func (b *bench) parse(args []string) ([]string, error) {
	var all []string
	for _, s := range b.scenarios() {
		all = append(all, s.name)
	}
	f := pflag.NewFlagSet("bench", pflag.ExitOnError)
	f.SortFlags = false
	chosen := f.StringSlice("scenario", all, "scenarios to run")
	framings := f.StringSlice("framing", []string{"sotw", "delta"}, "framings to use")
	f.StringSliceVar(&b.servers, "server", servers, "servers to compare")
	f.StringVar(&b.pilot, "pilot", "bin/pilot", "the pilot binary")
	f.IntVar(&b.proxies, "proxies", 1000, "proxies in the base case")
	f.IntVar(&b.services, "services", 1000, "services in the base case, with 10 endpoints each")
	f.IntVar(&b.growth, "growth", 10, "how many times larger the large cases are")
	f.IntVar(&b.mostProxies, "most-proxies", 15000, "connections to reach if the file limit allows (0 skips it)")
	f.IntVar(&b.rounds, "rounds", 3, "rounds of the comparison and of the growth in proxies, each with new processes")
	f.IntVar(&b.changes, "changes", 5, "changes of each kind in a round")
	f.Float64Var(&b.churnRate, "churn-rate", 200, "endpoint changes a second under churn")
	f.DurationVar(&b.churnTime, "churn-time", 30*time.Second, "how long the churn lasts")
	if err := f.Parse(args); err != nil {
		return nil, err
	}

	switch {
	case f.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q", f.Arg(0))
	case min(b.proxies, b.rounds, b.changes) < 1 || b.growth < 2 || b.services < 2*dialled*b.growth || !(b.churnRate > 0) || b.churnTime <= 0:
		return nil, fmt.Errorf("sizes must be positive, --growth at least 2, and --services at least %d times --growth", 2*dialled)
	}
	for _, name := range *framings {
		b.framings = append(b.framings, framing(name))
	}
	return *chosen, errors.Join(
		among("scenario", *chosen, all),
		among("framing", b.framings, []framing{sotw, delta}),
		among("server", b.servers, servers),
	)
}

func among[T comparable](flag string, values, allowed []T) error {
	if len(values) == 0 {
		return fmt.Errorf("--%s needs one of %v", flag, allowed)
	}
	for _, v := range values {
		if !slices.Contains(allowed, v) {
			return fmt.Errorf("--%s: %v is not one of %v", flag, v, allowed)
		}
	}
	return nil
}

type framing string

const (
	sotw  framing = "sotw"
	delta framing = "delta"
)

func (f framing) title() string {
	if f == delta {
		return "Delta"
	}
	return "State of the world"
}

func (b *bench) forEachFraming(run func(context.Context, framing) error) func(context.Context) error {
	return func(ctx context.Context) error {
		var failures []error
		for _, f := range b.framings {
			if err := run(ctx, f); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", f, err))
			}
		}
		return errors.Join(failures...)
	}
}
