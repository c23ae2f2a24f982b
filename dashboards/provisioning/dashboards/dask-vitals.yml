apiVersion: 1
providers:
  - name: dask-vitals
    type: file
    updateIntervalSeconds: 30
    options:
      path: $VITALS_DASHBOARDS
