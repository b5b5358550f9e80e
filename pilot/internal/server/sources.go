package server

import (
	"context"

	"github.com/xdspilot/xdspilot/pilot/internal/admin"
	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
)

// A source feeds the gate. Its methods are first called in the order in which they stand here.
type source interface {
	// ids tell it from other sources, from one run to the next. They name the state directory.
	ids() []string
	// configure adds the source to the gate's options. It may wrap their callbacks.
	configure(*gate.Options)
	// describe adds to the debug routes.
	describe(*admin.Options)
	// run follows the source until ctx ends. An error stops the server.
	run(ctx context.Context, s *server) error
	// reload returns once what the source has now has been through the gate.
	reload(ctx context.Context) error
}

func newSources(opts Options) ([]source, error) {
	var sources []source
	if len(opts.Paths) > 0 {
		files, err := newFileSource(opts)
		if err != nil {
			return nil, err
		}
		sources = append(sources, files)
	}
	if opts.UseKube {
		cluster, err := kube.New(opts.Kube)
		if err != nil {
			return nil, err
		}
		sources = append(sources, kubeSource{cluster})
	}
	return sources, nil
}
