image:
  # What was given to `./torchstore images`.
  registry: localhost/torchstore
  # By default, the chart's appVersion. Stores that name no image follow it, by a rolling upgrade.
  # Quote one that looks like a number, or pass it with --set-string.
  tag: ""
  # For the operator's own pod. A store names its own.
  pullSecrets: []

# The namespaces whose stores the operator runs. It has no rights in others. Empty means all.
namespaces: []

# One leads, and the others stand by.
replicas: 1
resources:
  requests: {cpu: 50m, memory: 256Mi}
  limits: {memory: 512Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""

crds:
  # The CRD is upgraded with the chart, and outlives it. Only one release in a cluster installs it.
  install: true

rbac:
  # Stores with `perNode` need it, and it shows a GPU that no writer can share.
  # It is the only right beyond `namespaces`.
  listNodes: true

# The first two need the Prometheus Operator. `labels` are those by which they are selected.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}

# A first store, which outlives the chart. `helm test` examines the one of that name, enabled or not.
store:
  enabled: false
  name: weights
  # By default the first of `namespaces`, or else the release's.
  namespace: ""
  spec: {}
