apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata:
  name: edge
spec:
  match:
    identity: ["system:serviceaccount:xdspilot:edge"]
  static_resources:
    listeners:
      - name: http
        address:
          socket_address: {address: 0.0.0.0, port_value: 8080}
        filter_chains:
          - filters:
              - name: envoy.filters.network.http_connection_manager
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                  stat_prefix: edge
                  route_config:
                    virtual_hosts:
                      - name: all
                        domains: ["*"]
                        routes:
                          # Any Service is a cluster, as name.namespace:port. This one is the server's own.
                          - match: {path: /healthz}
                            route: {cluster: "xdspilot.xdspilot:15014"}
                          - match: {prefix: /}
                            direct_response:
                              status: 200
                              body: {inline_string: "hello from xdspilot\n"}
                  http_filters:
                    - name: envoy.filters.http.router
                      typed_config:
                        "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
