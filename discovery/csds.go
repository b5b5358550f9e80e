package discovery

import (
	"context"
	"errors"
	"io"

	adminv3 "github.com/envoyproxy/go-control-plane/envoy/admin/v3"
	statusv3 "github.com/envoyproxy/go-control-plane/envoy/service/status/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// clientStatus is CSDS, through which existing tools ask what each proxy has.
type clientStatus struct {
	statusv3.UnimplementedClientStatusDiscoveryServiceServer
	server *Server
}

func (c clientStatus) StreamClientStatus(stream statusv3.ClientStatusDiscoveryService_StreamClientStatusServer) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		resp, err := c.FetchClientStatus(stream.Context(), req)
		if err != nil {
			return err
		}
		if err := stream.Send(resp); err != nil {
			return err
		}
	}
}

func (c clientStatus) FetchClientStatus(_ context.Context, req *statusv3.ClientStatusRequest) (*statusv3.ClientStatusResponse, error) {
	matches, err := compileNodeMatchers(req.GetNodeMatchers())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "node_matchers: %v", err)
	}
	resp := &statusv3.ClientStatusResponse{}
	shown := map[*Resource]*anypb.Any{} // each is decoded and redacted once
	for _, p := range c.server.Proxies() {
		if !matches(p.node) {
			continue
		}
		config := &statusv3.ClientConfig{Node: p.node}
		for _, w := range p.copyWatches() {
			for _, r := range byName(c.server.shared.overlay(w.sent, w.selected.set)) {
				entry := w.describe(r)
				if !req.GetExcludeResourceContents() {
					if shown[r] == nil {
						shown[r] = redactedAny(r)
					}
					entry.XdsConfig = shown[r]
				}
				config.GenericXdsConfigs = append(config.GenericXdsConfigs, entry)
			}
		}
		resp.Config = append(resp.Config, config)
	}
	return resp, nil
}

// copyWatches copies what CSDS shows, so that the stream is not locked during the slow work.
func (p *Proxy) copyWatches() []watch {
	var copies []watch
	p.inspect(func(m *machine) {
		for _, w := range m.watches {
			if w == nil {
				continue
			}
			c := watch{selected: w.selected, sent: w.sent, acked: w.acked}
			if w.nack != nil {
				c.nack = &nackState{report: w.nack.report, suspects: w.nack.suspects}
			}
			copies = append(copies, c)
		}
	})
	return copies
}

func (w *watch) describe(r *Resource) *statusv3.ClientConfig_GenericXdsConfig {
	name := r.key.Name
	entry := &statusv3.ClientConfig_GenericXdsConfig{TypeUrl: r.key.Type.URL(), Name: name, VersionInfo: r.Version()}
	switch {
	case w.nack.suspect(name):
		entry.ConfigStatus, entry.ClientStatus = statusv3.ConfigStatus_ERROR, adminv3.ClientResourceStatus_NACKED
		entry.ErrorState = &adminv3.UpdateFailureState{
			VersionInfo:       r.Version(),
			Details:           w.nack.report.Message,
			LastUpdateAttempt: timestamppb.New(w.nack.report.At),
		}
	case r.Equal(w.acked.get(name)):
		entry.ConfigStatus, entry.ClientStatus = statusv3.ConfigStatus_SYNCED, adminv3.ClientResourceStatus_ACKED
	case r.Equal(w.sent.get(name)):
		entry.ConfigStatus, entry.ClientStatus = statusv3.ConfigStatus_STALE, adminv3.ClientResourceStatus_REQUESTED
	default:
		entry.ConfigStatus, entry.ClientStatus = statusv3.ConfigStatus_NOT_SENT, adminv3.ClientResourceStatus_REQUESTED
	}
	return entry
}

// redactedAny returns nil for a resource whose content is not known.
func redactedAny(r *Resource) *anypb.Any {
	if !r.sensitive && r.wire.hasBody() {
		return &anypb.Any{TypeUrl: r.key.Type.URL(), Value: r.wire.value()}
	}
	m, err := r.Message()
	if err != nil {
		return nil
	}
	shown, _ := anypb.New(Redact(m)) // it has just been decoded, so it encodes
	return shown
}
