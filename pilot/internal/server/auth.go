package server

import (
	"context"
	"fmt"
	"slices"

	"go.uber.org/zap"
	"k8s.io/client-go/rest"

	"github.com/xdspilot/xdspilot/pilot/internal/auth"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube/client"
)

// SecurityOptions says who may connect. With the zero value, the server listens
// on loopback or Unix sockets only, and trusts every caller there.
type SecurityOptions struct {
	// CertFile and KeyFile turn TLS on. ClientCAFile adds client certificates.
	CertFile, KeyFile, ClientCAFile string
	// TokenAudience turns on Kubernetes service account tokens of that audience.
	TokenAudience string
	// AllowProxy, AllowRead and AllowChange are globs of the identities that have
	// each right. An empty AllowProxy admits every verified identity.
	AllowProxy, AllowRead, AllowChange []string
	// ReadTokenFile and ChangeTokenFile hold operators' tokens, one on each line.
	ReadTokenFile, ChangeTokenFile string
	// Insecure allows other hosts in without TLS or without authentication.
	// InsecureSecrets lets them have secrets too.
	Insecure, InsecureSecrets bool
}

// guardSetting is what the guard needs to know of the rest of the server.
type guardSetting struct {
	xdsAddr, httpAddr       string
	kubeconfig, kubeContext string
	store                   auth.Store
	log                     *zap.Logger
	onRefusal               func(reason string)
}

// newGuard returns the server's guard, and its upkeep, which runs until its
// context ends.
func newGuard(o SecurityOptions, in guardSetting) (guard *auth.Guard, upkeep func(context.Context), err error) {
	var tokens *auth.Tokens
	upkeep = func(context.Context) {}
	if o.TokenAudience != "" {
		if tokens, err = newTokens(o.TokenAudience, in); err != nil {
			return nil, nil, fmt.Errorf("--token-audience needs a Kubernetes API server: %w", err)
		}
		upkeep = tokens.Run
	}
	guard, err = auth.New(auth.Options{
		XDSAddr:         in.xdsAddr,
		HTTPAddr:        in.httpAddr,
		CertFile:        o.CertFile,
		KeyFile:         o.KeyFile,
		ClientCAFile:    o.ClientCAFile,
		Tokens:          tokens,
		ReadTokenFile:   o.ReadTokenFile,
		ChangeTokenFile: o.ChangeTokenFile,
		Proxies:         anyGlob(o.AllowProxy),
		Readers:         anyGlob(o.AllowRead),
		Changers:        anyGlob(o.AllowChange),
		Insecure:        o.Insecure,
		InsecureSecrets: o.InsecureSecrets,
		Log:             in.log,
		OnRefusal:       in.onRefusal,
	})
	return guard, upkeep, err
}

func newTokens(audience string, in guardSetting) (*auth.Tokens, error) {
	cluster, _, err := client.Load(in.kubeconfig, in.kubeContext)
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
	return auth.NewTokens(auth.TokenOptions{Audience: audience, Client: httpClient, URL: url.String(), Store: in.store, Log: in.log}), nil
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
