package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

const typePrefix = "type.googleapis.com/envoy.config."

// A site is a trial of xdspilot on files that the scenario writes itself.
type site struct {
	*trial
	dir   string
	start time.Duration // the CPU that it took
}

// trySite serves some files, by name, and runs measure.
func (b *bench) trySite(ctx context.Context, files map[string]string, measure func(site) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	scratch, err := os.MkdirTemp("", "xdspilot-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	s := site{trial: &trial{ctx: ctx, framing: delta}, dir: filepath.Join(scratch, "config")}
	err = os.Mkdir(s.dir, 0o755)
	for name, text := range files {
		err = errors.Join(err, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o644))
	}
	if err != nil {
		return err
	}
	return b.runTrial(s.trial, xdspilot, s.dir, scratch, func(*trial) error {
		s.start = s.restingCPU()
		return measure(s)
	})
}

// save replaces a file in one step.
func (s site) save(name, text string) error {
	draft := filepath.Join(s.dir, ".draft")
	return errors.Join(os.WriteFile(draft, []byte(text), 0o644), os.Rename(draft, filepath.Join(s.dir, name)))
}

// meanCPU returns what each of a series of steps costs the server. Each begins once it is at rest.
func (s site) meanCPU(steps int, step func(i int) error) (time.Duration, error) {
	before := s.restingCPU()
	after := before
	for i := range steps {
		if err := step(i); err != nil {
			return 0, err
		}
		after = s.restingCPU()
	}
	return (after - before) / time.Duration(steps), nil
}

// A probe is a Delta stream that asks for what its scenario says, and acknowledges all that it reads.
type probe struct {
	discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient
	node *corev3.Node
}

// probe opens a stream that lasts as long as the site.
func (s site) probe(id string) (probe, error) {
	conn, err := grpc.NewClient(s.address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1<<30)))
	if err != nil {
		return probe{}, err
	}
	context.AfterFunc(s.ctx, func() { _ = conn.Close() })
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(s.ctx)
	return probe{stream, &corev3.Node{Id: id, UserAgentName: "envoy"}}, err
}

func (p probe) subscribe(typ string, names ...string) error {
	return p.Send(&discoveryv3.DeltaDiscoveryRequest{Node: p.node, TypeUrl: typePrefix + typ, ResourceNamesSubscribe: names})
}

// await reads until a resource comes that has some text in it.
func (p probe) await(text string) error {
	for {
		response, err := p.Recv()
		if err == nil {
			err = p.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()})
		}
		if err != nil {
			return fmt.Errorf("waiting for a resource with %q: %w", text, err)
		}
		if slices.ContainsFunc(response.GetResources(), func(r *discoveryv3.Resource) bool { return bytes.Contains(r.GetResource().GetValue(), []byte(text)) }) {
			return nil
		}
	}
}
