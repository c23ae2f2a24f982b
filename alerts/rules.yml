# Generated from alerts/rules.py by `make generate`.
groups:
- name: dask-vitals
  interval: 2s
  rules:
  - alert: DaskSchedulerMemorySpike
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"memory_spike",cause!~"graph_shape|graph_data|graph_tasks|result_gather"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-10m&to=now
  - alert: DaskSchedulerGraphSpike
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"memory_spike",cause=~"graph_shape|graph_data|graph_tasks"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-10m&to=now
  - alert: DaskSchedulerResultSpike
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"memory_spike",cause=~"result_gather"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-10m&to=now
  - alert: DaskSchedulerMemoryLeak
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"memory_leak"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-2h&to=now
  - alert: DaskSchedulerStalled
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"stall"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-stalls
      dashboard_range: from=now-10m&to=now
  - alert: DaskSchedulerOverloaded
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"overload"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-stalls
      dashboard_range: from=now-2h&to=now
  - alert: DaskSchedulerDied
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"death|oom_kill"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-10m&to=now
  - alert: DaskSchedulerSilent
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"silence"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-10m&to=now
  - alert: DaskSchedulerInterrupted
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"interrupted"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-10m&to=now
  - alert: DaskWorkStuck
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"stuck"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-workers
      dashboard_range: from=now-2h&to=now
  - alert: DaskQueueStarved
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"starvation"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-workers
      dashboard_range: from=now-10m&to=now
  - alert: DaskWorkersLost
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"worker_loss",cause!~"result_gather|worker_leak|task_payload|shuffle_buffers|memory_too_many_threads|memory_skewed_task|memory_all_tasks"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-workers
      dashboard_range: from=now-10m&to=now
  - alert: DaskWorkersOutOfMemory
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"worker_loss",cause=~"result_gather|worker_leak|task_payload|shuffle_buffers|memory_too_many_threads|memory_skewed_task|memory_all_tasks"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-workers
      dashboard_range: from=now-10m&to=now
  - alert: DaskTasksAllFailing
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"task_failure",cause!~"graph_rejected"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-workers
      dashboard_range: from=now-10m&to=now
  - alert: DaskGraphRejected
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"task_failure",cause=~"graph_rejected"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-workers
      dashboard_range: from=now-10m&to=now
  - alert: DaskJobFailed
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"job_failure"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-jobs
      dashboard_range: from=now-10m&to=now
  - alert: DaskProgramGotWorse
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"regression"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-jobs
      dashboard_range: from=now-10m&to=now
  - alert: DaskClientSlow
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"slow_client"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-10m&to=now
  - alert: DaskSchedulerCrashPrevented
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind=~"guard"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-10m&to=now
  - alert: DaskJobsDigest
    expr: bottomk by (incident) (1, min without (instance, job, optional, pod, container, endpoint) (last_over_time(dask_vitals_incident_message{kind="digest"}[35m])))
    labels:
      client: ''
      headline: ''
      evidence: ''
      advice: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ $labels.headline }}'
      description: '{{ $labels.evidence }}'
      advice: '{{ $labels.advice }}'
      dashboard: dask-vitals-jobs
      dashboard_range: from=now-2h&to=now
- name: dask-vitals-cluster
  interval: 5s
  rules:
  - alert: DaskSchedulerMemoryHigh
    expr: |-
      round(max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left ()
        ((max by (dask_cluster, instance) (dask_vitals_memory_resident_bytes) / max by (dask_cluster, instance) (dask_vitals_memory_limit_bytes) >= 0.85
        unless on (dask_cluster, instance) dask_vitals_scheduler_info{shared_process="true"}
        unless on (dask_cluster, instance) dask_vitals_incident_message{kind=~"memory_spike",severity=~"critical"})
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      ), 0.01)
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: the scheduler has stayed at {{ $value | humanizePercentage }} of its memory limit'
      description: The next large graph or result may kill it.
      advice: Release futures and datasets that you no longer need, or restart the scheduler with more memory.
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-2h&to=now
  - alert: DaskSchedulerGCPressure
    expr: |-
      round(max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left ()
        ((max by (dask_cluster, instance) (rate(dask_vitals_gc_seconds_total[2m])) > 0.3
        unless on (dask_cluster, instance) dask_vitals_scheduler_info{shared_process="true"}
        unless on (dask_cluster, instance) dask_vitals_incident_message{kind=~"stall|overload"}
        unless on (dask_cluster, instance) dask_vitals_incident_message{kind=~"memory_spike",cause=~"graph_data|graph_tasks|graph_shape"})
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      ), 0.01)
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: the scheduler spends {{ $value | humanizePercentage }} of its time in garbage
        collection'
      description: Workers get no new work during a collection.
      advice: A full collection visits every object. If there are many tasks, submit fewer at a time, or try `vitals.gc-relief`.
        If not, `dask-vitals census ADDRESS` lists what the objects are.
      dashboard: dask-vitals-stalls
      dashboard_range: from=now-2h&to=now
  - alert: DaskSchedulerSaturated
    expr: |-
      topk by (dask_cluster, run) (1, round(max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left (handler)
        (((max by (dask_cluster, instance) (rate(dask_vitals_event_loop_cpu_seconds_total[2m])) > 0.9
        unless on (dask_cluster, instance) dask_vitals_incident_message{kind=~"stall|overload"}
        unless on (dask_cluster, instance) dask_vitals_incident_message{kind=~"memory_spike",cause=~"graph_data|graph_tasks|graph_shape"}) + on (dask_cluster, instance) group_left (handler) 0 * topk by (dask_cluster, instance) (1, max by (dask_cluster, instance, handler) (rate(dask_vitals_handler_seconds_total[5m])))
        or on (dask_cluster, instance) (max by (dask_cluster, instance) (rate(dask_vitals_event_loop_cpu_seconds_total[2m])) > 0.9
        unless on (dask_cluster, instance) dask_vitals_incident_message{kind=~"stall|overload"}
        unless on (dask_cluster, instance) dask_vitals_incident_message{kind=~"memory_spike",cause=~"graph_data|graph_tasks|graph_shape"}))
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      ), 0.01))
    for: 10m
    labels:
      severity: warning
      handler: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: the scheduler''s event loop has been {{ $value | humanizePercentage }} busy for
        10 minutes'
      description: It is the bottleneck, and more workers will not help.{{ with $labels.handler }} Its busiest handler is
        `{{ . }}`.{{ end }}
      advice: If that handler finishes tasks, make each run for 100 ms or more. Otherwise, find who calls it so often.
      dashboard: dask-vitals-stalls
      dashboard_range: from=now-2h&to=now
  - alert: DaskSchedulerFileDescriptorsHigh
    expr: |-
      round(max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left ()
        ((max by (dask_cluster, instance) (dask_vitals_open_fds) / max by (dask_cluster, instance) (dask_vitals_max_fds) > 0.8)
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      ), 0.01)
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: the scheduler has used {{ $value | humanizePercentage }} of its file descriptors'
      description: At the limit, workers and clients cannot connect.
      advice: Close each `Client` when you are done with it, and raise `ulimit -n` before starting the scheduler.
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-2h&to=now
  - alert: DaskSchedulerLost
    expr: |-
      topk by (dask_cluster, run) (1,
        (max without (job, optional, pod, container, endpoint) (last_over_time(dask_vitals_run_up[35m])) == 1 unless on (run) (dask_vitals_run_up unless time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60) unless on (run) max by (dask_cluster, instance, run) (last_over_time(dask_vitals_run_up[35m])) == 0)
        * on (dask_cluster, instance) group_left (phase) (max by (dask_cluster, instance) (last_over_time(dask_vitals_memory_resident_bytes[3m])) / 2^20
        + on (dask_cluster, instance) group_left (phase) 0 * topk by (dask_cluster, instance) (1, max by (dask_cluster, instance, phase) (last_over_time(dask_vitals_phase_inflight_bytes[3m])) + max by (dask_cluster, instance, phase) (last_over_time(dask_vitals_phase_active[3m]))))
        or (max without (job, optional, pod, container, endpoint) (last_over_time(dask_vitals_run_up[35m])) == 1 unless on (run) (dask_vitals_run_up unless time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60) unless on (run) max by (dask_cluster, instance, run) (last_over_time(dask_vitals_run_up[35m])) == 0)
      )
    for: 30s
    labels:
      severity: critical
      instance: ''
      phase: ''
    annotations:
      summary: '{{ $labels.dask_cluster }}: lost contact with a running scheduler'
      description: '{{ if $labels.phase }}When last seen, it was in the phase `{{ $labels.phase }}` and used {{ printf "%.0f"
        $value }} MiB. {{ end }}Its exporter is gone too, so the cause is unknown: its machine, its container or the network.'
      advice: Look for a `dask-vitals` line at the end of the scheduler's log. If its folder survived, run `dask-vitals explain`
        on it.
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-2h&to=now
  - alert: DaskSchedulerFound
    expr: |-
      max without (alertname, alertstate, severity) (last_over_time(ALERTS{alertname="DaskSchedulerLost",alertstate="firing"}[35m]))
      unless on (run) ALERTS{alertname="DaskSchedulerLost",alertstate="firing"}
      and on (run) (dask_vitals_run_up unless time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60)
    for: 10s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.dask_cluster }}: correction: the scheduler was not lost'
      description: An earlier message said that contact with it was lost. Its exporter answers again.
      advice: Disregard that message. If the scheduler has died meanwhile, another message says so.
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-2h&to=now
  - alert: DaskWorkersMissing
    expr: |-
      max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left ()
        ((max by (dask_cluster, instance) (dask_vitals_workers_requested) - max by (dask_cluster, instance) (dask_vitals_workers) > 0
        unless (sum by (dask_cluster, instance) (dask_vitals_tasks{state=~"no-worker|queued"}) > 0 and max by (dask_cluster, instance) (dask_vitals_workers) == 0))
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      )
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: {{ printf "%.0f" $value }} of the requested workers are not connected'
      description: It has been short of workers for 10 minutes.
      advice: Check the batch queue or pending pods, then the logs of the workers that did not start.
      dashboard: dask-vitals-workers
      dashboard_range: from=now-2h&to=now
  - alert: DaskNoWorkers
    expr: |-
      max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left ()
        ((sum by (dask_cluster, instance) (dask_vitals_tasks{state=~"no-worker|queued"}) > 0 and max by (dask_cluster, instance) (dask_vitals_workers) == 0)
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      )
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: work is waiting, and there are no workers'
      description: For 5 minutes, {{ printf "%.0f" $value }} tasks have been ready with nowhere to run.
      advice: Call `cluster.scale(n)`, or check why the workers cannot start or reach the scheduler.
      dashboard: dask-vitals-workers
      dashboard_range: from=now-2h&to=now
  - alert: DaskWorkersMemoryPressure
    expr: |-
      max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left ()
        (((max by (dask_cluster, instance) (dask_vitals_workers_paused) > 0 or (max by (dask_cluster, instance) (rate(dask_vitals_worker_spilled_bytes_total[1m])) > 0) * 0)
        unless on (dask_cluster, instance) dask_vitals_incident_message{kind=~"stuck",cause=~"worker_leak|task_payload|spill_failed|shuffle_buffers"})
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      )
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: workers have been spilling or paused for 5 minutes'
      description: '{{ if gt $value 0.0 }}Workers that are paused: {{ printf "%.0f" $value }}.{{ else }}None is paused, but
        they keep writing to disk.{{ end }}'
      advice: Persist less, use smaller partitions or fewer threads per worker, or add workers.
      dashboard: dask-vitals-workers
      dashboard_range: from=now-2h&to=now
- name: dask-vitals-monitoring
  interval: 30s
  rules:
  - record: instance:dask_vitals_exporter_reached:max
    expr: |-
      max by (instance) (max_over_time(up{job=~".*dask-vitals.*",optional=""}[2m]) == 1)
      or max by (instance) (last_over_time(instance:dask_vitals_exporter_reached:max[7d]))
  - alert: DaskVitalsExporterUnreachable
    expr: |-
      max by (instance, namespace) (up{job=~".*dask-vitals.*",optional=""}) == 0
      unless on (instance) instance:dask_vitals_exporter_reached:max
    for: 2m
    labels:
      severity: warning
    annotations:
      summary: 'dask-vitals: an exporter has never answered'
      description: Prometheus has not once reached `{{ $labels.instance }}`, so its schedulers are not watched.
      advice: Give the scheduler's address in `VITALS_SCHEDULERS` instead, or check the port, the token and `vitals.host`.
      dashboard: dask-vitals-fleet
      dashboard_range: from=now-2h&to=now
  - alert: DaskVitalsHookOff
    expr: |-
      max without (instance, job, optional, pod, container, endpoint) (
        ((dask_vitals_probe_hook_active == 0) unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60) * on (dask_cluster, instance) group_left (run) topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1)
      )
    for: 30s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: part of the monitoring has switched itself off'
      description: The `{{ $labels.hook }}` hook failed. The scheduler is unharmed, but some causes will now be unknown.
      advice: The scheduler's log says what is lost. Upgrade dask-vitals if Dask was upgraded.
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-2h&to=now
  - alert: DaskVitalsRecordingFailing
    expr: |-
      max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left ()
        ((max by (dask_cluster, instance) (rate(dask_vitals_recording_errors_total[5m])) > 0)
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      )
    for: 30s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: the recording cannot be written'
      description: Its disk is probably full. The scheduler is unharmed, but incidents may go missing.
      advice: Free some space on that disk, or set `vitals.directory` to another folder.
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-2h&to=now
  - alert: DaskVitalsExporterFailing
    expr: |-
      max without (instance, job, optional, pod, container, endpoint) (
        (0 * topk by (dask_cluster, instance) (1, dask_vitals_run_up == 1) + on (dask_cluster, instance) group_left ()
        ((max by (dask_cluster, instance) (dask_vitals_exporter_errors_total) > 0
        unless max by (dask_cluster, instance) (dask_vitals_exporter_errors_total) == max by (dask_cluster, instance) (dask_vitals_exporter_errors_total offset 10m))
        unless on (dask_cluster, instance) dask_vitals_scheduler_up == 0 unless on (dask_cluster, instance) time() - timestamp(dask_vitals_run_up{job="dask-vitals-push"}) > 60))
      )
    for: 30s
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.dask_cluster }}: the exporter has failed to judge part of this cluster''s recording'
      description: That is a fault in dask-vitals. The cluster is unharmed and still watched, but a message may be missing.
      advice: Run `dask-vitals explain`, and report the traceback in the exporter's log.
      dashboard: dask-vitals-scheduler
      dashboard_range: from=now-2h&to=now
  - alert: DaskVitalsNotificationsFailing
    expr: count_over_time((sum(increase(alertmanager_notification_requests_failed_total{integration="slack"}[1m])) > 0)[15m:1m])
      >= 5
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: 'dask-vitals: messages to Slack have been failing'
      description: Slack turned messages away in at least 5 of the last 15 minutes. Each is tried again for over half an hour.
      advice: Run `dask-vitals test-alert`. After a longer outage, `dask-vitals explain` shows what you missed.
      dashboard: dask-vitals-fleet
      dashboard_range: from=now-2h&to=now
