# A line that ends in "#NAME" is a slot: a case puts its own text in place of
# what stands between the angle brackets.
static_resources:
  listeners:
  - <{name: other, address: $ADDRESS, filter_chains: {filters: $TCP}}> #listener
  - name: tls
    address: {socket_address: {address: 127.0.0.1, port_value: 10001}}
    filter_chains:
    - filters: $TCP
      transport_socket:
        name: tls
        typed_config:
          {"@type": $T.transport_sockets.tls.v3.DownstreamTlsContext, <common_tls_context: {tls_certificates: $PAIR}>} #server-tls
  - name: web
    address: {socket_address: {address: 127.0.0.1, port_value: 10002}}
    filter_chains:
    - filters:
      - name: http
        typed_config: {
          "@type": $T.filters.network.http_connection_manager.v3.HttpConnectionManager,
          <stat_prefix: web>, #manager
          http_filters: [
            <{name: cors, typed_config: {"@type": $T.filters.http.cors.v3.Cors}}>, #filter
            $ROUTER],
          route_config: {
            <name: web>, #routes
            virtual_hosts: [
              {name: other, <domains: other.test>}, #host
              {name: all, domains: "*", routes: [
                {<match: {prefix: /a}, route: {cluster: app}>}, #route
                {match: {prefix: /}, route: {<cluster: app>}}]}]}} #action
  clusters:
  - {name: app}
  - {name: other, <type: STATIC>} #cluster
  - {name: assigned, load_assignment: {cluster_name: assigned, <endpoints: []>}} #assignment
  - name: secure
    transport_socket:
      name: tls
      typed_config:
        {"@type": $T.transport_sockets.tls.v3.UpstreamTlsContext, <sni: app.test>} #client-tls
