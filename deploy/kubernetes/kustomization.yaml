# The server. Its Pods wait for the Secret that ./create-certificate makes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: xdspilot
resources:
  - namespace.yaml
  - crd.yaml
  - rbac.yaml
  - server.yaml
images:
  # Build the Dockerfile, push the image, and give its name and tag here.
  - name: xdspilot
    newName: xdspilot
    newTag: dev
