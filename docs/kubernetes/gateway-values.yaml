# Merge into the values of the dask-gateway Helm chart.
gateway:
  backend:
    environment:
      DASK_VITALS__DIRECTORY: /vitals/recordings
      DASK_VITALS__SPAWN_EXPORTER: "false"
    scheduler:
      extraPodConfig:
        volumes:
          - {name: vitals, emptyDir: {}}
        containers:
          - name: vitals
            image: your-image-with-dask-vitals
            args: [dask-vitals, serve, --directory, /vitals/recordings, --host, 0.0.0.0]
            ports:
              - {name: vitals, containerPort: 9786}
            volumeMounts:
              - {name: vitals, mountPath: /vitals}
            lifecycle:
              preStop: {exec: {command: [sleep, "20"]}}
      extraContainerConfig:
        volumeMounts:
          - {name: vitals, mountPath: /vitals}
  extraConfig:
    vitals: |
      c.KubeClusterConfig.scheduler_cmd = ["dask-scheduler", "--preload", "dask_vitals"]
