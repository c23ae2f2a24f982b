# Generated from alerts/rules.py by `make generate`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dask-vitals
spec:
  groups:
  - name: dask-vitals
    rules:
    - alert: DaskSchedulerGraphSpike
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"graph_data|graph_tasks"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"graph_data|graph_tasks"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"graph_data|graph_tasks"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "memory_spike") (eq $labels.cause "graph_data") }}Load the data on the workers,
          with `dd.read_parquet`, `da.from_zarr` or a task that reads it, instead of passing it in from the client.{{ end
          }}{{ if and (eq $labels.kind "memory_spike") (eq $labels.cause "graph_tasks") }}Use larger chunks or partitions,
          so that there are fewer tasks. If you need this many, run the scheduler on a memory-optimised machine.{{ end }}'
        dashboard: dask-vitals-scheduler
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskSchedulerResultSpike
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"result_gather"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"result_gather"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"result_gather"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "memory_spike") (eq $labels.cause "result_gather") }}Reduce before `.compute()`,
          or write to storage with `.to_parquet()` or `.to_zarr()`. If you need it all locally, use `client.gather(futures,
          direct=True)`.{{ end }}'
        dashboard: dask-vitals-scheduler
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskSchedulerMemorySpike
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"scatter|published_data|task_errors|unknown"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"scatter|published_data|task_errors|unknown"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_spike",severity=~"warning|critical",cause=~"scatter|published_data|task_errors|unknown"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "memory_spike") (eq $labels.cause "scatter") }}Use `client.scatter(data, direct=True)`,
          or let the workers load the data themselves.{{ end }}{{ if and (eq $labels.kind "memory_spike") (eq $labels.cause
          "published_data") }}Datasets, queues and variables live in the scheduler. Put futures or paths in them instead of
          data, and remove what you no longer need.{{ end }}{{ if and (eq $labels.kind "memory_spike") (eq $labels.cause "task_errors")
          }}The scheduler keeps each failed task''s exception. Keep data out of exceptions, and release failed futures.{{
          end }}{{ if and (eq $labels.kind "memory_spike") (eq $labels.cause "unknown") }}Check scheduler plugins, preloads
          and `run_on_scheduler` calls. `dask-vitals census ADDRESS` lists what fills the heap.{{ end }}'
        dashboard: dask-vitals-scheduler
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskSchedulerMemoryLeak
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_leak",severity=~"warning|critical"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_leak",severity=~"warning|critical"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"memory_leak",severity=~"warning|critical"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "memory_leak") (eq $labels.cause "published_data") }}Datasets, queues and variables
          live in the scheduler. Put futures or paths in them instead of data, and remove what you no longer need.{{ end }}{{
          if and (eq $labels.kind "memory_leak") (eq $labels.cause "task_errors") }}The scheduler keeps each failed task''s
          exception. Keep data out of exceptions, and release failed futures.{{ end }}{{ if and (eq $labels.kind "memory_leak")
          (eq $labels.cause "task_history") }}The scheduler never forgets a task name or a span. Reuse a few names, and put
          what is unique after a dash, as in `load-123`.{{ end }}{{ if and (eq $labels.kind "memory_leak") (eq $labels.cause
          "logs") }}Send smaller events to fewer topics with `log_event`, or lower `distributed.admin.low-level-log-length`.{{
          end }}{{ if and (eq $labels.kind "memory_leak") (eq $labels.cause "unknown") }}Run `dask-vitals census ADDRESS`
          twice, some minutes apart, to see which types grow. Check scheduler plugins and preloads.{{ end }}'
        dashboard: dask-vitals-scheduler
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskSchedulerStalled
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"stall",severity=~"warning|critical"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"stall",severity=~"warning|critical"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"stall",severity=~"warning|critical"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "stall") (eq $labels.cause "gc") }}A full collection visits every object, and
          most belong to tasks. Use larger chunks or submit the work in parts. `vitals.gc-relief` keeps a large graph out
          of these collections.{{ end }}{{ if and (eq $labels.kind "stall") (eq $labels.cause "graph_build") }}Use larger
          chunks or partitions, so that there are fewer tasks, or submit the work in parts.{{ end }}{{ if and (eq $labels.kind
          "stall") (eq $labels.cause "handler") }}Keep slow code out of `run_on_scheduler` and scheduler plugins. Cancelling
          or releasing a graph takes time for each task, and serialising a message takes time for each byte in it.{{ end }}{{
          if and (eq $labels.kind "stall") (eq $labels.cause "dashboard") }}Close open Dask dashboard tabs, above all Graph
          and Groups, and point health checks at `/health`, not `/status`.{{ end }}{{ if and (eq $labels.kind "stall") (eq
          $labels.cause "not_running") }}Check whether the process was stopped or its machine is swapping, and give it a CPU
          limit of at least one whole core.{{ end }}{{ if and (eq $labels.kind "stall") (eq $labels.cause "unknown") }}Run
          `dask-vitals explain` on the scheduler''s machine; it shows the stack if one was caught.{{ end }}'
        dashboard: dask-vitals-stalls
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskSchedulerDied
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"oom_kill|death",severity=~"warning|critical"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"oom_kill|death",severity=~"warning|critical"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"oom_kill|death",severity=~"warning|critical"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause "published_data") }}Datasets, queues and variables
          live in the scheduler. Put futures or paths in them instead of data, and remove what you no longer need.{{ end }}{{
          if and (eq $labels.kind "oom_kill") (eq $labels.cause "task_errors") }}The scheduler keeps each failed task''s exception.
          Keep data out of exceptions, and release failed futures.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause
          "task_history") }}The scheduler never forgets a task name or a span. Reuse a few names, and put what is unique after
          a dash, as in `load-123`.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause "logs") }}Send smaller
          events to fewer topics with `log_event`, or lower `distributed.admin.low-level-log-length`.{{ end }}{{ if and (eq
          $labels.kind "oom_kill") (eq $labels.cause "unknown") }}Give the scheduler more memory, and check what else shares
          its memory limit.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause "gc") }}A full collection visits
          every object, and most belong to tasks. Use larger chunks or submit the work in parts. `vitals.gc-relief` keeps
          a large graph out of these collections.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause "graph_build")
          }}Use larger chunks or partitions, so that there are fewer tasks, or submit the work in parts.{{ end }}{{ if and
          (eq $labels.kind "oom_kill") (eq $labels.cause "handler") }}Keep slow code out of `run_on_scheduler` and scheduler
          plugins. Cancelling or releasing a graph takes time for each task, and serialising a message takes time for each
          byte in it.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause "dashboard") }}Close open Dask dashboard
          tabs, above all Graph and Groups, and point health checks at `/health`, not `/status`.{{ end }}{{ if and (eq $labels.kind
          "oom_kill") (eq $labels.cause "not_running") }}Check whether the process was stopped or its machine is swapping,
          and give it a CPU limit of at least one whole core.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause
          "graph_data") }}Load the data on the workers, with `dd.read_parquet`, `da.from_zarr` or a task that reads it, instead
          of passing it in from the client.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause "graph_tasks")
          }}Use larger chunks or partitions, so that there are fewer tasks. If you need this many, run the scheduler on a
          memory-optimised machine.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause "result_gather") }}Reduce
          before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need it all locally, use `client.gather(futures,
          direct=True)`.{{ end }}{{ if and (eq $labels.kind "oom_kill") (eq $labels.cause "scatter") }}Use `client.scatter(data,
          direct=True)`, or let the workers load the data themselves.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause
          "published_data") }}Datasets, queues and variables live in the scheduler. Put futures or paths in them instead of
          data, and remove what you no longer need.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause "task_errors")
          }}The scheduler keeps each failed task''s exception. Keep data out of exceptions, and release failed futures.{{
          end }}{{ if and (eq $labels.kind "death") (eq $labels.cause "task_history") }}The scheduler never forgets a task
          name or a span. Reuse a few names, and put what is unique after a dash, as in `load-123`.{{ end }}{{ if and (eq
          $labels.kind "death") (eq $labels.cause "logs") }}Send smaller events to fewer topics with `log_event`, or lower
          `distributed.admin.low-level-log-length`.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause "unknown")
          }}Look for who ended it: the scheduler''s log, `dmesg`, `kubectl describe pod` or `sacct`. A walltime, an eviction
          and a failed liveness check all look like this.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause "gc")
          }}A full collection visits every object, and most belong to tasks. Use larger chunks or submit the work in parts.
          `vitals.gc-relief` keeps a large graph out of these collections.{{ end }}{{ if and (eq $labels.kind "death") (eq
          $labels.cause "graph_build") }}Use larger chunks or partitions, so that there are fewer tasks, or submit the work
          in parts.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause "handler") }}Keep slow code out of `run_on_scheduler`
          and scheduler plugins. Cancelling or releasing a graph takes time for each task, and serialising a message takes
          time for each byte in it.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause "dashboard") }}Close open
          Dask dashboard tabs, above all Graph and Groups, and point health checks at `/health`, not `/status`.{{ end }}{{
          if and (eq $labels.kind "death") (eq $labels.cause "not_running") }}Check whether the process was stopped or its
          machine is swapping, and give it a CPU limit of at least one whole core.{{ end }}{{ if and (eq $labels.kind "death")
          (eq $labels.cause "graph_data") }}Load the data on the workers, with `dd.read_parquet`, `da.from_zarr` or a task
          that reads it, instead of passing it in from the client.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause
          "graph_tasks") }}Use larger chunks or partitions, so that there are fewer tasks. If you need this many, run the
          scheduler on a memory-optimised machine.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause "result_gather")
          }}Reduce before `.compute()`, or write to storage with `.to_parquet()` or `.to_zarr()`. If you need it all locally,
          use `client.gather(futures, direct=True)`.{{ end }}{{ if and (eq $labels.kind "death") (eq $labels.cause "scatter")
          }}Use `client.scatter(data, direct=True)`, or let the workers load the data themselves.{{ end }}'
        dashboard: dask-vitals-scheduler
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskSchedulerCrashPrevented
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"guard",severity=~"warning|critical"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"guard",severity=~"warning|critical"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"guard",severity=~"warning|critical"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "guard") (eq $labels.cause "result_gather") }}Reduce before `.compute()`, or write
          to storage with `.to_parquet()` or `.to_zarr()`. If you need it all locally, use `client.gather(futures, direct=True)`.{{
          end }}{{ if and (eq $labels.kind "guard") (eq $labels.cause "graph_tasks") }}Use larger chunks or partitions, so
          that there are fewer tasks. If you need this many, run the scheduler on a memory-optimised machine.{{ end }}'
        dashboard: dask-vitals-scheduler
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskWorkersOutOfMemory
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"worker_loss",severity=~"warning|critical",cause=~"memory_all_tasks|memory_skewed_task"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"worker_loss",severity=~"warning|critical",cause=~"memory_all_tasks|memory_skewed_task"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"worker_loss",severity=~"warning|critical",cause=~"memory_all_tasks|memory_skewed_task"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "worker_loss") (eq $labels.cause "memory_all_tasks") }}Run fewer workers or threads
          with more memory each, or use smaller partitions and read fewer columns.{{ end }}{{ if and (eq $labels.kind "worker_loss")
          (eq $labels.cause "memory_skewed_task") }}Raise the per-worker memory limit, even past each worker''s share of the
          machine, since only one needs it at a time. Or repartition, so that the partitions are even.{{ end }}'
        dashboard: dask-vitals-workers
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskWorkersLost
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"worker_loss",severity=~"warning|critical",cause=~"many_at_once|unknown"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"worker_loss",severity=~"warning|critical",cause=~"many_at_once|unknown"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"worker_loss",severity=~"warning|critical",cause=~"many_at_once|unknown"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "worker_loss") (eq $labels.cause "many_at_once") }}This may be a batch walltime,
          preemption or the network; the scheduler cannot tell which. Check the job or pod events. For a walltime, use `--lifetime`
          with `--lifetime-stagger`.{{ end }}{{ if and (eq $labels.kind "worker_loss") (eq $labels.cause "unknown") }}Read
          the workers'' logs, and `dmesg` on their machines for kills by the kernel.{{ end }}'
        dashboard: dask-vitals-workers
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskTasksAllFailing
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"task_failure",severity=~"warning|critical"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"task_failure",severity=~"warning|critical"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"task_failure",severity=~"warning|critical"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "task_failure") (eq $labels.cause "all_tasks") }}Run a small piece with `.compute(scheduler="synchronous")`
          to get a plain traceback. If that works, compare the workers'' packages and files with yours.{{ end }}'
        dashboard: dask-vitals-workers
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskQueueStarved
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"starvation",severity=~"warning|critical"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"starvation",severity=~"warning|critical"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"starvation",severity=~"warning|critical"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "starvation") (eq $labels.cause "priority_inversion") }}Start the scheduler with
          `distributed.scheduler.worker-saturation: inf`. That turns queuing off, so other graphs may load all their inputs
          at once and use more memory.{{ end }}'
        dashboard: dask-vitals-workers
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskClientSlow
      expr: |-
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"slow_client",severity=~"warning|critical"}[5m])) > 0)
        unless
        (max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"slow_client",severity=~"warning|critical"}[5m]))
         <= max by (dask_cluster, kind, cause, severity, part_of) (max_over_time(dask_vitals_last_incident_timestamp_seconds{kind=~"slow_client",severity=~"warning|critical"}[1h] offset 5m)))
      annotations:
        summary: '{{ $labels.dask_cluster }}: {{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "headline" }}{{ end }}'
        description: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}{{ . | first | label
          "evidence" }}{{ end }}'
        advice: '{{ if and (eq $labels.kind "slow_client") (eq $labels.cause "graph_build") }}Use fewer partitions, and select
          rows and columns early, in the call that reads them.{{ end }}'
        dashboard: dask-vitals-scheduler
        dashboard_range: '{{ with printf "topk(1, max_over_time(dask_vitals_last_incident_description{dask_cluster=%q,kind=%q,cause=%q,severity=%q,part_of=%q}[10m]))"
          $labels.dask_cluster $labels.kind $labels.cause $labels.severity $labels.part_of | query }}from={{ printf "(%f +
          -300) * 1000" (. | first | value) | query | first | value | printf "%.0f" }}&to={{ printf "(%f + 300) * 1000" (.
          | first | value) | query | first | value | printf "%.0f" }}{{ end }}'
    - alert: DaskSchedulerMemoryHigh
      expr: |-
        max by (dask_cluster) (dask_vitals_memory_resident_bytes) / max by (dask_cluster) (dask_vitals_memory_limit_bytes) >= 0.85
        unless on (dask_cluster) dask_vitals_scheduler_info{shared_process="true"}
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: the scheduler has stayed at {{ printf "%f * 100" $value | query | first | value
          | printf "%.0f%%" }} of its memory limit'
        description: It uses {{ with printf "max(last_over_time(dask_vitals_memory_resident_bytes{dask_cluster=%[1]q}[15m]))
          / 1048576" $labels.dask_cluster | query }}{{ . | first | value | printf "%.0f" }}{{ end }} MiB of {{ with printf
          "max(last_over_time(dask_vitals_memory_limit_bytes{dask_cluster=%[1]q}[15m])) / 1048576" $labels.dask_cluster |
          query }}{{ . | first | value | printf "%.0f" }}{{ end }} MiB and holds {{ with printf "sum(max by (state) (dask_vitals_tasks{dask_cluster=%[1]q}))"
          $labels.dask_cluster | query }}{{ . | first | value | printf "%.0f" }}{{ end }} tasks. The next large graph or result
          may kill it.
        advice: Release futures and datasets that you no longer need, or restart the scheduler with more memory.
        dashboard: dask-vitals-scheduler
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskSchedulerGCPressure
      expr: |-
        max by (dask_cluster) (rate(dask_vitals_gc_seconds_total[2m])) > 0.3
        unless on (dask_cluster) dask_vitals_scheduler_info{shared_process="true"}
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: the scheduler spends {{ printf "%f * 100" $value | query | first | value | printf
          "%.0f%%" }} of its time in garbage collection'
        description: It holds {{ with printf "sum(max by (state) (dask_vitals_tasks{dask_cluster=%[1]q}))" $labels.dask_cluster
          | query }}{{ . | first | value | printf "%.0f" }}{{ end }} tasks, and workers get no new work during a collection.
        advice: A full collection visits every object, and most belong to tasks. Use larger chunks or submit the work in parts.
          `vitals.gc-relief` keeps a large graph out of these collections.
        dashboard: dask-vitals-stalls
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskSchedulerSaturated
      expr: max by (dask_cluster) (rate(dask_vitals_event_loop_cpu_seconds_total[2m])) > 0.9
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: the scheduler''s event loop has been {{ printf "%f * 100" $value | query | first
          | value | printf "%.0f%%" }} busy for 10 minutes'
        description: It is the bottleneck, and more workers will not help. Its busiest handler is `{{ with printf "topk(1,
          rate(dask_vitals_handler_seconds_total{dask_cluster=%[1]q}[5m]))" $labels.dask_cluster | query }}{{ . | first |
          label "handler" }}{{ end }}`.
        advice: Use larger chunks, so that each task runs for 100 ms or more.
        dashboard: dask-vitals-stalls
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskSchedulerFileDescriptorsHigh
      expr: max by (dask_cluster) (dask_vitals_open_fds) / max by (dask_cluster) (dask_vitals_max_fds) > 0.8
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: the scheduler has used {{ printf "%f * 100" $value | query | first | value |
          printf "%.0f%%" }} of its file descriptors'
        description: It has {{ with printf "max(last_over_time(dask_vitals_open_fds{dask_cluster=%[1]q}[15m])) / 1" $labels.dask_cluster
          | query }}{{ . | first | value | printf "%.0f" }}{{ end }} open, of {{ with printf "max(last_over_time(dask_vitals_max_fds{dask_cluster=%[1]q}[15m]))
          / 1" $labels.dask_cluster | query }}{{ . | first | value | printf "%.0f" }}{{ end }}. At the limit, workers and
          clients cannot connect.
        advice: Close each `Client` when you are done with it, and raise `ulimit -n` before starting the scheduler.
        dashboard: dask-vitals-scheduler
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskSchedulerLost
      expr: |-
        last_over_time((max by (dask_cluster) (dask_vitals_scheduler_up))[15m:2s]) == 1
        unless max by (dask_cluster) (dask_vitals_scheduler_up)
      for: 30s
      labels:
        severity: critical
      annotations:
        summary: '{{ $labels.dask_cluster }}: lost contact with a running scheduler'
        description: 'When last seen, it was in the phase `{{ with printf "topk(1, last_over_time(dask_vitals_phase_inflight_bytes{dask_cluster=%[1]q}[15m])
          + last_over_time(dask_vitals_phase_active{dask_cluster=%[1]q}[15m]))" $labels.dask_cluster | query }}{{ . | first
          | label "phase" }}{{ end }}` and used {{ with printf "max(last_over_time(dask_vitals_memory_resident_bytes{dask_cluster=%[1]q}[15m]))
          / 1048576" $labels.dask_cluster | query }}{{ . | first | value | printf "%.0f" }}{{ end }} MiB of {{ with printf
          "max(last_over_time(dask_vitals_memory_limit_bytes{dask_cluster=%[1]q}[15m])) / 1048576" $labels.dask_cluster |
          query }}{{ . | first | value | printf "%.0f" }}{{ end }} MiB. Its exporter is gone too, so the cause is unknown:
          its machine, its container or the network.'
        advice: Look for a `dask-vitals` line at the end of the scheduler's log. If its folder survived, run `dask-vitals
          explain` on it.
        dashboard: dask-vitals-scheduler
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
  - name: dask-vitals-cluster
    rules:
    - alert: DaskWorkersMissing
      expr: max by (dask_cluster) (dask_vitals_workers) < max by (dask_cluster) (dask_vitals_workers_requested)
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: only {{ with printf "max(last_over_time(dask_vitals_workers{dask_cluster=%[1]q}[15m]))
          / 1" $labels.dask_cluster | query }}{{ . | first | value | printf "%.0f" }}{{ end }} of {{ with printf "max(last_over_time(dask_vitals_workers_requested{dask_cluster=%[1]q}[15m]))
          / 1" $labels.dask_cluster | query }}{{ . | first | value | printf "%.0f" }}{{ end }} requested workers are connected'
        description: It has been short of workers for 10 minutes.
        advice: Check the batch queue or pending pods, then the logs of the workers that did not start.
        dashboard: dask-vitals-workers
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskNoWorkers
      expr: |-
        sum by (dask_cluster) (max by (dask_cluster, state) (dask_vitals_tasks{state=~"no-worker|queued"})) > 0
        and max by (dask_cluster) (dask_vitals_workers) == 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: work is waiting, and there are no workers'
        description: For 5 minutes, {{ printf "%.0f" $value }} tasks have been ready with nowhere to run.
        advice: Call `cluster.scale(n)`, or check why the workers cannot start or reach the scheduler.
        dashboard: dask-vitals-workers
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskWorkersMemoryPressure
      expr: |-
        max by (dask_cluster) (dask_vitals_workers_paused) > 0
        or max by (dask_cluster) (rate(dask_vitals_worker_spilled_bytes_total[1m])) > 0
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: workers have been spilling or paused for 5 minutes'
        description: '{{ with printf "max(last_over_time(dask_vitals_workers_paused{dask_cluster=%[1]q}[15m])) / 1" $labels.dask_cluster
          | query }}{{ . | first | value | printf "%.0f" }}{{ end }} of {{ with printf "max(last_over_time(dask_vitals_workers{dask_cluster=%[1]q}[15m]))
          / 1" $labels.dask_cluster | query }}{{ . | first | value | printf "%.0f" }}{{ end }} are paused, and {{ with printf
          "max(dask_vitals_worker_memory_bytes{dask_cluster=%[1]q,type=\"spilled\"}) / 2^20" $labels.dask_cluster | query
          }}{{ . | first | value | printf "%.0f" }}{{ end }} MiB is on disk.'
        advice: Persist less, use smaller partitions or fewer threads per worker, or add workers.
        dashboard: dask-vitals-workers
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
  - name: dask-vitals-monitoring
    interval: 30s
    rules:
    - record: instance:dask_vitals_exporter_reached:max
      expr: |-
        max by (instance) (max_over_time(up{job=~".*dask-vitals.*"}[2m]) == 1)
        or max by (instance) (last_over_time(instance:dask_vitals_exporter_reached:max[7d]))
    - alert: DaskVitalsExporterUnreachable
      expr: |-
        max by (instance) (up{job=~".*dask-vitals.*"}) == 0
        unless on (instance) instance:dask_vitals_exporter_reached:max
      for: 2m
      labels:
        severity: warning
      annotations:
        summary: 'dask-vitals: an exporter has never answered'
        description: Prometheus has not once reached `{{ $labels.instance }}`, so its schedulers are not watched.
        advice: Check the name and the port, and that `vitals.host` there is not 127.0.0.1.
        dashboard: dask-vitals-fleet
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskVitalsHookOff
      expr: min by (dask_cluster, hook) (dask_vitals_probe_hook_active) == 0
      for: 30s
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: part of the monitoring has switched itself off'
        description: The `{{ $labels.hook }}` hook failed. The scheduler is unharmed, but some causes will now be unknown.
        advice: The scheduler's log says what is lost. Upgrade dask-vitals if Dask was upgraded.
        dashboard: dask-vitals-scheduler
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskVitalsRecordingFailing
      expr: max by (dask_cluster) (rate(dask_vitals_recording_errors_total[5m])) > 0
      for: 30s
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.dask_cluster }}: the recording cannot be written'
        description: Its disk is probably full. The scheduler is unharmed, but incidents may go missing.
        advice: Free some space on that disk, or set `vitals.directory` to another folder.
        dashboard: dask-vitals-scheduler
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
    - alert: DaskVitalsNotificationsFailing
      expr: sum(increase(alertmanager_notifications_failed_total{integration="slack"}[10m])) > 0
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: 'dask-vitals: messages to Slack have been failing'
        description: Some alerts of the last 10 minutes were delayed or lost.
        advice: Run `dask-vitals test-alert`, and `dask-vitals explain` to see what you missed.
        dashboard: dask-vitals-fleet
        dashboard_range: from={{ printf "(%f + -900) * 1000" (query "time()" | first | value) | query | first | value | printf
          "%.0f" }}&to={{ printf "(%f + 300) * 1000" (query "time()" | first | value) | query | first | value | printf "%.0f"
          }}
