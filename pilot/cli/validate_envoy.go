package cli

import (
	"context"

	"github.com/xdspilot/xdspilot/pilot/internal/config"
	"github.com/xdspilot/xdspilot/pilot/internal/envoycheck"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/revision"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/gateway"
)

func findEnvoys(ctx context.Context, paths []string) ([]*envoycheck.Envoy, error) {
	envoys := make([]*envoycheck.Envoy, len(paths))
	for i, path := range paths {
		var err error
		if envoys[i], err = envoycheck.Find(ctx, path); err != nil {
			return nil, usageError("--envoy: %w", err)
		}
	}
	return envoys, nil
}

// askEnvoys returns what the Envoys say of a config that has passed our own checks.
func askEnvoys(ctx context.Context, envoys []*envoycheck.Envoy, opts gate.Options, docs []source.Document, accepted *revision.Config) (config.Problems, error) {
	c := envoycheck.Config{ExternalClusters: opts.ExternalClusters, ExternalSecrets: opts.ExternalSecrets}
	for view := range accepted.Views() {
		c.Views = append(c.Views, gateway.WithRuntime(view.Apart()))
	}
	for _, doc := range docs {
		if file, _ := opts.Reader.Read(doc.Name, doc.Data); file.Bootstrap == "" {
			continue
		}
		// This fails only for a file with several bootstraps, which no one proxy can have.
		if unserved, _, err := opts.Reader.Unserved(doc.Name, doc.Data); err == nil {
			c.Bootstraps = append(c.Bootstraps, envoycheck.Bootstrap{File: doc.Name, Text: doc.Data, Unserved: unserved})
		}
	}
	return envoycheck.Check(ctx, c, envoys...)
}
