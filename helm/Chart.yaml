apiVersion: v2
name: torchstore
description: The operator of TorchStore, a distributed tensor store for PyTorch weights
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [pytorch, gpu, rdma, reinforcement-learning]
