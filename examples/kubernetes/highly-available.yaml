# Outlives the loss of any one node, and keeps durable puts through a restart of everything.
apiVersion: torchstore.io/v1alpha1
kind: TorchStore
metadata:
  name: weights
spec:
  replication: 2
  controller:
    replicas: 3
    affinity:
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          - topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                app.kubernetes.io/instance: weights
                app.kubernetes.io/component: controller
  volumes:
    replicas: 3
    memory: 64Gi
    persistence:
      size: 500Gi
    resources:
      requests:
        cpu: "4"
