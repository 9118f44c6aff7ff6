{{- if .Values.store.enabled }}
{{- $namespace := include "torchstore.storeNamespace" . }}
{{- if and .Values.namespaces (not (has $namespace .Values.namespaces)) }}
{{- fail (printf "store.namespace is %s, which the operator would not watch: add it to namespaces" $namespace) }}
{{- end }}
apiVersion: torchstore.io/v1alpha1
kind: TorchStore
metadata:
  name: {{ quote .Values.store.name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "torchstore.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    {{- if not (.Capabilities.APIVersions.Has "torchstore.io/v1alpha1") }}
    # Helm cannot read a kind before its CRD is there. The next upgrade adopts what the hook made.
    helm.sh/hook: post-install
    meta.helm.sh/release-name: {{ quote .Release.Name }}
    meta.helm.sh/release-namespace: {{ quote .Release.Namespace }}
    {{- end }}
spec: {{ toJson .Values.store.spec }}
{{- end }}
