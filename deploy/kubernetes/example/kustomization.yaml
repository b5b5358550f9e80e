# An Envoy that logs in with its service account, and a config for it.
# Apply the server first: this needs its CRD.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: xdspilot
resources:
  - envoy.yaml
  - envoyconfig.yaml
configMapGenerator:
  - name: edge-bootstrap
    files: [bootstrap.yaml]
