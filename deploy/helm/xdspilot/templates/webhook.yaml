{{- if .Values.webhook.enabled }}
{{- /* A selector cannot say "or", so names and labels each get a webhook, and no namespace fits both. */}}
{{- $names := prepend (default (list) .Values.configNamespaces) .Release.Namespace | uniq }}
{{- $byName := dict "key" "kubernetes.io/metadata.name" "values" $names }}
{{- $selectors := dict "envoyconfigs" (dict) }}
{{- if not (has "*" $names) }}
  {{- $_ := set $selectors "envoyconfigs" (dict "matchExpressions" (list (merge (dict "operator" "In") $byName))) }}
{{- end }}
{{- with .Values.configNamespaceLabels }}
  {{- $_ := set $selectors "labelled.envoyconfigs" (dict "matchLabels" . "matchExpressions" (list (merge (dict "operator" "NotIn") $byName))) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: xdspilot{{ include "xdspilot.suffix" . }}
  labels:
    {{- include "xdspilot.labels" . | nindent 4 }}
  {{- if eq .Values.tls.source "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/xdspilot
  {{- end }}
webhooks:
  {{- range $name, $selector := $selectors }}
  - name: {{ $name }}.xdspilot.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    # The server holds an invalid object anyway, so nothing has to wait for it to be up.
    failurePolicy: Ignore
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    namespaceSelector: {{ toJson $selector }}
    rules:
      - {apiGroups: [xdspilot.dev], apiVersions: [v1], resources: [envoyconfigs], operations: [CREATE, UPDATE]}
    matchConditions:
      - name: the-spec-changes
        expression: oldObject == null || object.metadata.generation != oldObject.metadata.generation
    clientConfig:
      service: {namespace: {{ $.Release.Namespace | quote }}, name: xdspilot, port: 15014, path: /admission/envoyconfigs}
      {{- if ne $.Values.tls.source "cert-manager" }}
      caBundle: {{ include "xdspilot.ca" $ | b64enc }}
      {{- end }}
  {{- end }}
{{- end }}
