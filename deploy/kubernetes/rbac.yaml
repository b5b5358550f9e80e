apiVersion: v1
kind: ServiceAccount
metadata:
  name: xdspilot
---
# Granted in the whole cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot
rules:
  - apiGroups: [""]
    resources: [services, pods, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # To tell a namespace that was deleted from one that the server may not read, and to select by label.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # To check the tokens of proxies, and to go on checking them during an outage.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
---
# Granted in the server's namespace. Bind it in each --config-namespace too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot-config
rules:
  - apiGroups: [xdspilot.dev]
    resources: [envoyconfigs]
    verbs: [list, watch]
  - apiGroups: [xdspilot.dev]
    resources: [envoyconfigs/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The server asks for labelled ones only, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [list, watch]
---
# Granted in the server's namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot-replica
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  # The store that replicas share. Its Secrets are named by their content, so RBAC cannot list them.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [xdspilot-rollback]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: xdspilot
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: xdspilot}
subjects:
  - {kind: ServiceAccount, name: xdspilot}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: xdspilot-config
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: xdspilot-config}
subjects:
  - {kind: ServiceAccount, name: xdspilot}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: xdspilot-replica
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: xdspilot-replica}
subjects:
  - {kind: ServiceAccount, name: xdspilot}
