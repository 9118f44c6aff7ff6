# A volume on each GPU node, with memory on the GPUs that trainers and engines use. Pods that mount
# status.nodeLocal sync by cuda-ipc on their node, and nodes exchange pieces by RDMA.
apiVersion: torchstore.io/v1alpha1
kind: TorchStore
metadata:
  name: weights
spec:
  volumes:
    perNode: true
    nodeSelector:
      nvidia.com/gpu.present: "true"
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists}
    memory: 64Gi
    nodeLocal: true
    gpu:
      mode: Shared
      memory: 20Gi
    rdma:
      resource: rdma/hca
      # RoCE needs a NetworkAttachmentDefinition, for the ports' addresses. InfiniBand does not.
      network: roce
