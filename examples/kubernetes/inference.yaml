# Follows the newest weights with a read token. It opens its port, and so is ready, once it has some.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: inference
          image: localhost/torchstore/example:0.1.0
          command: [python, inference.py]
          envFrom:
            - secretRef: {name: weights-reader}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {port: http}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
