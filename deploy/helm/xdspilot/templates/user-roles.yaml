{{- if .Values.userRoles.view }}
---
# A reader also sees any private key that is written inline. Keep keys in Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot-view{{ include "xdspilot.suffix" . }}
  labels:
    {{- include "xdspilot.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [xdspilot.dev]
    resources: [envoyconfigs]
    verbs: [get, list, watch]
{{- end }}
{{- if .Values.userRoles.admin }}
---
# It leaves out the status: the server trusts the spec in lastAccepted to have passed its checks.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot-admin{{ include "xdspilot.suffix" . }}
  labels:
    {{- include "xdspilot.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [xdspilot.dev]
    resources: [envoyconfigs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
{{- end }}
