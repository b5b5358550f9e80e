# An Envoy that plays three application servers, so that the example needs no other program.
static_resources:
  listeners:
  - address:
      socket_address: {address: 127.0.0.1, port_value: 10001}
    additional_addresses:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 10002}
    - address:
        socket_address: {address: 127.0.0.1, port_value: 10003}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: machines
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {prefix: /}
                direct_response: {status: 200}
          local_reply_config:
            body_format:
              text_format_source: {inline_string: "Hello from %DOWNSTREAM_LOCAL_ADDRESS%\n"}
          http_filters:
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
