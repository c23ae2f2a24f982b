# Run with: promtool test rules alerts/rules_test.yml
# Samples are 10 s apart, and nothing is asserted on a window's edge, where Prometheus 2 and 3 differ.
rule_files: [rules.yml]
evaluation_interval: 10s
tests:
  - name: DaskSchedulerGraphSpike fires once, and not for a minor incident or another cause
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="graph_tasks",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="graph_tasks",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_spike",cause="graph_tasks",severity="warning",headline="a graph with too many tasks added 1.0 GiB",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskSchedulerGraphSpike}
      - eval_time: 70s
        alertname: DaskSchedulerGraphSpike
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: memory_spike, cause: graph_tasks, severity: warning}
            exp_annotations:
              summary: 'etl: a graph with too many tasks added 1.0 GiB'
              description: 'Client `a` did it.'
              advice: Use larger chunks or partitions, so that there are fewer tasks. If you need this many, run the scheduler on a memory-optimised machine.
              dashboard: dask-vitals-scheduler
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskSchedulerGraphSpike}

  - name: DaskSchedulerResultSpike fires once, and not for a minor incident or another cause
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="graph_data",severity="warning"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="critical"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="critical",headline="a result download added 3.2 GiB",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskSchedulerResultSpike}
      - eval_time: 70s
        alertname: DaskSchedulerResultSpike
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: memory_spike, cause: result_gather, severity: critical}
            exp_annotations:
              summary: 'etl: a result download added 3.2 GiB'
              description: 'Client `a` did it.'
              advice: 'Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need it all locally, use `client.gather(futures, direct=True)`.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskSchedulerResultSpike}

  - name: DaskSchedulerMemorySpike fires once, and not for a minor incident or another cause
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="unknown",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="graph_data",severity="warning"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="unknown",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_spike",cause="unknown",severity="warning",headline="something unidentified added 1.0 GiB",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskSchedulerMemorySpike}
      - eval_time: 70s
        alertname: DaskSchedulerMemorySpike
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: memory_spike, cause: unknown, severity: warning}
            exp_annotations:
              summary: 'etl: something unidentified added 1.0 GiB'
              description: 'Client `a` did it.'
              advice: 'Check scheduler plugins, preloads and `run_on_scheduler` calls. `dask-vitals census ADDRESS` lists what fills the heap.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskSchedulerMemorySpike}

  - name: DaskSchedulerStalled fires once, and not for a minor incident
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="stall",cause="gc",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="stall",cause="gc",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="stall",cause="gc",severity="warning",headline="the scheduler froze for 41 s",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskSchedulerStalled}
      - eval_time: 70s
        alertname: DaskSchedulerStalled
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: stall, cause: gc, severity: warning}
            exp_annotations:
              summary: 'etl: the scheduler froze for 41 s'
              description: 'Client `a` did it.'
              advice: 'A full collection visits every object, and most belong to tasks. Use larger chunks or submit the work in parts. `vitals.gc-relief` keeps a large graph out of these collections.'
              dashboard: dask-vitals-stalls
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskSchedulerStalled}

  - name: DaskSchedulerDied fires once, and not for a minor incident
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="oom_kill",cause="scatter",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="oom_kill",cause="scatter",severity="critical"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="oom_kill",cause="scatter",severity="critical",headline="a scatter ran the scheduler out of memory",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskSchedulerDied}
      - eval_time: 70s
        alertname: DaskSchedulerDied
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: oom_kill, cause: scatter, severity: critical}
            exp_annotations:
              summary: 'etl: a scatter ran the scheduler out of memory'
              description: 'Client `a` did it.'
              advice: 'Use `client.scatter(data, direct=True)`, or let the workers load the data themselves.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskSchedulerDied}

  - name: DaskSchedulerMemoryLeak fires once, and not for a minor incident
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_leak",cause="logs",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_leak",cause="logs",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_leak",cause="logs",severity="warning",headline="the scheduler is leaking 1.0 GiB an hour",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskSchedulerMemoryLeak}
      - eval_time: 70s
        alertname: DaskSchedulerMemoryLeak
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: memory_leak, cause: logs, severity: warning}
            exp_annotations:
              summary: 'etl: the scheduler is leaking 1.0 GiB an hour'
              description: 'Client `a` did it.'
              advice: 'Send smaller events to fewer topics with `log_event`, or lower `distributed.admin.low-level-log-length`.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskSchedulerMemoryLeak}

  - name: DaskSchedulerCrashPrevented fires once, and not for a minor incident
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="guard",cause="result_gather",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="guard",cause="result_gather",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="guard",cause="result_gather",severity="warning",headline="crash prevented",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskSchedulerCrashPrevented}
      - eval_time: 70s
        alertname: DaskSchedulerCrashPrevented
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: guard, cause: result_gather, severity: warning}
            exp_annotations:
              summary: 'etl: crash prevented'
              description: 'Client `a` did it.'
              advice: 'Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need it all locally, use `client.gather(futures, direct=True)`.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskSchedulerCrashPrevented}

  - name: DaskWorkersOutOfMemory fires once, and not for a minor incident or another cause
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="worker_loss",cause="memory_skewed_task",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="worker_loss",cause="many_at_once",severity="warning"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="worker_loss",cause="memory_skewed_task",severity="critical"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="worker_loss",cause="memory_skewed_task",severity="critical",headline="an oversized task keeps killing workers",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskWorkersOutOfMemory}
      - eval_time: 70s
        alertname: DaskWorkersOutOfMemory
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: worker_loss, cause: memory_skewed_task, severity: critical}
            exp_annotations:
              summary: 'etl: an oversized task keeps killing workers'
              description: 'Client `a` did it.'
              advice: Raise the per-worker memory limit, even past each worker's share of the machine, since only one needs it at a time. Or repartition, so that the partitions are even.
              dashboard: dask-vitals-workers
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskWorkersOutOfMemory}

  - name: DaskWorkersLost fires once, and not for a minor incident or another cause
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="worker_loss",cause="many_at_once",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="worker_loss",cause="memory_all_tasks",severity="warning"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="worker_loss",cause="many_at_once",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="worker_loss",cause="many_at_once",severity="warning",headline="9 of 10 workers left at once",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskWorkersLost}
      - eval_time: 70s
        alertname: DaskWorkersLost
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: worker_loss, cause: many_at_once, severity: warning}
            exp_annotations:
              summary: 'etl: 9 of 10 workers left at once'
              description: 'Client `a` did it.'
              advice: 'This may be a batch walltime, preemption or the network; the scheduler cannot tell which. Check the job or pod events. For a walltime, use `--lifetime` with `--lifetime-stagger`.'
              dashboard: dask-vitals-workers
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskWorkersLost}

  - name: DaskTasksAllFailing fires once, and not for a minor incident
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="task_failure",cause="all_tasks",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="task_failure",cause="all_tasks",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="task_failure",cause="all_tasks",severity="warning",headline="every task is failing",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskTasksAllFailing}
      - eval_time: 70s
        alertname: DaskTasksAllFailing
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: task_failure, cause: all_tasks, severity: warning}
            exp_annotations:
              summary: 'etl: every task is failing'
              description: 'Client `a` did it.'
              advice: 'Run a small piece with `.compute(scheduler="synchronous")` to get a plain traceback. If that works, compare the workers'' packages and files with yours.'
              dashboard: dask-vitals-workers
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskTasksAllFailing}

  - name: DaskQueueStarved fires once, and not for a minor incident
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="starvation",cause="priority_inversion",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="starvation",cause="priority_inversion",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="starvation",cause="priority_inversion",severity="warning",headline="queued tasks are shut out",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskQueueStarved}
      - eval_time: 70s
        alertname: DaskQueueStarved
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: starvation, cause: priority_inversion, severity: warning}
            exp_annotations:
              summary: 'etl: queued tasks are shut out'
              description: 'Client `a` did it.'
              advice: 'Start the scheduler with `distributed.scheduler.worker-saturation: inf`. That turns queuing off, so other graphs may load all their inputs at once and use more memory.'
              dashboard: dask-vitals-workers
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskQueueStarved}

  - name: DaskClientSlow fires once, and not for a minor incident
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="slow_client",cause="graph_build",severity="info"}'
        values: 500x60
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="slow_client",cause="graph_build",severity="warning"}'
        values: _x6 1000x54
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="slow_client",cause="graph_build",severity="warning",headline="a client spent 40 s building its graph",evidence="Client `a` did it."}'
        values: _x6 1000x54
    alert_rule_test:
      - {eval_time: 50s, alertname: DaskClientSlow}
      - eval_time: 70s
        alertname: DaskClientSlow
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: slow_client, cause: graph_build, severity: warning}
            exp_annotations:
              summary: 'etl: a client spent 40 s building its graph'
              description: 'Client `a` did it.'
              advice: Use fewer partitions, and select rows and columns early, in the call that reads them.
              dashboard: dask-vitals-scheduler
              dashboard_range: from=700000&to=1300000
      - {eval_time: 8m, alertname: DaskClientSlow}

  - name: an incident from before the first scrape keeps its text after the exporter has gone
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning"}'
        values: 1000 stale
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning",headline="it happened",evidence="Client `a` did it."}'
        values: 1000 stale
    alert_rule_test:
      - eval_time: 4m
        alertname: DaskSchedulerResultSpike
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: memory_spike, cause: result_gather, severity: warning}
            exp_annotations:
              summary: 'etl: it happened'
              description: 'Client `a` did it.'
              advice: 'Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need it all locally, use `client.gather(futures, direct=True)`.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=700000&to=1300000

  - name: an exporter that comes back under another address repeats nothing
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning",instance="old"}'
        values: 1000x50 stale
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning",instance="old",headline="it happened",evidence="Client `a` did it."}'
        values: 1000x50 stale
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning",instance="new"}'
        values: _x70 1000x30
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning",instance="new",headline="it happened",evidence="Client `a` did it."}'
        values: _x70 1000x30
    alert_rule_test:
      - {eval_time: 13m, alertname: DaskSchedulerResultSpike}

  - name: a later incident fires again, with its own text
    interval: 10s
    input_series:
      - series: 'dask_vitals_last_incident_timestamp_seconds{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning"}'
        values: 1000x59 2000x20
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning",headline="first",evidence="Client `a` did it."}'
        values: 1000x59 stale
      - series: 'dask_vitals_last_incident_description{dask_cluster="etl",kind="memory_spike",cause="result_gather",severity="warning",headline="second",evidence="Client `a` did it."}'
        values: _x60 2000x20
    alert_rule_test:
      - {eval_time: 9m, alertname: DaskSchedulerResultSpike}
      - eval_time: 11m
        alertname: DaskSchedulerResultSpike
        exp_alerts:
          - exp_labels: {dask_cluster: etl, kind: memory_spike, cause: result_gather, severity: warning}
            exp_annotations:
              summary: 'etl: second'
              description: 'Client `a` did it.'
              advice: 'Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need it all locally, use `client.gather(futures, direct=True)`.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=1700000&to=2300000

  - name: DaskSchedulerMemoryHigh ignores 84% and a brief peak
    interval: 10s
    input_series:
      - series: 'dask_vitals_memory_resident_bytes{dask_cluster="etl"}'
        values: 880803840x50 943718400x2 880803840x39 943718400x20
      - series: 'dask_vitals_memory_limit_bytes{dask_cluster="etl"}'
        values: 1048576000x120
      - series: 'dask_vitals_tasks{dask_cluster="etl",state="waiting"}'
        values: 5000x200
    alert_rule_test:
      - {eval_time: 500s, alertname: DaskSchedulerMemoryHigh}
      - {eval_time: 560s, alertname: DaskSchedulerMemoryHigh}
      - {eval_time: 980s, alertname: DaskSchedulerMemoryHigh}
      - eval_time: 1020s
        alertname: DaskSchedulerMemoryHigh
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: the scheduler has stayed at 90% of its memory limit'
              description: It uses 900 MiB of 1000 MiB and holds 5000 tasks. The next large graph or result may kill it.
              advice: Release futures and datasets that you no longer need, or restart the scheduler with more memory.
              dashboard: dask-vitals-scheduler
              dashboard_range: from=120000&to=1320000

  - name: DaskSchedulerGCPressure ignores 20%
    interval: 10s
    input_series:
      - series: 'dask_vitals_gc_seconds_total{dask_cluster="etl"}'
        values: 0+2x79 160+5x40
      - series: 'dask_vitals_tasks{dask_cluster="etl",state="waiting"}'
        values: 5000x200
    alert_rule_test:
      - {eval_time: 780s, alertname: DaskSchedulerGCPressure}
      - eval_time: 1100s
        alertname: DaskSchedulerGCPressure
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: the scheduler spends 50% of its time in garbage collection'
              description: It holds 5000 tasks, and workers get no new work during a collection.
              advice: 'A full collection visits every object, and most belong to tasks. Use larger chunks or submit the work in parts. `vitals.gc-relief` keeps a large graph out of these collections.'
              dashboard: dask-vitals-stalls
              dashboard_range: from=200000&to=1400000

  - name: a LocalCluster's memory and collections may be the user's own
    interval: 10s
    input_series:
      - {series: 'dask_vitals_scheduler_info{dask_cluster="etl",shared_process="true"}', values: 1x40}
      - {series: 'dask_vitals_memory_resident_bytes{dask_cluster="etl"}', values: 95x40}
      - {series: 'dask_vitals_memory_limit_bytes{dask_cluster="etl"}', values: 100x40}
      - {series: 'dask_vitals_gc_seconds_total{dask_cluster="etl"}', values: 0+9x40}
    alert_rule_test:
      - {eval_time: 6m, alertname: DaskSchedulerMemoryHigh}
      - {eval_time: 6m, alertname: DaskSchedulerGCPressure}

  - name: DaskSchedulerSaturated ignores 80%, and the first minutes
    interval: 10s
    input_series:
      - series: 'dask_vitals_event_loop_cpu_seconds_total{dask_cluster="etl"}'
        values: 0+8x79 640+9.6x100
      - series: 'dask_vitals_handler_seconds_total{dask_cluster="etl",handler="task-finished"}'
        values: 0+5x180
      - series: 'dask_vitals_handler_seconds_total{dask_cluster="etl",handler="identity"}'
        values: 0+1x180
    alert_rule_test:
      - {eval_time: 780s, alertname: DaskSchedulerSaturated}
      - {eval_time: 1300s, alertname: DaskSchedulerSaturated}
      - eval_time: 1600s
        alertname: DaskSchedulerSaturated
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: the scheduler''s event loop has been 96% busy for 10 minutes'
              description: 'It is the bottleneck, and more workers will not help. Its busiest handler is `task-finished`.'
              advice: Use larger chunks, so that each task runs for 100 ms or more.
              dashboard: dask-vitals-stalls
              dashboard_range: from=700000&to=1900000

  - name: DaskSchedulerFileDescriptorsHigh ignores 70%
    interval: 10s
    input_series:
      - series: 'dask_vitals_open_fds{dask_cluster="etl"}'
        values: 700x89 900x20
      - series: 'dask_vitals_max_fds{dask_cluster="etl"}'
        values: 1000x110
    alert_rule_test:
      - {eval_time: 880s, alertname: DaskSchedulerFileDescriptorsHigh}
      - eval_time: 1000s
        alertname: DaskSchedulerFileDescriptorsHigh
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: the scheduler has used 90% of its file descriptors'
              description: It has 900 open, of 1000. At the limit, workers and clients cannot connect.
              advice: 'Close each `Client` when you are done with it, and raise `ulimit -n` before starting the scheduler.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=100000&to=1300000

  - name: DaskSchedulerLost quotes the last scrape, ignores a clean close, and clears
    interval: 10s
    input_series:
      - series: 'dask_vitals_scheduler_up{dask_cluster="etl"}'
        values: 1x90 stale _x20 1x10
      - series: 'dask_vitals_scheduler_up{dask_cluster="closed",instance="old"}'
        values: 1x40 stale
      - series: 'dask_vitals_scheduler_up{dask_cluster="closed",instance="new"}'
        values: _x41 1x9 0x3 stale
      - series: 'dask_vitals_memory_resident_bytes{dask_cluster="etl"}'
        values: 943718400x90 stale
      - series: 'dask_vitals_memory_limit_bytes{dask_cluster="etl"}'
        values: 1048576000x90 stale
      - series: 'dask_vitals_phase_active{dask_cluster="etl",phase="compute"}'
        values: 1x90 stale
      - series: 'dask_vitals_phase_inflight_bytes{dask_cluster="etl",phase="compute"}'
        values: 0x90 stale
      - series: 'dask_vitals_phase_active{dask_cluster="etl",phase="result_gather"}'
        values: 1x90 stale
      - series: 'dask_vitals_phase_inflight_bytes{dask_cluster="etl",phase="result_gather"}'
        values: 734003200x90 stale
    alert_rule_test:
      - {eval_time: 700s, alertname: DaskSchedulerLost}
      - {eval_time: 920s, alertname: DaskSchedulerLost}
      - {eval_time: 1150s, alertname: DaskSchedulerLost}
      - eval_time: 1000s
        alertname: DaskSchedulerLost
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: critical}
            exp_annotations:
              summary: 'etl: lost contact with a running scheduler'
              description: 'When last seen, it was in the phase `result_gather` and used 900 MiB of 1000 MiB. Its exporter is gone too, so the cause is unknown: its machine, its container or the network.'
              advice: 'Look for a `dask-vitals` line at the end of the scheduler''s log. If its folder survived, run `dask-vitals explain` on it.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=100000&to=1300000

  - name: DaskWorkersMissing ignores a slow start and a scale-down
    interval: 10s
    input_series:
      - series: 'dask_vitals_workers{dask_cluster="etl"}'
        values: 0x30 10x9 2x70 2x70
      - series: 'dask_vitals_workers_requested{dask_cluster="etl"}'
        values: 10x40 2x70 10x70
    alert_rule_test:
      - {eval_time: 290s, alertname: DaskWorkersMissing}
      - {eval_time: 1100s, alertname: DaskWorkersMissing}
      - {eval_time: 1600s, alertname: DaskWorkersMissing}
      - eval_time: 1780s
        alertname: DaskWorkersMissing
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: only 2 of 10 requested workers are connected'
              description: It has been short of workers for 10 minutes.
              advice: Check the batch queue or pending pods, then the logs of the workers that did not start.
              dashboard: dask-vitals-workers
              dashboard_range: from=880000&to=2080000

  - name: DaskNoWorkers ignores an idle cluster and a queue with workers
    interval: 10s
    input_series:
      - series: 'dask_vitals_workers{dask_cluster="etl"}'
        values: 0x39 2x39 0x40
      - series: 'dask_vitals_tasks{dask_cluster="etl",state="queued"}'
        values: 0x39 70x80
    alert_rule_test:
      - {eval_time: 380s, alertname: DaskNoWorkers}
      - {eval_time: 780s, alertname: DaskNoWorkers}
      - {eval_time: 1050s, alertname: DaskNoWorkers}
      - eval_time: 1150s
        alertname: DaskNoWorkers
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: work is waiting, and there are no workers'
              description: For 5 minutes, 70 tasks have been ready with nowhere to run.
              advice: 'Call `cluster.scale(n)`, or check why the workers cannot start or reach the scheduler.'
              dashboard: dask-vitals-workers
              dashboard_range: from=250000&to=1450000

  - name: DaskWorkersMemoryPressure ignores data that rests on disk
    interval: 10s
    input_series:
      - series: 'dask_vitals_workers{dask_cluster="etl"}'
        values: 4x130
      - series: 'dask_vitals_workers_paused{dask_cluster="etl"}'
        values: 0x130
      - series: 'dask_vitals_worker_spilled_bytes_total{dask_cluster="etl"}'
        values: 5000x79 5000+9000x50
      - series: 'dask_vitals_worker_memory_bytes{dask_cluster="etl",type="spilled"}'
        values: 314572800x130
    alert_rule_test:
      - {eval_time: 780s, alertname: DaskWorkersMemoryPressure}
      - {eval_time: 1000s, alertname: DaskWorkersMemoryPressure}
      - eval_time: 1200s
        alertname: DaskWorkersMemoryPressure
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: workers have been spilling or paused for 5 minutes'
              description: 0 of 4 are paused, and 300 MiB is on disk.
              advice: Persist less, use smaller partitions or fewer threads per worker, or add workers.
              dashboard: dask-vitals-workers
              dashboard_range: from=300000&to=1500000

  - name: DaskWorkersMemoryPressure fires for a paused worker too
    interval: 10s
    input_series:
      - series: 'dask_vitals_workers{dask_cluster="etl"}'
        values: 4x130
      - series: 'dask_vitals_workers_paused{dask_cluster="etl"}'
        values: 0x79 1x50
      - series: 'dask_vitals_worker_memory_bytes{dask_cluster="etl",type="spilled"}'
        values: 0x130
    alert_rule_test:
      - eval_time: 1200s
        alertname: DaskWorkersMemoryPressure
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: workers have been spilling or paused for 5 minutes'
              description: 1 of 4 are paused, and 0 MiB is on disk.
              advice: Persist less, use smaller partitions or fewer threads per worker, or add workers.
              dashboard: dask-vitals-workers
              dashboard_range: from=300000&to=1500000

  - name: DaskVitalsExporterUnreachable ignores an exporter that has answered before
    interval: 10s
    input_series:
      - series: 'up{job="dask-vitals",instance="left:9786"}'
        values: 1 0x130
      - series: 'up{job="dask-vitals",instance="typo:9786"}'
        values: _x90 0x40
    alert_rule_test:
      - {eval_time: 960s, alertname: DaskVitalsExporterUnreachable}
      - eval_time: 1200s
        alertname: DaskVitalsExporterUnreachable
        exp_alerts:
          - exp_labels: {instance: 'typo:9786', severity: warning}
            exp_annotations:
              summary: 'dask-vitals: an exporter has never answered'
              description: 'Prometheus has not once reached `typo:9786`, so its schedulers are not watched.'
              advice: 'Check the name and the port, and that `vitals.host` there is not 127.0.0.1.'
              dashboard: dask-vitals-fleet
              dashboard_range: from=300000&to=1500000

  - name: DaskVitalsHookOff names the hook
    interval: 10s
    input_series:
      - series: 'dask_vitals_probe_hook_active{dask_cluster="etl",hook="gather"}'
        values: 1x99 0x30
      - series: 'dask_vitals_probe_hook_active{dask_cluster="etl",hook="gc"}'
        values: 1x130
    alert_rule_test:
      - {eval_time: 960s, alertname: DaskVitalsHookOff}
      - eval_time: 1200s
        alertname: DaskVitalsHookOff
        exp_alerts:
          - exp_labels: {dask_cluster: etl, hook: gather, severity: warning}
            exp_annotations:
              summary: 'etl: part of the monitoring has switched itself off'
              description: 'The `gather` hook failed. The scheduler is unharmed, but some causes will now be unknown.'
              advice: The scheduler's log says what is lost. Upgrade dask-vitals if Dask was upgraded.
              dashboard: dask-vitals-scheduler
              dashboard_range: from=300000&to=1500000

  - name: DaskVitalsNotificationsFailing ignores old failures
    interval: 10s
    input_series:
      - series: 'alertmanager_notifications_failed_total{integration="slack"}'
        values: 3x99 4x30
    alert_rule_test:
      - {eval_time: 960s, alertname: DaskVitalsNotificationsFailing}
      - eval_time: 1200s
        alertname: DaskVitalsNotificationsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 'dask-vitals: messages to Slack have been failing'
              description: Some alerts of the last 10 minutes were delayed or lost.
              advice: 'Run `dask-vitals test-alert`, and `dask-vitals explain` to see what you missed.'
              dashboard: dask-vitals-fleet
              dashboard_range: from=300000&to=1500000

  - name: DaskVitalsRecordingFailing fires while writes fail
    interval: 10s
    input_series:
      - series: 'dask_vitals_recording_errors_total{dask_cluster="etl"}'
        values: 0x12 0+5x12 60x60
    alert_rule_test:
      - {eval_time: 2m, alertname: DaskVitalsRecordingFailing}
      - eval_time: 4m
        alertname: DaskVitalsRecordingFailing
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: the recording cannot be written'
              description: Its disk is probably full. The scheduler is unharmed, but incidents may go missing.
              advice: 'Free some space on that disk, or set `vitals.directory` to another folder.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=-660000&to=540000
      - {eval_time: 12m, alertname: DaskVitalsRecordingFailing}
