# Add the label that your Prometheus selects monitors by, here and in prometheusrule.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: dask-vitals
spec:
  namespaceSelector: {any: true}
  selector: {}
  podMetricsEndpoints:
    - port: vitals
      interval: 5s
      # The exporter's own namespace label stays, and is not renamed.
      honorLabels: true
