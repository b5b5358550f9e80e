package graph

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/api"
	"github.com/xdspilot/xdspilot/tests/harness/conf"
)

// proxyWith returns a proxy that subscribes to all but the resources named "unwatched".
func proxyWith(t *testing.T, config ...string) Proxy {
	t.Helper()
	var snapshot discovery.Snapshot
	for _, text := range config {
		r, err := discovery.NewResource(conf.Parse(t, text), nil)
		if err != nil {
			t.Fatal(err)
		}
		snapshot = snapshot.With(r)
	}
	return Proxy{
		Config:     snapshot,
		Subscribed: func(r *discovery.Resource) bool { return r.Key().Name != "unwatched" },
		State:      func(*discovery.Resource) api.State { return api.Synced },
		Ref:        func(key discovery.Key) api.Ref { return api.Ref{Type: key.Type.String(), Name: key.Name} },
	}
}

func outline(graph api.Graph) string {
	text := "\n"
	for i, node := range graph.Nodes {
		text += fmt.Sprintf("%d %s %s (%s) %v\n", i, node.Stage, node.Name, node.Summary, node.Next)
	}
	return text
}

func TestBuild(t *testing.T) {
	proxy := proxyWith(t,
		conf.Listener("web", "127.0.0.1:80", conf.HTTP(conf.RDS("shop"))),
		conf.Listener("sql", "[::1]:5432", conf.TCP("db")),
		conf.Route("shop", conf.Split("blue", 50, "Green")),
		conf.Cluster("blue"), conf.Assignment("blue", "10.0.0.1:80", "10.0.0.2:80"),
		conf.Cluster("Green"), conf.Assignment("Green"),
		conf.Typed("config.cluster.v3.Cluster", "name: db", `load_assignment: {cluster_name: db, endpoints: [{lb_endpoints: [
			{health_status: DRAINING, endpoint: {address: {pipe: {path: /run/db}}}}]}]}`),
		conf.Cluster("spare"), conf.Cluster("unwatched"),
	)
	for filter, want := range map[string]string{
		"": `
0 listeners sql ([::1]:5432) [1]
1 clusters db (STATIC) [2]
2 endpoints db (1 endpoint, 1 out of service: /run/db) []
3 listeners web (127.0.0.1:80) [4]
4 routes shop (1 route in 1 virtual host) [5 7]
5 clusters Green (EDS) [6]
6 endpoints Green (no endpoints) []
7 clusters blue (EDS) [8]
8 endpoints blue (2 endpoints: 10.0.0.1:80, 10.0.0.2:80) []
9 clusters spare (EDS) []
`,
		"gREEN": `
0 listeners web (127.0.0.1:80) [1]
1 routes shop (1 route in 1 virtual host) [2]
2 clusters Green (EDS) [3]
3 endpoints Green (no endpoints) []
`,
		"nothing": "\n",
	} {
		graph := Build(proxy, filter)
		if diff := cmp.Diff(want, outline(graph)); diff != "" || graph.Omitted != 0 {
			t.Errorf("filter %q: %d omitted, and (-want +got):\n%s", filter, graph.Omitted, diff)
		}
	}
}

func TestALargeConfigIsCutAndTheFilterReachesTheRest(t *testing.T) {
	var config []string
	for i := range 100 {
		name := fmt.Sprintf("service-%02d", i)
		config = append(config, conf.Cluster(name), conf.Assignment(name, "10.0.0.1:80"))
	}
	proxy := proxyWith(t, config...)
	if graph := Build(proxy, ""); len(graph.Nodes) != 2*nodesPerStage || graph.Omitted != 200-2*nodesPerStage {
		t.Errorf("%d nodes, %d omitted", len(graph.Nodes), graph.Omitted)
	}
	if got := outline(Build(proxy, "-99")); strings.Count(got, "service-99") != 2 {
		t.Errorf("filtered graph:%s", got)
	}

	proxy.State = func(r *discovery.Resource) api.State {
		if r.Key().Name >= "service-50" {
			return api.Refusing
		}
		return api.Synced
	}
	if graph := Build(proxy, ""); len(graph.Nodes) != 4*nodesPerStage || !strings.Contains(outline(graph), "service-50") {
		t.Errorf("graph with refused resources:%s", outline(graph))
	}
}
