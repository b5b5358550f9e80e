{{- if .Values.gateway.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: xdspilot-gateway{{ include "xdspilot.suffix" . }}
  labels:
    {{- include "xdspilot.labels" . | nindent 4 }}
rules:
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gatewayclasses, gateways, listenersets, httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, referencegrants, backendtlspolicies]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources:
      - gatewayclasses/status
      - gateways/status
      - listenersets/status
      - httproutes/status
      - grpcroutes/status
      - tlsroutes/status
      - tcproutes/status
      - udproutes/status
      - backendtlspolicies/status
    verbs: [patch]
  # The server asks only for Secrets of the type kubernetes.io/tls, but RBAC cannot say so.
  - apiGroups: [""]
    resources: [namespaces, secrets, configmaps]
    verbs: [list, watch]
  # The Envoys of each Gateway.
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
{{- include "xdspilot.binding" (list . "xdspilot-gateway" "*") }}
---
# The last good specs of routes whose edits have halted.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: xdspilot-gateway
  {{- include "xdspilot.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: xdspilot-gateway
  {{- include "xdspilot.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: xdspilot-gateway}
subjects:
  - {kind: ServiceAccount, name: xdspilot, namespace: {{ .Release.Namespace | quote }}}
{{- with .Values.gateway.className }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ . | quote }}
  labels:
    {{- include "xdspilot.labels" $ | nindent 4 }}
spec:
  controllerName: xdspilot.dev/gateway
{{- end }}
{{- end }}
