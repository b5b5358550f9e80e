{{/*
A namespace has one installation, so its objects have the fixed names that the docs and the server's
defaults use. Objects of the whole cluster get this suffix, so that installations do not clash.
*/}}
{{- define "xdspilot.suffix" -}}
{{ if ne .Release.Namespace "xdspilot" }}.{{ .Release.Namespace }}{{ end }}
{{- end }}

{{- define "xdspilot.labels" -}}
app.kubernetes.io/name: xdspilot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The namespace and the labels, for the metadata of an object in the release's namespace. */}}
{{- define "xdspilot.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "xdspilot.labels" . | nindent 2 }}
{{- end }}

{{/* Takes (list $ ROLE NAMESPACE), and grants a ClusterRole to the server there; * is everywhere. */}}
{{- define "xdspilot.binding" -}}
{{- $root := index . 0 }}
{{- $role := print (index . 1) (include "xdspilot.suffix" $root) }}
{{- $namespace := index . 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if eq $namespace "*" }}Cluster{{ end }}RoleBinding
metadata:
  name: {{ $role }}
  {{- if ne $namespace "*" }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  labels:
    {{- include "xdspilot.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: xdspilot, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{- define "xdspilot.dnsNames" -}}
[xdspilot.{{ .Release.Namespace }}.svc, xdspilot-replicas.{{ .Release.Namespace }}.svc]
{{- end }}

{{/*
The data of the Secret xdspilot-tls, as YAML. Several templates need the same certificate, so it is
made once and kept in the context. One that the cluster has is never replaced: proxies hold its CA.
*/}}
{{- define "xdspilot.generated" -}}
{{- if not (hasKey .Values.tls "data") }}
  {{- $secret := lookup "v1" "Secret" .Release.Namespace "xdspilot-tls" }}
  {{- if dig "metadata" "annotations" "cert-manager.io/certificate-name" "" $secret }}
    {{- fail "the Secret xdspilot-tls is cert-manager's, and with tls.source=generated nothing would renew it; delete its Certificate and the Secret first" }}
  {{- end }}
  {{- $data := $secret.data }}
  {{- if not $data }}
    {{- $ca := genCA "xdspilot CA" 3650 }}
    {{- $cert := genSignedCert "xdspilot" nil (include "xdspilot.dnsNames" . | fromYamlArray) 3650 $ca }}
    {{- $data = dict "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) "ca.crt" (b64enc $ca.Cert) }}
  {{- end }}
  {{- /* The certificate of deploy/kubernetes/create-certificate is its own CA. */}}
  {{- $_ := set .Values.tls "data" (merge $data (dict "ca.crt" (get $data "tls.crt"))) }}
{{- end }}
{{- toYaml .Values.tls.data }}
{{- end }}

{{/* The CA as PEM, unless cert-manager keeps it. */}}
{{- define "xdspilot.ca" -}}
{{- if eq .Values.tls.source "generated" }}
  {{- get (include "xdspilot.generated" . | fromYaml) "ca.crt" | b64dec }}
{{- else }}
  {{- .Values.tls.ca }}
{{- end }}
{{- end }}

{{/* The arguments of the server, as a YAML list. */}}
{{- define "xdspilot.args" -}}
{{- $args := list "serve" "--kube" "--xds-addr=:15010" "--http-addr=:15014" "--state-dir=/var/lib/xdspilot/state"
  "--tls-cert=/etc/xdspilot/tls/tls.crt" "--tls-key=/etc/xdspilot/tls/tls.key" "--token-audience=xdspilot"
  (printf "--allow-proxy=system:serviceaccount:%s:*" .Release.Namespace) }}
{{- with .Values }}
  {{- $labels := list }}
  {{- range $key, $value := .configNamespaceLabels }}
    {{- $labels = append $labels (printf "%s=%s" $key $value) }}
  {{- end }}
  {{- range $flag, $values := dict
    "allow-proxy" .allow.proxies "allow-read" .allow.read "allow-change" .allow.change
    "config-namespace" .configNamespaces "config-namespace-selector" (list (join "," $labels))
    "service-namespace" .serviceNamespaces
    "rollout" (list (join "," .rollout.waves)) "rollout-pause" (list .rollout.pause)
    "rollout-low-traffic" (list .rollout.lowTraffic) "rollout-check" .rollout.checks }}
    {{- range compact (default (list) $values) }}
      {{- $args = append $args (printf "--%s=%s" $flag .) }}
    {{- end }}
  {{- end }}
  {{- if .gateway.enabled }}
    {{- $args = concat $args (list "--gateway=true" "--gateway-ca=/etc/xdspilot/ca/ca.crt") }}
  {{- end }}
  {{- if .webhook.enabled }}
    {{- $args = append $args "--webhook" }}
  {{- end }}
  {{- toYaml (concat $args (default (list) .extraArgs)) }}
{{- end }}
{{- end }}
