apiVersion: v1
kind: ServiceAccount
metadata:
  name: xdspilot
  {{- include "xdspilot.metadata" . | nindent 2 }}
---
# Granted in the whole cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot{{ include "xdspilot.suffix" . }}
  labels:
    {{- include "xdspilot.labels" . | nindent 4 }}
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
# Granted in each namespace whose EnvoyConfigs count.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot-config{{ include "xdspilot.suffix" . }}
  labels:
    {{- include "xdspilot.labels" . | nindent 4 }}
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
  name: xdspilot-replica{{ include "xdspilot.suffix" . }}
  labels:
    {{- include "xdspilot.labels" . | nindent 4 }}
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
{{- include "xdspilot.binding" (list . "xdspilot" "*") }}
{{- include "xdspilot.binding" (list . "xdspilot-replica" .Release.Namespace) }}
{{- /* A namespace can get its label at any time, and RBAC cannot select by label. */}}
{{- $namespaces := prepend (default (list) .Values.configNamespaces) .Release.Namespace | uniq }}
{{- if or (has "*" $namespaces) .Values.configNamespaceLabels }}
  {{- $namespaces = list .Release.Namespace "*" }}
{{- end }}
{{- range $namespaces }}
  {{- include "xdspilot.binding" (list $ "xdspilot-config" .) }}
{{- end }}
