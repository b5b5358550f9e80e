{{- /* Helm never upgrades what is in crds/, so this is a template. Deleting it would delete every EnvoyConfig. */}}
{{- if .Values.crd.install }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $_ := set (required "files/crd.yaml is no CRD: check out the repository with symbolic links" $crd.metadata) "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- toYaml $crd }}
{{- end }}
