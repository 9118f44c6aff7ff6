{{- $name := include "torchstore.name" . }}
{{- $unique := include "torchstore.uniqueName" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "torchstore.labels" . | nindent 4 }}

{{- define "torchstore.storeRules" }}
- {apiGroups: [torchstore.io], resources: [torchstores], verbs: [get, list, watch]}
- {apiGroups: [torchstore.io], resources: [torchstores/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods, services, persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch]}
- {apiGroups: [""], resources: [events], verbs: [list, create]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
{{- end }}

{{- /* Each grant is a name, a namespace or "" for the cluster, and rules. */}}
{{- $storeRules := include "torchstore.storeRules" . | fromYamlArray }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") }}
{{- $grants := list (list (print $name "-lease") .Release.Namespace (list
      (merge (dict "verbs" (list "create")) $leases)
      (merge (dict "verbs" (list "get" "update" "patch") "resourceNames" (list $name)) $leases))) }}
{{- range .Values.namespaces | default (list "") }}
{{- $grants = append $grants (list $unique . $storeRules) }}
{{- end }}
{{- if .Values.rbac.listNodes }}
{{- $nodes := dict "apiGroups" (list "") "resources" (list "nodes") "verbs" (list "list") }}
{{- $grants = append $grants (list (print $unique "-nodes") "" (list $nodes)) }}
{{- end }}

{{- range $grant := $grants }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index $grant 1)) }}
{{- range list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ first $grant }}
  {{- with index $grant 1 }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "torchstore.labels" $ | nindent 4 }}
{{- if eq . $kind }}
rules: {{- last $grant | toYaml | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ first $grant }}}
{{ include "torchstore.subjects" $ }}
{{- end }}
{{- end }}
{{- end }}
