# Used as it is by Compose and by `dask-vitals up`. Both supply their own site/ folder.
global:
  scrape_interval: 2s
  scrape_timeout: 2s
  evaluation_interval: 2s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - basic_auth: &login {username: vitals, password_file: site/password}
      file_sd_configs:
        - files: [site/alertmanager.json]

scrape_configs:
  # The stack's own exporter. No other gets the password.
  - job_name: dask-vitals-stack
    basic_auth: *login
    file_sd_configs:
      - files: [site/stack.json]
    relabel_configs:
      - {target_label: job, replacement: dask-vitals}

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

  - job_name: alertmanager
    scrape_interval: 10s
    basic_auth: *login
    file_sd_configs:
      - files: [site/alertmanager.json]
    metric_relabel_configs:
      - source_labels: [__name__]
        regex: alertmanager_notification.*_total
        action: keep
