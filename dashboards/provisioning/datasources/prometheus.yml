apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    uid: prometheus
    access: proxy
    url: $VITALS_PROMETHEUS_URL
    isDefault: true
    jsonData:
      # Must equal the scrape interval in alerts/prometheus.yml.
      timeInterval: 2s
