{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: xdspilot
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (dict) (default (dict) .labels) (include "xdspilot.labels" $ | fromYaml) | toJson }}
spec:
  # Both Services lead to the same Pods, which must be scraped once.
  selector:
    matchLabels: {app.kubernetes.io/name: xdspilot, app.kubernetes.io/component: replicas}
  jobLabel: app.kubernetes.io/name
  endpoints:
    - {port: http, path: /metrics, interval: {{ .interval | quote }}}
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: xdspilot
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (dict) (default (dict) .labels) (include "xdspilot.labels" $ | fromYaml) | toJson }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: xdspilot-dashboard
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (dict) (default (dict) .labels) (include "xdspilot.labels" $ | fromYaml) | toJson }}
data:
  xdspilot.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
