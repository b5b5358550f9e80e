# Adds EnvoyConfigs to the built-in roles view and admin. It is not part of the server's manifests,
# since the admin of a --config-namespace can then route the traffic of any proxy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - roles.yaml
