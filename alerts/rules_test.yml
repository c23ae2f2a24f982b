# Run with: promtool test rules alerts/rules_test.yml
# Samples are 10 s apart, and nothing is asserted on a window's edge, where Prometheus 2 and 3 differ.
# These are the lasting conditions. tests/integration/test_rules.py has the same for every incident.
rule_files: [rules.yml]
evaluation_interval: 10s
tests:
  - name: DaskSchedulerMemoryHigh ignores 84% and a brief peak
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
      - series: 'dask_vitals_memory_resident_bytes{dask_cluster="etl"}'
        values: 880803840x50 943718400x2 880803840x39 943718400x20
      - series: 'dask_vitals_memory_limit_bytes{dask_cluster="etl"}'
        values: 1048576000x120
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
              description: The next large graph or result may kill it.
              advice: Release futures and datasets that you no longer need, or restart the scheduler with more memory.
              dashboard: dask-vitals-scheduler
              dashboard_range: from=now-2h&to=now

  - name: DaskSchedulerGCPressure ignores 20%
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
      - series: 'dask_vitals_gc_seconds_total{dask_cluster="etl"}'
        values: 0+2x79 160+5x40
    alert_rule_test:
      - {eval_time: 780s, alertname: DaskSchedulerGCPressure}
      - eval_time: 1100s
        alertname: DaskSchedulerGCPressure
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: 'etl: the scheduler spends 50% of its time in garbage collection'
              description: Workers get no new work during a collection.
              advice: 'A full collection visits every object. If there are many tasks, submit fewer at a time, or try `vitals.gc-relief`. If not, `dask-vitals census ADDRESS` lists what the objects are.'
              dashboard: dask-vitals-stalls
              dashboard_range: from=now-2h&to=now

  - name: a LocalCluster's memory and collections may be the user's own
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
              advice: If that handler finishes tasks, make each run for 100 ms or more. Otherwise, find who calls it so often.
              dashboard: dask-vitals-stalls
              dashboard_range: from=now-2h&to=now

  - name: DaskSchedulerFileDescriptorsHigh ignores 70%
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
              description: At the limit, workers and clients cannot connect.
              advice: 'Close each `Client` when you are done with it, and raise `ulimit -n` before starting the scheduler.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=now-2h&to=now

  - name: DaskSchedulerLost quotes the last scrape, ignores a clean close, and clears
    interval: 10s
    input_series:
      - series: 'dask_vitals_run_up{dask_cluster="etl"}'
        values: 1x90 stale _x20 1x10
      - series: 'dask_vitals_run_up{dask_cluster="closed",run="a",instance="old"}'
        values: 1x40 stale
      - series: 'dask_vitals_run_up{dask_cluster="closed",run="a",instance="new"}'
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
              description: 'When last seen, it was in the phase `result_gather` and used 900 MiB. Its exporter is gone too, so the cause is unknown: its machine, its container or the network.'
              advice: 'Look for a `dask-vitals` line at the end of the scheduler''s log. If its folder survived, run `dask-vitals explain` on it.'
              dashboard: dask-vitals-scheduler
              dashboard_range: from=now-2h&to=now

  - name: DaskSchedulerFound corrects a loss, and nothing else
    interval: 10s
    input_series:
      - series: 'dask_vitals_run_up{dask_cluster="etl",run="a",team="climate"}'
        values: 1x6 stale _x10 1x12
      - series: 'dask_vitals_run_up{dask_cluster="blink",run="b"}'
        values: 1x6 stale 1x22
    alert_rule_test:
      - {eval_time: 160s, alertname: DaskSchedulerFound}
      - eval_time: 240s
        alertname: DaskSchedulerFound
        exp_alerts:
          - exp_labels: {dask_cluster: etl, run: a, team: climate, severity: critical}
            exp_annotations:
              summary: 'etl: correction: the scheduler was not lost'
              description: An earlier message said that contact with it was lost. Its exporter answers again.
              advice: Disregard that message. If the scheduler has died meanwhile, another message says so.
              dashboard: dask-vitals-scheduler
              dashboard_range: from=now-2h&to=now

  - name: DaskWorkersMissing ignores a slow start and a scale-down
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
              summary: 'etl: 8 of the requested workers are not connected'
              description: It has been short of workers for 10 minutes.
              advice: Check the batch queue or pending pods, then the logs of the workers that did not start.
              dashboard: dask-vitals-workers
              dashboard_range: from=now-2h&to=now

  - name: DaskNoWorkers ignores an idle cluster and a queue with workers
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
              dashboard_range: from=now-2h&to=now

  - name: DaskWorkersMemoryPressure ignores data that rests on disk
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
              description: None is paused, but they keep writing to disk.
              advice: Persist less, use smaller partitions or fewer threads per worker, or add workers.
              dashboard: dask-vitals-workers
              dashboard_range: from=now-2h&to=now

  - name: DaskWorkersMemoryPressure fires for a paused worker too
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
              description: 'Workers that are paused: 1.'
              advice: Persist less, use smaller partitions or fewer threads per worker, or add workers.
              dashboard: dask-vitals-workers
              dashboard_range: from=now-2h&to=now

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
              advice: "Give the scheduler's address in `VITALS_SCHEDULERS` instead, or check the port, the token and `vitals.host`."
              dashboard: dask-vitals-fleet
              dashboard_range: from=now-2h&to=now

  - name: DaskVitalsHookOff names the hook
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
              dashboard_range: from=now-2h&to=now

  - name: DaskVitalsNotificationsFailing ignores a minute of rate limiting
    interval: 10s
    input_series:
      - series: 'alertmanager_notification_requests_failed_total{integration="slack"}'
        values: 3x10 3+5x6 33x60 33+5x50
    alert_rule_test:
      - {eval_time: 780s, alertname: DaskVitalsNotificationsFailing}
      - eval_time: 1200s
        alertname: DaskVitalsNotificationsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 'dask-vitals: messages to Slack have been failing'
              description: Slack turned messages away in at least 5 of the last 15 minutes. Each is tried again for over half an hour.
              advice: 'Run `dask-vitals test-alert`. After a longer outage, `dask-vitals explain` shows what you missed.'
              dashboard: dask-vitals-fleet
              dashboard_range: from=now-2h&to=now

  - name: DaskVitalsRecordingFailing fires while writes fail
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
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
              dashboard_range: from=now-2h&to=now
      - {eval_time: 12m, alertname: DaskVitalsRecordingFailing}

  - name: DaskVitalsExporterFailing fires after one error, and clears
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
      - series: 'dask_vitals_exporter_errors_total{dask_cluster="etl"}'
        values: 0x12 1x90
    alert_rule_test:
      - {eval_time: 2m, alertname: DaskVitalsExporterFailing}
      - {eval_time: 14m, alertname: DaskVitalsExporterFailing}
      - eval_time: 4m
        alertname: DaskVitalsExporterFailing
        exp_alerts:
          - exp_labels: {dask_cluster: etl, severity: warning}
            exp_annotations:
              summary: "etl: the exporter has failed to judge part of this cluster's recording"
              description: That is a fault in dask-vitals. The cluster is unharmed and still watched, but a message may be missing.
              advice: Run `dask-vitals explain`, and report the traceback in the exporter's log.
              dashboard: dask-vitals-scheduler
              dashboard_range: from=now-2h&to=now

  - name: a namesake neither hides a loss nor lends its workers, and one run at two exporters is one alert
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl",run="killed",instance="a"}', values: 1x6 stale}
      - {series: 'dask_vitals_run_up{dask_cluster="etl",run="killed",instance="b"}', values: 1x6 stale}
      - {series: 'dask_vitals_run_up{dask_cluster="etl",run="closed",instance="c"}', values: 1x3 stale}
      - {series: 'dask_vitals_run_up{dask_cluster="etl",run="closed",instance="d"}', values: 1x4 0x1 stale}
      - {series: 'dask_vitals_run_up{dask_cluster="etl",run="renamed",instance="e"}', values: 1x6 stale}
      - {series: 'dask_vitals_run_up{dask_cluster="etl-2",run="renamed",instance="e"}', values: _x7 1x200}
      - {series: 'dask_vitals_workers{dask_cluster="etl",instance="f"}', values: 8x200}
      - {series: 'dask_vitals_run_up{dask_cluster="etl",run="staffed",instance="f"}', values: 1x200}
      - {series: 'dask_vitals_run_up{dask_cluster="etl",run="empty",instance="g"}', values: 1x200}
      - {series: 'dask_vitals_workers{dask_cluster="etl",instance="g"}', values: 0x200}
      - {series: 'dask_vitals_workers_requested{dask_cluster="etl",instance="g"}', values: 4x200}
      - {series: 'dask_vitals_tasks{dask_cluster="etl",instance="g",state="queued"}', values: 70x200}
    alert_rule_test:
      - {eval_time: 31m, alertname: DaskWorkersMissing}
      - eval_time: 32m
        alertname: DaskSchedulerLost
        exp_alerts:
          - exp_labels: {dask_cluster: etl, run: killed, severity: critical}
            exp_annotations:
              summary: 'etl: lost contact with a running scheduler'
              description: 'Its exporter is gone too, so the cause is unknown: its machine, its container or the network.'
              advice: Look for a `dask-vitals` line at the end of the scheduler's log. If its folder survived, run `dask-vitals explain` on it.
              dashboard: dask-vitals-scheduler
              dashboard_range: from=now-2h&to=now
      - eval_time: 10m
        alertname: DaskNoWorkers
        exp_alerts:
          - exp_labels: {dask_cluster: etl, run: empty, severity: warning}
            exp_annotations:
              summary: 'etl: work is waiting, and there are no workers'
              description: For 5 minutes, 70 tasks have been ready with nowhere to run.
              advice: Call `cluster.scale(n)`, or check why the workers cannot start or reach the scheduler.
              dashboard: dask-vitals-workers
              dashboard_range: from=now-2h&to=now

  - name: a condition that a message has explained is not sent as well
    interval: 10s
    input_series:
      - {series: 'dask_vitals_run_up{dask_cluster="etl"}', values: 1x400}
      - {series: 'dask_vitals_incident_message{dask_cluster="etl",incident="1",kind="memory_spike",cause="graph_tasks",severity="critical"}', values: 1x40}
      - {series: 'dask_vitals_memory_resident_bytes{dask_cluster="etl"}', values: 95x40}
      - {series: 'dask_vitals_memory_limit_bytes{dask_cluster="etl"}', values: 100x40}
      - {series: 'dask_vitals_gc_seconds_total{dask_cluster="etl"}', values: 0+9x40}
    alert_rule_test:
      - {eval_time: 6m, alertname: DaskSchedulerMemoryHigh}
      - {eval_time: 6m, alertname: DaskSchedulerGCPressure}
