package server_test

import (
	"context"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xdspilot/xdspilot/krt"
	"github.com/xdspilot/xdspilot/pilot/internal/source"
)

// A service is an entry of a made-up outside system.
type service struct {
	name     string
	statName string
	forward  string // the service that its route leads to
}

// A catalog is a source that derives a cluster and a route from each service.
type catalog struct {
	graph     *krt.Graph
	services  *krt.Input[service]
	documents krt.Collection[source.Document]
	initial   []service
}

func newCatalog(services ...service) *catalog {
	c := &catalog{graph: krt.NewGraph(), initial: services}
	c.services = krt.NewInput(c.graph, "services", func(s service) string { return s.name }, func(a, b service) bool { return a == b })
	c.documents = krt.NewCollection(c.services, "documents",
		func(d source.Document) string { return d.Name },
		func(_, _ source.Document) bool { return false },
		func(_ *krt.Context, s service) (source.Document, bool) { return translate(s), true })
	return c
}

func translate(s service) source.Document {
	route := &routev3.Route{
		Match:  &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: "/"}},
		Action: &routev3.Route_Route{Route: &routev3.RouteAction{ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: s.forward}}},
	}
	return source.Document{Name: "service " + s.name, Messages: []source.Message{
		{Field: "statName", Resource: &clusterv3.Cluster{Name: s.name, AltStatName: s.statName}},
		{Field: "forward", Resource: &routev3.RouteConfiguration{
			Name:         s.name,
			VirtualHosts: []*routev3.VirtualHost{{Name: "all", Domains: []string{"*"}, Routes: []*routev3.Route{route}}},
		}},
	}}
}

func (c *catalog) Describe() source.Description {
	return source.Description{Kind: "catalog", Independent: true}
}

func (c *catalog) Health() source.Health {
	return source.Health{Parts: []source.PartHealth{{Name: "catalog", Synced: c.Synced().HasSynced()}}}
}

func (c *catalog) Synced() krt.Syncer { return c.documents.Synced() }

func (c *catalog) CatchUp(context.Context) error { return nil } // put submits before it returns

func (c *catalog) Dump(limit int) []krt.CollectionDump {
	return c.graph.Dump(krt.DumpOptions{Limit: limit})
}

func (c *catalog) Run(ctx context.Context, sink source.Sink) error {
	c.documents.RegisterBatch(func(events []krt.Event[source.Document]) {
		batch := source.Batch{Complete: true}
		for _, e := range events {
			if e.Kind == krt.Deleted {
				batch.Removed = append(batch.Removed, e.Old.Name)
			} else {
				batch.Changed = append(batch.Changed, e.New)
			}
		}
		sink.Submit(batch)
	}, false)
	if err := c.put(c.initial...); err != nil {
		return err
	}
	// Only now that the sink has every document may the server start.
	if err := c.graph.Update(c.services.MarkSynced); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func (c *catalog) put(services ...service) error {
	return c.graph.Update(func(tx *krt.Tx) { c.services.Set(tx, services...) })
}
