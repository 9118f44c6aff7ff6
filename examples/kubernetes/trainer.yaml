# Trains, and publishes its weights to the store "weights" after each step. See the Dockerfile.
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  template:
    spec:
      restartPolicy: OnFailure
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: localhost/torchstore/example:0.1.0
          command: [python3, trainer.py]
          args: [HuggingFaceTB/SmolLM2-135M-Instruct, --steps=20]
          envFrom:
            - secretRef: {name: weights-client}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
