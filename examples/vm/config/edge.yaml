# The platform's file: the listener that both Envoys have, and the route
# configuration that the files in teams/ join.
resources:
- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: https
  address:
    socket_address: {address: 127.0.0.1, port_value: 10443}
  filter_chains:
  - transport_socket:
      name: envoy.transport_sockets.tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
        common_tls_context:
          tls_certificate_sds_secret_configs:
          - name: example.test # the directory of that name in --secret-dir
            sds_config: {ads: {}}
    filters:
    - name: envoy.filters.network.http_connection_manager
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: https
        strip_any_host_port: true
        rds: {route_config_name: edge, config_source: {ads: {}}}
        http_filters:
        - name: envoy.filters.http.router
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

- "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
  name: edge
