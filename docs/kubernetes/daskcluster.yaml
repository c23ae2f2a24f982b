# Merge into the scheduler part of your DaskCluster.
spec:
  scheduler:
    spec:
      volumes:
        - {name: vitals, emptyDir: {}}
      containers:
        - name: scheduler
          image: your-image-with-dask-vitals
          args: [dask, scheduler, --preload, dask_vitals]
          env:
            - {name: DASK_VITALS__DIRECTORY, value: /vitals/recordings}
            - {name: DASK_VITALS__SPAWN_EXPORTER, value: "false"}
            - name: DASK_VITALS__CLUSTER
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['dask.org/cluster-name']"}}
          volumeMounts:
            - {name: vitals, mountPath: /vitals}
        # The same image, and so the same user, as the scheduler.
        - name: vitals
          image: your-image-with-dask-vitals
          args: [dask-vitals, serve, --directory, /vitals/recordings, --host, 0.0.0.0]
          ports:
            - {name: vitals, containerPort: 9786}
          volumeMounts:
            - {name: vitals, mountPath: /vitals}
          lifecycle:
            # Lets Prometheus see a clean shutdown. Otherwise the scheduler counts as lost.
            preStop: {exec: {command: [sleep, "20"]}}
