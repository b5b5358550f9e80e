# gRPC for Node speaks only plaintext to an xDS server, and only to one. Run this beside it:
#
#   envoy -c tunnel.yaml --reject-unknown-dynamic-fields
#   pilot bootstrap --grpc --xds-addr 127.0.0.1:15011
#
# It carries xDS and load reports, and no calls. Whoever can reach its port has its identity.
static_resources:
  listeners:
  - name: tunnel
    address:
      socket_address: {address: 127.0.0.1, port_value: 15011}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: tunnel
          stream_idle_timeout: 0s
          route_config:
            virtual_hosts:
            - name: xds
              domains: ["*"]
              routes:
              - match: {prefix: /}
                route: {cluster: xdspilot, timeout: 0s}
          http_filters:
          - name: router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
  - name: xdspilot
    type: STRICT_DNS
    load_assignment:
      cluster_name: xdspilot
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: pilot-1.internal, port_value: 15010}}}
      - priority: 1
        lb_endpoints:
        - endpoint: {address: {socket_address: {address: pilot-2.internal, port_value: 15010}}}
    health_checks:
    - {timeout: 5s, interval: 1s, no_traffic_interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1, grpc_health_check: {}}
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options:
            connection_keepalive: {interval: 30s, timeout: 20s}
    transport_socket:
      name: envoy.transport_sockets.tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
        common_tls_context:
          alpn_protocols: [h2]
          tls_certificates:
          - certificate_chain: {filename: /certs/tls.crt}
            private_key: {filename: /certs/tls.key}
          validation_context:
            trusted_ca: {filename: /certs/ca.crt}
            match_typed_subject_alt_names:
            - {san_type: DNS, matcher: {exact: pilot.internal}}
