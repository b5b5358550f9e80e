# The server's Pods read this when they start.
apiVersion: v1
kind: ConfigMap
metadata:
  name: xdspilot-gateway
  namespace: xdspilot
data:
  enabled: "true"
  ca: /etc/xdspilot/ca/ca.crt
