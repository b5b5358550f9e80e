resources:
- &eds
  "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: catalog
  type: EDS
  eds_cluster_config: {eds_config: {ads: {}}}
- {<<: *eds, name: checkout}
- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: search
  load_assignment:
    cluster_name: search
    endpoints:
    - lb_endpoints:
      - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9200}}}
- "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
  cluster_name: catalog
  endpoints:
  - lb_endpoints:
    - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8001}}}
    - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8002}}}
- "@type": type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment
  cluster_name: checkout
  endpoints:
  - lb_endpoints:
    - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7000}}}
