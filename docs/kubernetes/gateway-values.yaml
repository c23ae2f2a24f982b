# Merge into the values of the dask-gateway Helm chart.
gateway:
  backend:
    scheduler:
      extraPodConfig:
        volumes:
          - {name: vitals, emptyDir: {}}
        containers:
          # Gateway never restarts a scheduler, so only a sidecar is left to report its death.
          - name: vitals
            image: your-image-with-dask-vitals
            args: [dask-vitals, serve, --directory, /vitals/recordings, --host, 0.0.0.0]
            ports:
              - {name: vitals, containerPort: 9786}
            resources:
              requests: {cpu: 20m, memory: 80Mi}
              limits: {cpu: 500m, memory: 256Mi}
            volumeMounts:
              - {name: vitals, mountPath: /vitals}
            lifecycle:
              # Gateway deletes the pod at once. This lets Prometheus hear how the scheduler ended.
              preStop: {exec: {command: [sleep, "20"]}}
      extraContainerConfig:
        env:
          - {name: DASK_VITALS__DIRECTORY, value: /vitals/recordings}
          - {name: DASK_VITALS__SPAWN_EXPORTER, value: "false"}
        volumeMounts:
          - {name: vitals, mountPath: /vitals}
  extraConfig:
    vitals: |
      from dask_gateway_server.options import Options

      c.ClusterConfig.scheduler_cmd = ["dask", "scheduler", "--preload", "dask_vitals"]
      c.ClusterConfig.worker_cmd = ["dask", "worker"]

      # A pod is not told whose it is. If you have a handler or an environment already, add this variable to it.
      def name_the_owner(options, user):
          return {"environment": {"DASK_VITALS__LABELS__USER": user.name}}

      c.Backend.cluster_options = Options(handler=name_the_owner)
