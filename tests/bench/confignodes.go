package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3" // for nodeResources
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xdspilot/xdspilot/tests/load"
)

// nodeResources returns the cluster and the listener of one node, as JSON. Every listener has the same address.
func nodeResources(id string, ownNames bool) []string {
	name := "main"
	if ownNames {
		name = id
	}
	return []string{
		fmt.Sprintf(`{"@type": "%scluster.v3.Cluster", "name": %q, "alt_stat_name": %q}`, typePrefix, name, id),
		fmt.Sprintf(`{"@type": "%slistener.v3.Listener", "name": %q, "address": {"socket_address": {"address": "0.0.0.0", "port_value": 8080}},
			"filter_chains": [{"filters": [{"name": "tcp", "typed_config": {"stat_prefix": %q, "cluster": %[2]q,
			"@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy"}}]}]}`, typePrefix, name, id),
	}
}

func nodeConfig(id string, ownNames bool) string {
	return fmt.Sprintf(`{"apiVersion": "xdspilot.dev/v1", "kind": "EnvoyConfig", "metadata": {"name": %q},
		"spec": {"match": {"id": [%[1]q]}, "resources": [%s]}}`, id, strings.Join(nodeResources(id, ownNames), ", "))
}

// nodeCosts are in the server's CPU time.
type nodeCosts struct{ start, connect, add time.Duration }

// nodeConfigs shows what it costs to have an EnvoyConfig for each node id.
func (b *bench) nodeConfigs(ctx context.Context) error {
	few, many := b.proxies, b.growth*b.proxies
	for _, ownNames := range []bool{false, true} {
		small, err := b.nodeCosts(ctx, few, ownNames)
		if err != nil {
			return err
		}
		large, err := b.nodeCosts(ctx, many, ownNames)
		if err != nil {
			return err
		}
		names := map[bool]string{false: "the same resource names", true: "names of their own"}[ownNames]
		what := fmt.Sprintf("%s → %s EnvoyConfigs, one for each node id, with %s: CPU ", count(few), count(many), names)
		linear := float64(b.growth*12) / 10
		b.report.checkGrowth(delta, what+"of the start", milliseconds, small.start.Seconds(), large.start.Seconds(), linear)
		b.report.checkGrowth(delta, what+"to connect all", milliseconds, small.connect.Seconds(), large.connect.Seconds(), linear)
		b.report.checkGrowth(delta, what+"of adding one", milliseconds, small.add.Seconds(), large.add.Seconds(), 1.5)
	}
	return nil
}

func (b *bench) nodeCosts(ctx context.Context, nodes int, ownNames bool) (costs nodeCosts, err error) {
	files := map[string]string{}
	want := make([][]proto.Message, nodes)
	for i := range nodes {
		id := load.DefaultNode(i).GetId()
		files[id+".json"] = nodeConfig(id, ownNames)
		for _, text := range nodeResources(id, ownNames) {
			var packed anypb.Any
			if err := protojson.Unmarshal([]byte(text), &packed); err != nil {
				return costs, err
			}
			m, _ := packed.UnmarshalNew() // it was just encoded
			want[i] = append(want[i], m)
		}
	}
	err = b.trySite(ctx, files, func(s site) (err error) {
		var fleet *load.Fleet
		costs.start = s.start
		if fleet, costs.connect, err = s.connect(load.Options{Proxies: nodes, MaxSyncing: maxSyncing}); err != nil {
			return err
		}
		costs.add, err = s.meanCPU(4*b.changes, func(i int) error {
			id := fmt.Sprint("new-", i)
			newcomer, err := s.probe(id)
			if err != nil {
				return err
			}
			return errors.Join(newcomer.subscribe("cluster.v3.Cluster"), s.save(id+".json", nodeConfig(id, ownNames)), newcomer.await(id))
		})
		if err != nil {
			return err
		}
		return fleet.Verify(s.ctx, func(proxy int) []proto.Message { return want[proxy] })
	})
	return costs, err
}
