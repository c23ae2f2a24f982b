apiVersion: 1
datasources:
  - name: Prometheus
    type: prometheus
    uid: prometheus
    access: proxy
    url: $VITALS_PROMETHEUS_URL
    isDefault: true
    basicAuth: true
    basicAuthUser: vitals
    secureJsonData:
      basicAuthPassword: $VITALS_PASSWORD
    jsonData:
      # Must equal the scrape interval in alerts/prometheus.yml.
      timeInterval: 2s
