# The shop team's file. Its clusters are services in Consul, and need no definition.
resources:
- "@type": type.googleapis.com/envoy.config.route.v3.VirtualHost
  name: edge/shop
  domains: [shop.example.test]
  routes:
  - match: {prefix: /beta}
    route: {cluster: v2.shop.service.consul} # the instances with the tag v2
  - match: {prefix: /}
    route: {cluster: shop.service.consul}
