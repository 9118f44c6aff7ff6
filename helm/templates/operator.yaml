apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "torchstore.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "torchstore.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "torchstore.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "torchstore.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "torchstore.name" . }}
      enableServiceLinks: false
      {{- include "torchstore.podSettings" . | nindent 6 }}
      containers:
        - name: operator
          image: {{ include "torchstore.image" (list . "operator") }}
          env:
            - name: TORCHSTORE_IMAGES_CONTROLLER
              value: {{ include "torchstore.image" (list . "controller") }}
            - name: TORCHSTORE_IMAGES_VOLUME
              value: {{ include "torchstore.image" (list . "volume") }}
            - name: TORCHSTORE_NAMESPACES
              value: {{ join "," .Values.namespaces | quote }}
            - name: TORCHSTORE_LEASE
              value: {{ include "torchstore.name" . }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /actuator/health/readiness, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /actuator/health/liveness, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
