# The exporter runs in the scheduler's container, since get_logs() fails on a pod with two.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: example
spec:
  scheduler:
    spec:
      volumes:
        # It outlasts a restart of the container, so the next exporter reports the death.
        - {name: vitals, emptyDir: {}}
      containers:
        - name: scheduler
          image: your-image-with-dask-vitals
          args: [dask, scheduler, --preload, dask_vitals]
          env:
            - {name: DASK_VITALS__DIRECTORY, value: /vitals/recordings}
            # Lets the PodMonitor scrape it, which has no token.
            - {name: DASK_VITALS__HOST, value: 0.0.0.0}
            # Lets Prometheus see a clean shutdown. Otherwise the scheduler counts as lost.
            - {name: DASK_VITALS__EXIT_WAIT, value: 20s}
            - name: DASK_VITALS__CLUSTER
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['dask.org/cluster-name']"}}
            - name: DASK_VITALS__LABELS__NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
            - {name: vitals, containerPort: 9786}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          volumeMounts:
            - {name: vitals, mountPath: /vitals}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: example, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 2
    spec:
      containers:
        - name: worker
          image: your-image-with-dask-vitals
          args: [dask, worker, --name, $(DASK_WORKER_NAME)]
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "1", memory: 4Gi}
