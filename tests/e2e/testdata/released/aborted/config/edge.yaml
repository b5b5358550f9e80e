apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata: {name: edge}
spec:
  match: {cluster: edge}
  resources:
  - {"@type": type.googleapis.com/envoy.config.cluster.v3.Cluster, name: "edge", type: EDS, eds_cluster_config: {eds_config: {ads: {}}}}
  - {"@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment, cluster_name: "edge", endpoints: [{locality: {zone: z}, load_balancing_weight: 1, lb_endpoints: [{endpoint: {address: {socket_address: {address: "127.0.0.1", port_value: 2}}}}]}]}
  - {"@type": type.googleapis.com/envoy.config.listener.v3.Listener, name: "edge", address: {socket_address: {address: "127.0.0.1", port_value: 10001}}, filter_chains: [{filters: [{name: main, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: http, rds: {route_config_name: "main", config_source: {ads: {}}}, http_filters: [{name: envoy.filters.http.cors, typed_config: {}}, {name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]}}]}]}
