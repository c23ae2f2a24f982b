# start-alertmanager.sh writes webhook.url and links.tmpl, since Alertmanager reads no environment.
templates:
  - slack.tmpl
  - links.tmpl

route:
  receiver: slack
  # A new cause or a higher severity is a new message.
  group_by: [alertname, dask_cluster, cause, severity]
  group_wait: 1s
  # Also the delay before a message that Slack rate-limited is tried again.
  group_interval: 10s
  repeat_interval: 12h
  routes:
    # The message about a larger incident covers these.
    - matchers: ['part_of=~".+"']
      receiver: nobody

# Each source here outlasts its targets. Otherwise they would be sent late, when it ends.
inhibit_rules:
  - source_matchers: ['alertname=~"DaskSchedulerDied|DaskSchedulerLost"']
    target_matchers: ['alertname=~"DaskScheduler(Stalled|GCPressure|Saturated|MemoryHigh|MemoryLeak|.*Spike)"']
    equal: [dask_cluster]
  - source_matchers: ['alertname=~"DaskScheduler(Stalled|GraphSpike)"']
    target_matchers: ['alertname=~"DaskScheduler(GCPressure|Saturated)"']
    equal: [dask_cluster]
  - source_matchers: ['alertname=~"DaskScheduler.*Spike"', 'severity="critical"']
    target_matchers: ['alertname="DaskSchedulerMemoryHigh"']
    equal: [dask_cluster]
  - source_matchers: ['alertname="DaskNoWorkers"']
    target_matchers: ['alertname="DaskWorkersMissing"']
    equal: [dask_cluster]

receivers:
  - name: nobody
  - name: slack
    slack_configs:
      - api_url_file: webhook.url
        send_resolved: false
        username: dask-vitals
        color: '{{ if eq .CommonLabels.severity "critical" }}danger{{ else }}warning{{ end }}'
        title: '{{ template "vitals.title" . }}'
        title_link: '{{ template "vitals.dashboard_link" . }}'
        fallback: '{{ template "vitals.title" . }}'
        text: '{{ template "vitals.text" . }}'
        mrkdwn_in: [text]
