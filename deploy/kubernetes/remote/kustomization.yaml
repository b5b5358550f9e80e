# Apply this to a remote cluster, to let a server elsewhere read its Services.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: xdspilot
resources:
  - reader.yaml
