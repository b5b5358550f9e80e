"@type": type.googleapis.com/envoy.config.route.v3.RouteConfiguration
name: shop
virtual_hosts:
- name: shop
  domains: ["*"]
  routes:
  - match: {prefix: /cart}
    route: {cluster: checkout, timeout: 5s}
  - match: {prefix: /search}
    route: {cluster: search}
  - match: {path: /ping}
    direct_response: {status: 200}
  - match: {prefix: /}
    route: {cluster: catalog}
