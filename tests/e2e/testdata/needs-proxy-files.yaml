# None of these files exists. Nothing can stand in for those on the lines that end in a mark.
admin:
  address: {socket_address: {address: 127.0.0.1, port_value: 9901}}
  access_log: [{name: log, typed_config: {"@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog, path: $DIR/admin.log}}]
layered_runtime:
  layers:
  - {name: disk, disk_layer: {symlink_root: /nowhere/runtime}}
  - {name: limits, static_layer: {re2.max_program_size.error_level: 1000}}
static_resources:
  secrets:
  - name: served
    tls_certificate: {pkcs12: {filename: /nowhere/a.p12}, password: {environment_variable: NO_SUCH_PASSWORD}, watched_directory: {path: /nowhere}}
  clusters:
  - name: app
    type: EDS
    eds_cluster_config: {eds_config: {path_config_source: {path: /nowhere/eds.yaml}}}
    transport_socket:
      name: tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
        common_tls_context:
          key_log: {path: $DIR/keys.log}
          tls_certificate_sds_secret_configs:
          - name: agent
            sds_config: {api_config_source: {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: outside-agent}}]}}
          validation_context: {trusted_ca: {filename: /nowhere/ca.pem}, crl: {filename: /nowhere/ca.crl}}
  listeners:
  - name: by-sds
    address: {socket_address: {address: 127.0.0.1, port_value: 10001}}
    filter_chains:
    - filters: [{name: tcp, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy, stat_prefix: db, cluster: outside-db}}]
      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
          common_tls_context: {tls_certificate_sds_secret_configs: [{name: served, sds_config: {ads: {}}}]}
  - name: web
    address: {socket_address: {address: 127.0.0.1, port_value: 10002}}
    filter_chains:
    - transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
          session_ticket_keys: {keys: [{filename: /nowhere/ticket.key}]}
          ocsp_staple_policy: MUST_STAPLE
          common_tls_context:
            tls_certificates:
            - {certificate_chain: {filename: /nowhere/web.crt}, private_key: {filename: /nowhere/web.key}, ocsp_staple: {filename: /nowhere/web.ocsp}}
      filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: web
          access_log:
          - {name: here, typed_config: {"@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog, path: $DIR/access.log}}
          - {name: there, typed_config: {"@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog, path: /nowhere/access.log}}
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - {match: {prefix: /page}, direct_response: {status: 200, body: {filename: /nowhere/page.html}}}
              - {match: {safe_regex: {regex: "/[a-z]{200}"}}, route: {cluster: outside-long}}
              - {match: {prefix: /}, route: {cluster: app}}
          http_filters:
          - name: lua
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
              default_source_code: {inline_string: 'local log = require("site.log").new("web"); function envoy_on_request() end'}
              source_codes: {other: {filename: /nowhere/other.lua}}
          - name: jwt
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication
              providers: {login: {issuer: login, local_jwks: {filename: /nowhere/jwks.json}}}
          - name: users
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.basic_auth.v3.BasicAuth
              users: {filename: /nowhere/htpasswd}
          - name: wasm
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config: {vm_config: {code: {local: {filename: /nowhere/filter.wasm}}}} #!
          - name: transcoder
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.grpc_json_transcoder.v3.GrpcJsonTranscoder
              proto_descriptor: /nowhere/api.pb #!
              services: [shop.Orders]
          - {name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}
