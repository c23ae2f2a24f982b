# Used as it is by Compose and by `dask-vitals up`. Both supply their own site/ folder.
global:
  scrape_interval: 2s
  scrape_timeout: 2s
  evaluation_interval: 2s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - file_sd_configs:
        - files: [site/alertmanager.json]

scrape_configs:
  - job_name: dask-vitals
    file_sd_configs:
      - files: [site/exporters.json]
        refresh_interval: 10s

  # The token goes over TLS only.
  - job_name: dask-vitals-tls
    scheme: https
    authorization:
      credentials_file: site/token
    file_sd_configs:
      - files: [site/exporters-tls.json]
        refresh_interval: 10s

  # What older exporters have pushed, under their own names. It has a target only if VITALS_PUSH_TOKEN is set.
  - job_name: dask-vitals-push
    metrics_path: /pushed
    honor_labels: true
    scrape_interval: 4s
    scrape_timeout: 4s
    file_sd_configs:
      - files: [site/relay.json]
        refresh_interval: 10s

  - job_name: alertmanager
    scrape_interval: 10s
    file_sd_configs:
      - files: [site/alertmanager.json]
    metric_relabel_configs:
      - source_labels: [__name__]
        regex: alertmanager_notification.*_total
        action: keep
