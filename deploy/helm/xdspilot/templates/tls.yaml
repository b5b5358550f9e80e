{{- $tls := .Values.tls }}
{{- if eq $tls.source "generated" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: xdspilot-tls
  {{- include "xdspilot.metadata" . | nindent 2 }}
  annotations:
    # Proxies go on trusting this CA after an uninstall.
    helm.sh/resource-policy: keep
type: kubernetes.io/tls
data:
  {{- include "xdspilot.generated" . | nindent 2 }}
{{- end }}

{{- if ne $tls.source "cert-manager" }}
---
# For proxies, which must not be given the Secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: xdspilot-ca
  {{- include "xdspilot.metadata" . | nindent 2 }}
data:
  ca.crt: {{ include "xdspilot.ca" . | quote }}
{{- else }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: xdspilot
  {{- include "xdspilot.metadata" . | nindent 2 }}
spec:
  secretName: xdspilot-tls
  commonName: xdspilot
  dnsNames: {{ concat (include "xdspilot.dnsNames" . | fromYamlArray) (default (list) $tls.dnsNames) | toJson }}
  usages: [digital signature, key encipherment, server auth]
  issuerRef: {{ $tls.issuerRef | default (dict "kind" "Issuer" "name" "xdspilot") | toJson }}
{{- if not $tls.issuerRef }}
---
# A CA that outlives many certificates, so that a renewal changes nothing for proxies.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: xdspilot-ca
  {{- include "xdspilot.metadata" . | nindent 2 }}
spec:
  isCA: true
  secretName: xdspilot-ca
  commonName: xdspilot CA
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: xdspilot-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: xdspilot-self-signed
  {{- include "xdspilot.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: xdspilot
  {{- include "xdspilot.metadata" . | nindent 2 }}
spec:
  ca: {secretName: xdspilot-ca}
{{- end }}
{{- end }}
