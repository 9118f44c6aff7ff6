# What `helm test` runs, on the store that `store` names, whoever made that.
apiVersion: v1
kind: Pod
metadata:
  name: {{ printf "%s-doctor" .Release.Name | quote }}
  namespace: {{ include "torchstore.storeNamespace" . | quote }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- include "torchstore.podSettings" . | nindent 2 }}
  containers:
    - name: doctor
      image: {{ include "torchstore.image" (list . "controller") }}
      args: [doctor, --cluster]
      envFrom:
        - secretRef: {name: {{ printf "%s-client" .Values.store.name | quote }}}
      env:
        - {name: TORCHSTORE_TOKEN, value: ""}
        - {name: TORCHSTORE_TOKEN_FILE, value: /etc/torchstore/tokens/admin}
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 1Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        - {name: tokens, mountPath: /etc/torchstore/tokens}
  volumes:
    - {name: tmp, emptyDir: {}}
    - name: tokens
      secret: {secretName: {{ printf "%s-tokens" .Values.store.name | quote }}}
