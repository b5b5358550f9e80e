# Turns the Gateway API on. Apply it beside the server's own manifests, once the API's CRDs are there.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
  - class.yaml
  - flags.yaml
