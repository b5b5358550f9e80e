static_resources:
  listeners:
  - name: web
    address:
      socket_address: {address: 127.0.0.1, port_value: 10000}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: web
          route_config:
            virtual_hosts:
            - name: shop
              domains: [shop.example.com]
              routes:
              - match: {prefix: /api}
                route:
                  cluster: api
                  timeout: 15s
            - name: rest
              domains: ["*"]
              routes:
              - match: {prefix: /}
                direct_response: {status: 404}
          http_filters:
          - name: router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  - name: db
    address:
      socket_address: {address: 127.0.0.1, port_value: 10001}
    filter_chains:
    - name: plain
      filters:
      - name: tcp
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
          stat_prefix: db
          cluster: db
  clusters:
  - name: api
    connect_timeout: 1s
    lb_policy: ROUND_ROBIN
    load_assignment:
      cluster_name: api
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address: {address: 127.0.0.1, port_value: 8080}
  - name: db
    type: LOGICAL_DNS
    load_assignment:
      cluster_name: db
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: localhost, port_value: 5432}}}
