package cli

import (
	"context"

	"github.com/xdspilot/xdspilot/pilot/internal/gate"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
	"github.com/xdspilot/xdspilot/pilot/internal/source/kube"
)

// checkInCluster is [gate.Check] for documents that are to join what the clusters hold now. An
// EnvoyConfig among them takes the place of its namesake there.
func checkInCluster(ctx context.Context, cluster kube.Options, opts gate.Options, docs []source.Document) (gate.Result, error) {
	objects, err := kube.New(cluster)
	if err != nil {
		return gate.Result{}, err
	}
	opts.Reader.Kubectl = true
	opts.Sources = []source.Source{objects}
	g := gate.New(opts)
	if err := objects.ReadOnce(ctx, g.Inlet(kube.SourceName)); err != nil {
		return gate.Result{}, err
	}
	batch := source.Batch{Part: "files", Changed: docs}
	for _, d := range docs {
		file, _ := opts.Reader.Read(d.Name, d.Data) // the gate reports the problems
		for _, group := range file.Groups {
			if group.Name != "" {
				batch.Removed = append(batch.Removed, objects.DocumentName(group.Namespace, group.Name))
			}
		}
	}
	return g.Try(kube.SourceName, batch), nil
}
