package server

import (
	"cmp"
	"fmt"

	"github.com/xdspilot/xdspilot/pilot/internal/config/bootstrap"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway/deploy"
)

// GatewayOptions says whether the Gateway API is a source, and how the Envoys of Gateways reach the server.
type GatewayOptions struct {
	Enabled bool
	// XDSAddr defaults to the Service that the manifests give the server, and CAFile to its certificate.
	XDSAddr, CAFile string
}

// openGateway adds the source of the Gateway API, which needs that of Kubernetes.
func (s *server) openGateway() error {
	o, security := s.opts.Gateway, s.opts.Security
	if !o.Enabled {
		return nil
	}
	client, kube := s.kube.Cluster()
	address, err := bootstrap.ParseAddress(cmp.Or(o.XDSAddr, "xdspilot."+kube.Namespace+".svc:15010"))
	if err != nil {
		return fmt.Errorf("--gateway-xds-addr: %w", err)
	}
	gateways, err := gateway.New(client, gateway.Options{
		Namespace: kube.Namespace, ServiceNamespaces: kube.ServiceNamespaces, SyncTimeout: kube.SyncTimeout,
		Envoys: deploy.Options{
			Server: address, CAFile: cmp.Or(o.CAFile, security.CertFile), TokenAudience: security.TokenAudience,
			Authenticated: security.TokenAudience != "" || security.ClientCAFile != "",
		},
		Rollout: s.gatewayRollout, Refusals: s.refusalsByCluster, Log: s.log.Named("gateway"),
	})
	if err == nil {
		s.sources, s.admits = append(s.sources, gateways), gateways.Admits
	}
	return err
}

func (s *server) gatewayRollout() *gateway.Rollout {
	state := s.rollout.State()
	serving, err := s.rollout.Config(state.Serving)
	if err != nil || state.Read == "" {
		return nil
	}
	newest, err := s.rollout.Config(state.Read)
	if err != nil {
		return nil
	}
	if nack := state.Refusal; nack != nil {
		state.Message += ": " + nack.Message
	}
	return &gateway.Rollout{Serving: serving, Newest: newest, Phase: state.Phase, Why: state.Message, Since: state.Since}
}

func (s *server) refusalsByCluster() map[string]string {
	messages := map[string]string{}
	for _, proxy := range s.rollout.Proxies() {
		for _, refusal := range proxy.Refusals(proxy.Status()) {
			cluster := proxy.Node().GetCluster()
			messages[cluster] = max(messages[cluster], refusal.Message)
		}
	}
	return messages
}
