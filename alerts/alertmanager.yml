# commands/stack/alertmanager.py writes webhook.url, links.tmpl and the proxy, since Alertmanager reads no environment.
# It adds the user's routes before ours, and copies the last receiver for each entry of SLACK_ROUTES.
# There are no inhibitions: the exporter and the rules leave out what another message covers.
templates:
  - slack.tmpl
  - links.tmpl

route:
  receiver: slack
  group_by: [alertname, dask_cluster, run, incident, cause, severity]
  group_wait: 1s
  # Also the delay before a message that Slack rate-limited is tried again.
  group_interval: 3s
  repeat_interval: 12h
  routes:
    - matchers: ['incident=~".+"']
      group_by: [alertname, dask_cluster, incident, severity]
      repeat_interval: 96h

receivers:
  - name: slack
    slack_configs:
      - api_url_file: webhook.url
        http_config: {}
        send_resolved: false
        username: dask-vitals
        color: '{{ if eq .CommonLabels.severity "critical" }}danger{{ else if eq .CommonLabels.severity "info" }}good{{ else }}warning{{ end }}'
        title: '{{ template "vitals.title" . }}'
        title_link: '{{ template "vitals.dashboard_link" . }}'
        fallback: '{{ template "vitals.title" . }}'
        text: '{{ template "vitals.text" . }}'
        # Slack folds a long text away, but not a field.
        fields:
          - title: '{{ "" }}'
            value: '{{ template "vitals.links" . }}'
        mrkdwn_in: [text, fields]
