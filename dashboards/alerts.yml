# Each runbook is a section of docs/monitoring.md.
groups:
  - name: torchstore
    rules:
      # A store is known by its volumes, or by a controller that was there a while ago.
      - alert: TorchStoreNoLeader
        expr: |
          (
            group by (namespace, store) (torchstore_arena_capacity_bytes)
            or group by (namespace, store) (last_over_time(torchstore_raft_leader[30m]))
          )
          unless max by (namespace, store) (torchstore_raft_leader) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No controller leads the store, so every put and get fails.
          runbook: docs/monitoring.md#torchstorenoleader

      - alert: TorchStoreVolumeAway
        expr: max by (namespace, store) (torchstore_volumes{state="away"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Volumes out of touch with the controller: {{ $value }}."
          runbook: docs/monitoring.md#torchstorevolumeaway

      - alert: TorchStoreShortOfReplicas
        expr: max by (namespace, store) (torchstore_pieces_at_risk{state="short"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pieces whose replicas are not being rebuilt: {{ $value }}."
          runbook: docs/monitoring.md#torchstoreshortofreplicas

      - alert: TorchStoreDataLost
        expr: max by (namespace, store) (torchstore_pieces_at_risk{state="lost"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pieces that no volume has: {{ $value }}."
          runbook: docs/monitoring.md#torchstoredatalost

      - alert: TorchStoreReaderBehind
        expr: count by (namespace, store) (torchstore_reader_lag_seconds > 600)
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Subscribers that have lacked a version for ten minutes: {{ $value }}."
          runbook: docs/monitoring.md#torchstorereaderbehind

      # These three wait for longer than they look back, so that one event does not raise them.
      - alert: TorchStoreFull
        expr: sum by (namespace, store) (rate(torchstore_refusals_total{code="store_full"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Puts keep finding no room.
          runbook: docs/monitoring.md#torchstorefull

      - alert: TorchStoreTransferErrors
        expr: sum by (namespace, store, transport) (rate(torchstore_transfer_errors_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Copies by {{ $labels.transport }} keep failing.
          runbook: docs/monitoring.md#torchstoretransfererrors

      - alert: TorchStoreFallingBack
        expr: sum by (namespace, store, transport) (rate(torchstore_transfer_fallbacks_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Copies keep going by {{ $labels.transport }} in place of a faster transport.
          runbook: docs/monitoring.md#torchstorefallingback
