# An ordinary Envoy config. "pilot serve" sends its listeners and clusters to
# every proxy, and follows your edits. It needs no backend: the two at the end
# of the file are served by Envoy itself.
#
#   curl http://127.0.0.1:10000/
#
# Change "cluster: blue" to "cluster: green", save, and run curl again. Then
# misspell it: pilot names the line, and traffic goes on as before.
admin:
  address:
    socket_address: {address: 127.0.0.1, port_value: 9901}

static_resources:
  clusters:
  - name: blue
    load_assignment:
      cluster_name: blue
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address: {address: 127.0.0.1, port_value: 10001}
  - name: green
    load_assignment:
      cluster_name: green
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address: {address: 127.0.0.1, port_value: 10002}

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
            - name: all
              domains: ["*"]
              routes:
              - match: {prefix: /}
                route: {cluster: blue}
          http_filters: &router
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  # Stand-ins for your own services.
  - name: blue-backend
    address:
      socket_address: {address: 127.0.0.1, port_value: 10001}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: blue
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {prefix: /}
                direct_response: {status: 200, body: {inline_string: "Hello from blue\n"}}
          http_filters: *router
  - name: green-backend
    address:
      socket_address: {address: 127.0.0.1, port_value: 10002}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: green
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {prefix: /}
                direct_response: {status: 200, body: {inline_string: "Hello from green\n"}}
          http_filters: *router
