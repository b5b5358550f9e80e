resources:
- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: http
  address: {socket_address: {address: 0.0.0.0, port_value: 80}}
  filter_chains:
  - filters:
    - name: manager
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: http
        rds: {route_config_name: edge, config_source: {ads: {}}}
        http_filters:
        - &router
          name: router
          typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: scripted
  address: {socket_address: {address: 0.0.0.0, port_value: 8080}}
  filter_chains:
  - filters:
    - name: manager
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: http
        rds: {route_config_name: edge, config_source: {ads: {}}}
        http_filters:
        - name: script
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code: {inline_string: "function envoy_on_request(request) end"}
        - *router
- "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
  name: edge
  virtual_hosts:
  - name: shop
    domains: [shop.test]
    routes:
    - name: canary
      match: {prefix: /api/, headers: [{name: x-canary, string_match: {exact: "1"}}]}
      route: {cluster: canary}
    - name: old
      match: {path: /old}
      redirect: {path_redirect: /new}
    - name: api
      match: {prefix: /api/}
      route:
        prefix_rewrite: /
        weighted_clusters:
          clusters: [{name: api, weight: 9}, {name: canary, weight: 1}]
    - name: gold
      match: {prefix: /tier, dynamic_metadata: [{filter: tiers, path: [{key: gold}], value: {bool_match: true}}]}
      route: {cluster: api}
    - name: rest
      match: {prefix: /}
      route: {cluster: web}
- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: database
  address: {socket_address: {address: 0.0.0.0, port_value: 5432}}
  filter_chains:
  - filter_chain_match: {source_prefix_ranges: [{address_prefix: 10.0.0.0, prefix_len: 8}]}
    filters:
    - name: tcp
      typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: tcp, cluster: web}
- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: api
  type: EDS
  eds_cluster_config: {eds_config: {ads: {}}}
- "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
  cluster_name: api
  endpoints:
  - locality: {zone: a}
    lb_endpoints:
    - endpoint: {address: {socket_address: {address: 10.0.0.1, port_value: 80}}}
    - endpoint: {address: {socket_address: {address: 10.0.0.2, port_value: 80}}}
      health_status: DRAINING
- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: canary
  load_assignment:
    cluster_name: canary
    endpoints:
    - lb_endpoints:
      - endpoint: {address: {socket_address: {address: 10.0.0.3, port_value: 80}}}
- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: web
  load_assignment:
    cluster_name: web
    endpoints:
    - lb_endpoints:
      - endpoint: {address: {socket_address: {address: 10.0.0.4, port_value: 80}}}
---
apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata: {name: west}
spec:
  match: {cluster: west}
  patches:
  - type: route
    name: edge
    operations:
    - op: add
      path: /virtual_hosts/0
      value: {name: west, domains: [west.test], routes: [{match: {prefix: /}, route: {cluster: canary}}]}
