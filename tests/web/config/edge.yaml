apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata: {name: edge}
spec:
  match: {cluster: [edge]}
  static_resources:
    listeners:
    - name: storefront
      address:
        socket_address: {address: 127.0.0.1, port_value: 0}
      filter_chains:
      - filters:
        - name: http
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            stat_prefix: storefront
            rds: {route_config_name: shop, config_source: {ads: {}}}
            http_filters:
            - name: greet
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                default_source_code:
                  inline_string: function envoy_on_response(r) r:headers():add("x-shop", "open") end
            - name: router
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
