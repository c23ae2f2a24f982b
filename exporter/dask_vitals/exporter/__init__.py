"""The exporter: serves every recording in a folder to Prometheus."""
