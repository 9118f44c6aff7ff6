{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ printf "%s-stores" .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.podMonitor.labels (include "torchstore.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  namespaceSelector: {{ ternary (dict "any" true) (dict "matchNames" .Values.namespaces) (empty .Values.namespaces) | toJson }}
  selector:
    matchLabels: {app.kubernetes.io/managed-by: torchstore-operator}
  podMetricsEndpoints:
    - port: http
      path: /actuator/prometheus
      # A store's certificate does not name its pods' addresses. No token is sent.
      tlsConfig: {insecureSkipVerify: true}
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_instance], targetLabel: store}
        - {sourceLabels: [__meta_kubernetes_pod_label_torchstore_io_scheme], regex: (https), targetLabel: __scheme__}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ printf "%s-alerts" .Release.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.alerts.labels (include "torchstore.labels" . | fromYaml) | toYaml | nindent 4 }}
spec: {{ .Files.Get "files/alerts.json" }}
{{- end }}
{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard-%s" $.Release.Name (base $path | trimSuffix ".json") }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- merge (dict) $.Values.dashboards.labels (include "torchstore.labels" $ | fromYaml) | toYaml | nindent 4 }}
data:
  {{ printf "torchstore-%s" (base $path) }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- end }}
