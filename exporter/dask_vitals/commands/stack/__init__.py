"""Prometheus, Alertmanager and Grafana around the exporter, under Compose or as plain processes."""
