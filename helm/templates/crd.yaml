{{- if .Values.crds.install }}
{{- $crd := .Files.Get "files/crd.json" | fromJson }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- end }}
