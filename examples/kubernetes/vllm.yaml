# vLLM's own server, which starts from the store's newest weights and follows them, with a read
# token. It is ready only while it holds a whole version. See the Dockerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      # The variables of a Service named vllm would pass for vLLM's own settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vllm
          image: localhost/torchstore/example:0.1.0
          command: [vllm, serve]
          args:
            - HuggingFaceTB/SmolLM2-135M-Instruct
            - --load-format=torchstore
            - --weight-transfer-config.backend=torchstore
            - --middleware=torchstore.integrations.vllm.Follower
          envFrom:
            - secretRef: {name: weights-reader}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {port: http, path: /torchstore}
            periodSeconds: 2
            timeoutSeconds: 10
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
