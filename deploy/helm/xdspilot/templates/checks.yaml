{{- /* Values that are each valid, and make no sense together. */}}
{{- with .Values }}
{{- $everywhere := has "*" .configNamespaces }}
{{- if and $everywhere .userRoles.admin }}
  {{- fail "with * in configNamespaces, userRoles.admin would let the admin of any namespace route the traffic of every proxy: set userRoles.admin=false, or choose namespaces by name or label" }}
{{- end }}
{{- if and $everywhere .configNamespaceLabels }}
  {{- fail "configNamespaceLabels can add no namespace to * in configNamespaces: give only one of them" }}
{{- end }}
{{- if ne (eq .tls.source "existing") (not (empty .tls.ca)) }}
  {{- fail "tls.source=existing and tls.ca need each other: give the CA with --set-file tls.ca=FILE" }}
{{- end }}
{{- if contains "PRIVATE KEY" (default "" .tls.ca) }}
  {{- fail "tls.ca holds a private key, and goes into a ConfigMap: give the certificate alone" }}
{{- end }}
{{- if and (ne .tls.source "cert-manager") (or .tls.issuerRef .tls.dnsNames) }}
  {{- fail "tls.issuerRef and tls.dnsNames need tls.source=cert-manager" }}
{{- end }}
{{- if hasKey (default (dict) .podLabels) "app.kubernetes.io/name" }}
  {{- fail "podLabels cannot set app.kubernetes.io/name, by which the Services find the Pods" }}
{{- end }}
{{- end }}
