# Scrapes one store. List the HTTP port of its controller and of each volume, or of `serve`.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: torchstore
    metrics_path: /actuator/prometheus
    # A read token. Leave this out if the store runs with --open-metrics or --allow-anonymous.
    authorization:
      credentials_file: read-token
    static_configs:
      - targets: ["127.0.0.1:7701"]
        labels: {namespace: default, store: weights}
