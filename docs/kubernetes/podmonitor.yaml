# Add the label that your Prometheus selects monitors by, here and in prometheusrule.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: dask-vitals
spec:
  selector: {}
  podMetricsEndpoints:
    - port: vitals
      interval: 5s
