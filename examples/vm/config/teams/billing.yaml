# The billing team's file. Its endpoints are SRV records, which here come from Consul's DNS.
resources:
- "@type": type.googleapis.com/envoy.config.route.v3.VirtualHost
  name: edge/billing
  domains: [billing.example.test]
  routes:
  - match: {prefix: /}
    route: {cluster: billing}

- "@type": type.googleapis.com/envoy.config.cluster.v3.Cluster
  name: billing
  type: EDS
  eds_cluster_config:
    service_name: srv:///_billing._tcp.service.consul
    eds_config: {ads: {}}
