# How the western Envoy differs from the other. Here they share a machine, so it needs another port.
apiVersion: xdspilot.dev/v1
kind: EnvoyConfig
metadata:
  name: west
spec:
  match:
    cluster: west
  patches:
  - type: listener
    name: https
    merge:
      address:
        socket_address: {port_value: 11443}
