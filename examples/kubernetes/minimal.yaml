# Three controllers and one volume of 2Gi, all in memory.
apiVersion: torchstore.io/v1alpha1
kind: TorchStore
metadata:
  name: weights
spec: {}
