apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: xdspilot
spec:
  controllerName: xdspilot.dev/gateway
