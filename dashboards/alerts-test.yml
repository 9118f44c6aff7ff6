# For `promtool test rules`.
rule_files: [alerts.yml]

tests:
  - name: a leader is missed when none leads, and when no controller is scraped
    interval: 1m
    input_series:
      - {series: 'torchstore_raft_leader{store="led", instance="0"}', values: 0+0x60}
      - {series: 'torchstore_raft_leader{store="led", instance="1"}', values: 1x60}
      - {series: 'torchstore_arena_capacity_bytes{store="led"}', values: 9x60}
      - {series: 'torchstore_raft_leader{store="split"}', values: 1x4 0x5 1x50}
      - {series: 'torchstore_raft_leader{store="dead"}', values: 1x14 stale}
      - {series: 'torchstore_arena_capacity_bytes{store="headless"}', values: _x50 9x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: TorchStoreNoLeader}
      - eval_time: 8m
        alertname: TorchStoreNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, store: split}
            exp_annotations: &no-leader
              summary: No controller leads the store, so every put and get fails.
              runbook: docs/monitoring.md#torchstorenoleader
      - eval_time: 18m
        alertname: TorchStoreNoLeader
        exp_alerts:
          - {exp_labels: {severity: critical, store: dead}, exp_annotations: *no-leader}
      - eval_time: 55m
        alertname: TorchStoreNoLeader
        exp_alerts:
          - {exp_labels: {severity: critical, store: headless}, exp_annotations: *no-leader}

  - name: a volume may be away for a moment, and a store needs no labels
    interval: 1m
    input_series:
      - {series: 'torchstore_volumes{state="present"}', values: 3x20}
      - {series: 'torchstore_volumes{state="away"}', values: 0 1 1 0x5 2x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: TorchStoreVolumeAway}
      - {eval_time: 7m, alertname: TorchStoreVolumeAway}
      - eval_time: 12m
        alertname: TorchStoreVolumeAway
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Volumes out of touch with the controller: 2."
              runbook: docs/monitoring.md#torchstorevolumeaway

  - name: a repair may take a while, and a loss is raised soon
    interval: 1m
    input_series:
      - {series: 'torchstore_pieces_at_risk{state="short"}', values: 0 9x10 0x8 4x20}
      - {series: 'torchstore_pieces_at_risk{state="lost"}', values: 0x29 1x10}
    alert_rule_test:
      - {eval_time: 11m, alertname: TorchStoreShortOfReplicas}
      - {eval_time: 29m, alertname: TorchStoreDataLost}
      - eval_time: 38m
        alertname: TorchStoreShortOfReplicas
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Pieces whose replicas are not being rebuilt: 4."
              runbook: docs/monitoring.md#torchstoreshortofreplicas
      - eval_time: 33m
        alertname: TorchStoreDataLost
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "Pieces that no volume has: 1."
              runbook: docs/monitoring.md#torchstoredatalost

  - name: one burst raises nothing, and a steady trickle does
    interval: 1m
    input_series:
      - {series: 'torchstore_refusals_total{store="s", code="key_not_found"}', values: 0+9x60}
      - {series: 'torchstore_refusals_total{store="s", code="store_full"}', values: &burst-then-trickle 0 50x29 50+1x30}
      - {series: 'torchstore_transfer_errors_total{store="s", transport="ucx"}', values: *burst-then-trickle}
      - {series: 'torchstore_transfer_errors_total{store="s", transport="shm"}', values: 0+0x60}
      - {series: 'torchstore_transfer_fallbacks_total{store="s", transport="tcp"}', values: *burst-then-trickle}
    alert_rule_test:
      - {eval_time: 9m, alertname: TorchStoreFull}
      - {eval_time: 9m, alertname: TorchStoreTransferErrors}
      - {eval_time: 9m, alertname: TorchStoreFallingBack}
      - {eval_time: 25m, alertname: TorchStoreFull}
      - {eval_time: 25m, alertname: TorchStoreTransferErrors}
      - {eval_time: 25m, alertname: TorchStoreFallingBack}
      - eval_time: 50m
        alertname: TorchStoreFull
        exp_alerts:
          - exp_labels: {severity: warning, store: s}
            exp_annotations:
              summary: Puts keep finding no room.
              runbook: docs/monitoring.md#torchstorefull
      - eval_time: 50m
        alertname: TorchStoreTransferErrors
        exp_alerts:
          - exp_labels: {severity: warning, store: s, transport: ucx}
            exp_annotations:
              summary: Copies by ucx keep failing.
              runbook: docs/monitoring.md#torchstoretransfererrors
      - eval_time: 50m
        alertname: TorchStoreFallingBack
        exp_alerts:
          - exp_labels: {severity: warning, store: s, transport: tcp}
            exp_annotations:
              summary: Copies keep going by tcp in place of a faster transport.
              runbook: docs/monitoring.md#torchstorefallingback

  - name: a reader may finish a long rollout before it updates
    interval: 1m
    input_series:
      - {series: 'torchstore_reader_lag_seconds{reader="busy"}', values: 0+60x8 0+60x8}
      - {series: 'torchstore_reader_lag_seconds{reader="stuck"}', values: 0+60x17}
    alert_rule_test:
      - {eval_time: 10m, alertname: TorchStoreReaderBehind}
      - eval_time: 14m
        alertname: TorchStoreReaderBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Subscribers that have lacked a version for ten minutes: 1."
              runbook: docs/monitoring.md#torchstorereaderbehind
