{{- define "torchstore.name" -}}
{{ printf "%s-operator" .Release.Name }}
{{- end }}

{{/* For objects of the whole cluster, where releases of one name may meet. */}}
{{- define "torchstore.uniqueName" -}}
{{ printf "%s-%s" (include "torchstore.name" .) .Release.Namespace }}
{{- end }}

{{- define "torchstore.selector" -}}
app.kubernetes.io/name: torchstore-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "torchstore.labels" -}}
{{ include "torchstore.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the context and the image's name. */}}
{{- define "torchstore.image" -}}
{{- $root := first . }}
{{- $tag := $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- $registry := regexReplaceAll "^[a-z]+://|/+$" $root.Values.image.registry "" }}
{{- printf "%s/%s:%s" $registry (last .) $tag | quote }}
{{- end }}

{{- define "torchstore.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "torchstore.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "torchstore.storeNamespace" -}}
{{ .Values.store.namespace | default (first .Values.namespaces) | default .Release.Namespace }}
{{- end }}

{{/* Of the chart's own pods. */}}
{{- define "torchstore.podSettings" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
priorityClassName: {{ quote .Values.priorityClassName }}
{{- end }}
