# Each line that ends in a mark is where a mistake is reported that only Envoy can find, such as a
# script that does not compile or an extension that it was built without.
apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata: {name: edge}
spec:
  match: {cluster: edge}
  resources:
  - "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
    name: only-for-edge
    transport_socket:
      name: tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
        common_tls_context:
          tls_params:
            signature_algorithms: [rsa_made_up] #!
---
resources:
- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: web
  address: {socket_address: {address: 127.0.0.1, port_value: 10001}}
  filter_chains:
  - filters:
    - name: http
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: web
        rds: {route_config_name: web, config_source: {ads: {}}}
        http_filters:
        - name: script
          config_discovery:
            config_source: {ads: {}}
            type_urls: [type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua]
        - &router {name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}
- "@type": type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig
  name: script
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
    default_source_code: {inline_string: "function envoy_on_request("} #!
- "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
  name: web
  vhds: {config_source: {ads: {}}}
  virtual_hosts:
  - name: first
    domains: [first.test]
    routes: [{match: {prefix: /}, route: {cluster: app}}]
- "@type": type.googleapis.com/envoy.config.route.v3.VirtualHost
  name: web/second.test
  domains: [second.test]
  routes:
  - {match: {prefix: /a}, route: {cluster: app}}
  - match: {prefix: /b}
    route: {cluster: app}
    typed_per_filter_config:
      script: {"@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.LuaPerRoute, source_code: {inline_string: "end"}} #!
  - {match: {prefix: /c}, route: {cluster: app}}

- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: scoped
  address: {socket_address: {address: 127.0.0.1, port_value: 10002}}
  filter_chains:
  - filters:
    - name: http
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        stat_prefix: scoped
        scoped_routes:
          name: tenants
          scope_key_builder: {fragments: [{header_value_extractor: {name: x-tenant, index: 0}}]}
          rds_config_source: {ads: {}}
          scoped_rds: {scoped_rds_config_source: {ads: {}}}
        http_filters: [*router]
- "@type": type.googleapis.com/envoy.config.route.v3.ScopedRouteConfiguration
  name: good-tenant
  route_configuration_name: web
  key: {fragments: [{string_key: good}]}
- "@type": type.googleapis.com/envoy.config.route.v3.ScopedRouteConfiguration
  name: tenant
  route_configuration_name: tenant
  key: {fragments: [{string_key: tenant}]}
- "@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
  name: tenant
  virtual_hosts:
  - name: all
    domains: ["*"]
    routes:
    - {match: {prefix: /a}, route: {cluster: app}}
    - route: {cluster: app}
      match: #!
        prefix: /b
        headers:
        - name: x-id
          string_match:
            custom:
              name: lua
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.string_matcher.lua.v3.Lua
                source_code: {inline_string: "function match() end"}

- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: newer-than-envoy
  address: {socket_address: {address: 127.0.0.1, port_value: 10003}}
  filter_chains:
  - filters:
    - name: tcp
      typed_config:
        "@type": type.googleapis.com/xds.type.v3.TypedStruct
        type_url: type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
        value:
          stat_prefix: tcp
          cluster: app
          field_of_the_future: true #!

- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: app
  type: EDS
  eds_cluster_config: {eds_config: {ads: {}}}
  transport_socket:
    name: tls
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
      common_tls_context:
        validation_context_sds_secret_config: {name: ca, sds_config: {ads: {}}}
- "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
  cluster_name: app
  endpoints:
  - lb_endpoints:
    - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 1}}}
    - endpoint:
        address:
          socket_address:
            address: 127.0.0.1
            port_value: 2
            resolver_name: private.resolver #!
- "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
  name: ca
  validation_context:
    trusted_ca: {filename: /nowhere/ca.pem}
    custom_validator_config:
      name: private.validator #!
      typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: private.Validator}
---
stats_sinks:
- name: private.sink #!
  typed_config: {"@type": type.googleapis.com/xds.type.v3.TypedStruct, type_url: private.Sink}
static_resources: {}
