# Clients that dial xds:///greeter send 80% of their calls to blue, and 20% to
# green. Change the weights while the example runs.
resources:
- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: greeter
  api_listener:
    api_listener:
      "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
      stat_prefix: greeter
      rds: {route_config_name: greeter, config_source: {ads: {}}}
      http_filters:
      - name: router
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

- "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
  name: greeter
  virtual_hosts:
  - name: greeter
    domains: [greeter]
    routes:
    - match: {prefix: /}
      route:
        weighted_clusters:
          clusters:
          - {name: blue, weight: 80}
          - {name: green, weight: 20}

- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: blue
  type: EDS
  eds_cluster_config: {eds_config: {ads: {}}}

- "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
  cluster_name: blue
  endpoints:
  - locality: {zone: local}
    load_balancing_weight: 1
    lb_endpoints:
    - endpoint:
        address:
          socket_address: {address: 127.0.0.1, port_value: 10051}

- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: green
  type: EDS
  eds_cluster_config: {eds_config: {ads: {}}}

- "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
  cluster_name: green
  endpoints:
  - locality: {zone: local}
    load_balancing_weight: 1
    lb_endpoints:
    - endpoint:
        address:
          socket_address: {address: 127.0.0.1, port_value: 10052}
