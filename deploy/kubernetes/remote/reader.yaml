apiVersion: v1
kind: Namespace
metadata:
  name: xdspilot
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: xdspilot-remote
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot-remote
rules:
  - apiGroups: [""]
    resources: [services, pods, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: xdspilot-remote
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: xdspilot-remote}
subjects:
  - {kind: ServiceAccount, name: xdspilot-remote}
