# Generated from the operator's types by scripts/crds.py.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: torchstores.torchstore.io
spec:
  group: torchstore.io
  names:
    kind: TorchStore
    plural: torchstores
    shortNames:
    - tstore
    singular: torchstore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .status.controllersUp
      name: Controllers
      priority: 0
      type: string
    - jsonPath: .status.volumesUp
      name: Volumes
      priority: 0
      type: string
    - jsonPath: .status.keys
      name: Keys
      priority: 0
      type: integer
    - jsonPath: .status.used
      name: Used
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    - jsonPath: .status.leader
      name: Leader
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'A distributed tensor store: its controllers, and the volumes that hold the bytes.'
        properties:
          spec:
            default: {}
            properties:
              controller:
                default: {}
                description: The pods that know keys and versions.
                properties:
                  affinity:
                    description: As in a pod. By default the pods prefer different nodes.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  type: integer
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  type: object
                                weight:
                                  type: integer
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  type: object
                                weight:
                                  type: integer
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              type: object
                            type: array
                        type: object
                    type: object
                  extraArgs:
                    description: Further options of the `torchstore` command, such as `--log-format=json`.
                    items:
                      type: string
                    type: array
                  image:
                    description: By default, the one that the chart names.
                    pattern: ^\S+$
                    type: string
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  persistence:
                    description: Keeps the catalog on claims. If volumes have claims, it is 4Gi of their
                      class by default.
                    properties:
                      size:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Of each claim. A claim grows if its class allows, and never shrinks.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a size of at least 16Mi and under 1Pi, such as 512Mi or 8Gi (with
                            no B at the end; a small m means a thousandth)
                          rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('16Mi'))
                            && quantity(string(self)).isLessThan(quantity('1Pi'))
                      storageClassName:
                        description: For claims yet to be made. By default, the cluster's.
                        type: string
                    required:
                    - size
                    type: object
                  podTemplate:
                    description: A pod's `metadata` and `spec`, laid over the operator's. The container
                      is named `torchstore`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  priorityClassName:
                    description: As in a pod.
                    type: string
                  replicas:
                    default: 3
                    description: 1, 3, 5 or 7. To change it to or from 1, the controllers need claims.
                    type: integer
                    x-kubernetes-validations:
                    - message: 'controllers decide by majority, so their number must be odd: choose 1,
                        3, 5 or 7'
                      rule: self in [1, 3, 5, 7]
                  resources:
                    description: Each request or limit given here takes the place of the operator's.
                    properties:
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
              diskPolicy:
                default: Retain
                description: What becomes of the store's disks when it is deleted, or loses `persistence`.
                enum:
                - Delete
                - Retain
                type: string
              imagePullSecrets:
                description: Names of Secrets for pulling the images.
                items:
                  type: string
                type: array
              keepVersions:
                default: 2
                description: The most versions kept of a key, besides pinned ones.
                maximum: 1000000.0
                minimum: 1.0
                type: integer
              networkPolicy:
                default: {}
                description: Who may connect.
                properties:
                  clients:
                    description: Further clients, as in a NetworkPolicy's `from`.
                    items:
                      properties:
                        ipBlock:
                          properties:
                            cidr:
                              type: string
                            except:
                              items:
                                type: string
                              type: array
                          type: object
                        namespaceSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                        podSelector:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              type: object
                          type: object
                      type: object
                    type: array
                  enabled:
                    default: true
                    description: Makes a NetworkPolicy that closes every port but HTTP to other namespaces.
                    type: boolean
                type: object
              openMetrics:
                default: true
                description: Serves metrics to those who have no token, as the chart's PodMonitor needs.
                type: boolean
              replication:
                default: 1
                description: How many volumes hold each piece.
                maximum: 8.0
                minimum: 1.0
                type: integer
              restoreFrom:
                description: Starts on the disks that a deleted store of this name left, by their `torchstore.io/id`
                  label.
                maxLength: 8
                pattern: ^[0-9a-z]{8}$
                type: string
              tls:
                description: Turns TLS on for every TCP port. It cannot be added or removed later.
                properties:
                  secretName:
                    description: A Secret with `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes
                      it.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - secretName
                type: object
              trustReaders:
                default: false
                description: Gives the read token cuda-ipc and ucx handles, by which it could also write.
                type: boolean
              volumes:
                default: {}
                description: The pods that hold the bytes.
                properties:
                  affinity:
                    description: As in a pod. By default the pods prefer different nodes.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  type: integer
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  type: object
                                weight:
                                  type: integer
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  type: object
                                weight:
                                  type: integer
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              type: object
                            type: array
                        type: object
                    type: object
                  extraArgs:
                    description: Further options of the `torchstore` command, such as `--log-format=json`.
                    items:
                      type: string
                    type: array
                  gpu:
                    description: Gives each volume memory on GPUs.
                    properties:
                      claimName:
                        description: 'For `Claim`: a ResourceClaim, which trainers can name too.'
                        type: string
                      claimTemplateName:
                        description: 'For `Claim`: a ResourceClaimTemplate, for a claim of each volume''s
                          own.'
                        type: string
                      count:
                        description: 'For `Exclusive`: how many GPUs. By default, one.'
                        maximum: 64.0
                        minimum: 1.0
                        type: integer
                      devices:
                        description: 'For `Shared`: indexes or UUIDs. By default, all of the node''s.'
                        items:
                          anyOf:
                          - type: integer
                          - type: string
                          x-kubernetes-int-or-string: true
                        maxItems: 64
                        minItems: 1
                        type: array
                      memory:
                        anyOf:
                        - type: integer
                        - type: string
                        default: 8Gi
                        description: The most that a volume takes on each of its GPUs.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a size of at least 16Mi and under 1Pi, such as 512Mi or 8Gi (with
                            no B at the end; a small m means a thousandth)
                          rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('16Mi'))
                            && quantity(string(self)).isLessThan(quantity('1Pi'))
                      mode:
                        default: Exclusive
                        description: '`Exclusive` requests `nvidia.com/gpu`. `Shared` requests nothing,
                          and names the devices. `Claim` uses a ResourceClaim.'
                        enum:
                        - Claim
                        - Exclusive
                        - Shared
                        type: string
                      runtimeClassName:
                        description: By default `nvidia` for `Shared`, and otherwise none.
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: 'only the mode Shared names devices: remove devices, or set mode to Shared'
                      rule: self.mode == 'Shared' || !has(self.devices)
                    - message: 'only the mode Exclusive has a count: remove count, or set mode to Exclusive'
                      rule: self.mode == 'Exclusive' || !has(self.count)
                    - message: the mode Claim needs one of claimName and claimTemplateName
                      rule: self.mode != 'Claim' || has(self.claimName) != has(self.claimTemplateName)
                    - message: 'only the mode Claim names a claim: remove it, or set mode to Claim'
                      rule: self.mode == 'Claim' || !has(self.claimName) && !has(self.claimTemplateName)
                  image:
                    description: By default, the one that the chart names.
                    pattern: ^\S+$
                    type: string
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 2Gi
                    description: Each volume's host memory. The pod asks for a little over 1Gi more.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: write a size of at least 16Mi and under 1Pi, such as 512Mi or 8Gi (with
                        no B at the end; a small m means a thousandth)
                      rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('16Mi'))
                        && quantity(string(self)).isLessThan(quantity('1Pi'))
                  nodeLocal:
                    default: false
                    description: Offers `shm` and `cuda-ipc` to other pods on the node. It needs a hostPath.
                    type: boolean
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  perNode:
                    default: false
                    description: One volume on each node that `nodeSelector` and `tolerations` allow.
                    type: boolean
                  persistence:
                    description: Gives each volume a disk.
                    properties:
                      size:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Of each claim. A claim grows if its class allows, and never shrinks.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a size of at least 16Mi and under 1Pi, such as 512Mi or 8Gi (with
                            no B at the end; a small m means a thousandth)
                          rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('16Mi'))
                            && quantity(string(self)).isLessThan(quantity('1Pi'))
                      storageClassName:
                        description: For claims yet to be made. By default, the cluster's.
                        type: string
                    required:
                    - size
                    type: object
                  podTemplate:
                    description: A pod's `metadata` and `spec`, laid over the operator's. The container
                      is named `torchstore`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  priorityClassName:
                    description: As in a pod.
                    type: string
                  rdma:
                    description: Gives each volume RDMA devices.
                    properties:
                      count:
                        description: How many each volume asks for. By default one, which under SR-IOV
                          or EFA is one NIC.
                        maximum: 64.0
                        minimum: 1.0
                        type: integer
                      network:
                        description: NetworkAttachmentDefinitions, each as `NAME` or `NAMESPACE/NAME`,
                          with commas between.
                        type: string
                      resource:
                        description: The device plugin's resource, such as `rdma/hca`.
                        maxLength: 317
                        type: string
                        x-kubernetes-validations:
                        - message: write the resource as the nodes list it, such as rdma/hca
                          rule: self.matches('^[-a-z0-9.]+/[-A-Za-z0-9_.]+$')
                    required:
                    - resource
                    type: object
                  replicas:
                    default: 1
                    description: How many volumes there are. `kubectl scale` sets it.
                    maximum: 1024.0
                    minimum: 1.0
                    type: integer
                  resources:
                    description: Each request or limit given here takes the place of the operator's.
                    properties:
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  terminationGracePeriodSeconds:
                    default: 300
                    description: How long an evicted volume has to hand over what it holds.
                    maximum: 86400.0
                    minimum: 30.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: 'with perNode the nodes decide how many volumes there are: remove replicas
                    or perNode'
                  rule: '!self.?perNode.orValue(false) || self.replicas == 1'
                - message: 'perNode picks nodes by nodeSelector and tolerations: remove affinity'
                  rule: '!self.?perNode.orValue(false) || !has(self.affinity)'
                - message: 'one claim''s GPUs are on one node: with perNode, use the mode Shared'
                  rule: '!self.?perNode.orValue(false) || !self.?gpu.?claimName.hasValue()'
            type: object
            x-kubernetes-validations:
            - fieldPath: .replication
              messageExpression: '''each replica needs a volume of its own: raise spec.volumes.replicas
                to %d, or lower spec.replication''.format([self.replication])'
              rule: '!has(self.volumes) || self.volumes.perNode || self.replication <= self.volumes.replicas'
            - fieldPath: .controller.replicas
              message: 'a lone controller''s pod is replaced in this change, and would lose the catalog:
                add spec.controller.persistence'
              rule: '!has(self.controller) || (self.controller.replicas == 1) == (oldSelf.controller.replicas
                == 1) || has(self.controller.persistence) || has(self.volumes.persistence)'
            - fieldPath: .tls
              message: 'TLS cannot be turned on or off in a running store: make a new store'
              rule: has(self.tls) == has(oldSelf.tls)
            - fieldPath: .restoreFrom
              message: 'it can be set only when the store is made: delete the store and apply it again'
              rule: 'has(self.restoreFrom) ? has(oldSelf.restoreFrom) && self.restoreFrom == oldSelf.restoreFrom
                : !has(oldSelf.restoreFrom)'
          status:
            properties:
              address:
                description: The controllers, for `TORCHSTORE_ADDRESS`.
                type: string
              clientSecret:
                description: The Secret that gives a pod the address and a write token, by `envFrom`.
                type: string
              conditions:
                description: '`Ready`, `Available` and `Degraded`.'
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  type: object
                type: array
              controllers:
                description: How many controllers the group had when it last answered.
                type: integer
              controllersUp:
                description: Such as `2/3`.
                type: string
              keys:
                description: Keys that hold a version.
                type: integer
              leader:
                description: The pod of the controller that leads.
                type: string
              nodeLocal:
                description: What a pod adds to reach a `nodeLocal` volume.
                properties:
                  volume:
                    description: For the pod's `volumes`.
                    properties:
                      hostPath:
                        properties:
                          path:
                            type: string
                          type:
                            type: string
                        type: object
                      name:
                        type: string
                    type: object
                  volumeMount:
                    description: For the container's `volumeMounts`.
                    properties:
                      mountPath:
                        type: string
                      name:
                        type: string
                      readOnly:
                        type: boolean
                    type: object
                type: object
              observedGeneration:
                description: The generation of the spec that this describes.
                type: integer
              replicas:
                description: How many volume pods there are.
                type: integer
              selector:
                description: Their labels.
                type: string
              storeId:
                description: It changes if the catalog is lost and the store starts anew.
                type: string
              used:
                description: The share of all volumes' room that is in use.
                type: string
              volumes:
                description: Each volume.
                items:
                  properties:
                    capacityBytes:
                      description: Of its host memory, or of its disk if that is larger.
                      type: integer
                    gpus:
                      description: Each GPU's UUID, room and use.
                      items:
                        properties:
                          capacityBytes:
                            type: integer
                          usedBytes:
                            type: integer
                          uuid:
                            type: string
                        type: object
                      type: array
                    name:
                      description: Its pod, and its id in the store.
                      type: string
                    node:
                      description: Where it runs.
                      type: string
                    state:
                      description: '`UP`, `DRAINING`, `DRAINED`, `AWAY`, or `UNKNOWN` until the store
                        lists it.'
                      type: string
                    transports:
                      description: Those that clients can use.
                      items:
                        type: string
                      type: array
                    usedBytes:
                      description: Of that room.
                      type: integer
                  type: object
                type: array
              volumesUp:
                description: Such as `3/4`.
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name is too long for the names of its pods: shorten it to 48 characters'
          rule: self.metadata.name.size() <= 48
        - message: 'metadata.name also names a Service: start it with a letter, and leave out dots'
          rule: self.metadata.name.matches('^[a-z][-a-z0-9]*$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.volumes.replicas
        statusReplicasPath: .status.replicas
      status: {}
