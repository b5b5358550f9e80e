package server

import (
	"fmt"
	"slices"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/pilot/internal/auth"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
	"github.com/xdspilot/xdspilot/pilot/internal/state"
)

// SecurityOptions says who may connect. With the zero value, the server listens
// on loopback or Unix sockets only, and trusts every caller there.
type SecurityOptions struct {
	auth.Options
	// TokenAudience turns on Kubernetes service account tokens of that audience.
	TokenAudience string
	// AllowProxy, AllowRead and AllowChange are globs of the identities that have
	// each right. An empty AllowProxy admits every verified identity.
	AllowProxy, AllowRead, AllowChange []string
}

func (s *server) newGuard() (*auth.Guard, error) {
	o := s.opts.Security
	o.XDSAddr, o.HTTPAddr, o.Log, o.OnRefusal = s.opts.XDSAddr, s.opts.HTTPAddr, s.log.Named("auth"), s.metrics.AuthFailed
	o.Proxies, o.Readers, o.Changers = anyGlob(o.AllowProxy), anyGlob(o.AllowRead), anyGlob(o.AllowChange)
	if allowed := o.Proxies; allowed != nil && s.admits != nil {
		o.Proxies = func(identity string) bool { return allowed(identity) || s.admits(identity) }
	}
	if o.TokenAudience != "" {
		var err error
		if o.Tokens, err = s.newTokens(o.TokenAudience, o.Log); err != nil {
			return nil, fmt.Errorf("--token-audience needs a Kubernetes API server: %w", err)
		}
	}
	return auth.New(o.Options)
}

func (s *server) newTokens(audience string, log *zap.Logger) (*auth.Tokens, error) {
	cluster, _, err := client.Load(s.opts.Kube.Kubeconfig, s.opts.Kube.Context)
	if err != nil {
		return nil, err
	}
	httpClient, err := rest.HTTPClientFor(cluster)
	if err != nil {
		return nil, err
	}
	url, _, err := rest.DefaultServerUrlFor(cluster)
	if err != nil {
		return nil, err
	}
	return auth.NewTokens(auth.TokenOptions{Audience: audience, Client: httpClient, URL: url.String(), Store: s.state.Bucket(state.Blobs), Log: log}), nil
}

// anyGlob returns a test for matching any of the patterns, or nil for none.
func anyGlob(patterns []string) func(string) bool {
	if len(patterns) == 0 {
		return nil
	}
	return func(identity string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool { return config.Glob(pattern, identity) })
	}
}
