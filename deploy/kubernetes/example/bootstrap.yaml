# Made by: pilot bootstrap --xds-addr xdspilot.xdspilot.svc:15010 --node-id edge --node-cluster edge --report-traffic \
#   --tls-ca /etc/xdspilot/ca/ca.crt --token-file /var/run/secrets/xdspilot/token --admin-addr 127.0.0.1:9901
node:
  id: edge
  cluster: edge
  client_features:
  - dev.xdspilot.reports_traffic
dynamic_resources:
  lds_config:
    ads: {}
    initial_fetch_timeout: 0s
    resource_api_version: V3
  cds_config:
    ads: {}
    initial_fetch_timeout: 0s
    resource_api_version: V3
  ads_config:
    api_type: GRPC
    transport_api_version: V3
    grpc_services:
    - google_grpc:
        target_uri: "xdspilot.xdspilot.svc:15010"
        channel_credentials:
          ssl_credentials:
            root_certs:
              filename: /etc/xdspilot/ca/ca.crt
        call_credentials:
        - from_plugin:
            name: envoy.grpc_credentials.file_based_metadata
            typed_config:
              "@type": type.googleapis.com/envoy.config.grpc_credential.v3.FileBasedMetadataConfig
              secret_data:
                filename: /var/run/secrets/xdspilot/token
              header_key: authorization
              header_prefix: "Bearer "
        stat_prefix: xdspilot
        credentials_factory_name: envoy.grpc_credentials.file_based_metadata
        channel_args:
          args:
            grpc.http2.max_pings_without_data:
              int_value: "0"
            grpc.keepalive_time_ms:
              int_value: "30000"
            grpc.keepalive_timeout_ms:
              int_value: "10000"
            grpc.max_receive_message_length:
              int_value: "-1"
            grpc.max_reconnect_backoff_ms:
              int_value: "5000"
    set_node_on_first_message_only: true
stats_sinks:
- name: xdspilot.reports
  typed_config:
    "@type": type.googleapis.com/envoy.config.metrics.v3.MetricsServiceConfig
    grpc_service:
      google_grpc:
        target_uri: "xdspilot.xdspilot.svc:15010"
        channel_credentials:
          ssl_credentials:
            root_certs:
              filename: /etc/xdspilot/ca/ca.crt
        call_credentials:
        - from_plugin:
            name: envoy.grpc_credentials.file_based_metadata
            typed_config:
              "@type": type.googleapis.com/envoy.config.grpc_credential.v3.FileBasedMetadataConfig
              secret_data:
                filename: /var/run/secrets/xdspilot/token
              header_key: authorization
              header_prefix: "Bearer "
        stat_prefix: xdspilot.reports
        credentials_factory_name: envoy.grpc_credentials.file_based_metadata
        channel_args:
          args:
            grpc.enable_http_proxy:
              int_value: "0"
            grpc.http2.max_pings_without_data:
              int_value: "0"
            grpc.keepalive_time_ms:
              int_value: "30000"
            grpc.keepalive_timeout_ms:
              int_value: "10000"
            grpc.max_receive_message_length:
              int_value: "-1"
            grpc.max_reconnect_backoff_ms:
              int_value: "5000"
            grpc.service_config:
              string_value: "{\"loadBalancingConfig\":[{\"round_robin\":{}}],\"healthCheckConfig\":{\"serviceName\":\"xdspilot.reports\"}}"
    transport_api_version: V3
    histogram_emit_mode: SUMMARY
stats_flush_interval: 1s
admin:
  address:
    socket_address:
      address: 127.0.0.1
      port_value: 9901
