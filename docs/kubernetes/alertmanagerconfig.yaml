# Generated from alerts/alertmanager.yml by `make generate`.
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  name: dask-vitals
spec:
  route:
    matchers:
    - name: alertname
      matchType: =~
      value: Dask.*
    receiver: slack
    groupBy:
    - alertname
    - dask_cluster
    - run
    - incident
    - cause
    - severity
    groupWait: 1s
    groupInterval: 3s
    repeatInterval: 12h
    routes:
    - matchers:
      - name: incident
        matchType: =~
        value: .+
      groupBy:
      - alertname
      - dask_cluster
      - incident
      - severity
      repeatInterval: 96h
  receivers:
  - name: slack
    slackConfigs:
    - apiURL:
        name: dask-vitals-slack
        key: url
      sendResolved: false
      username: dask-vitals
      color: '{{ if eq .CommonLabels.severity "critical" }}danger{{ else if eq .CommonLabels.severity "info" }}good{{ else
        }}warning{{ end }}'
      mrkdwnIn:
      - text
      - fields
      title: |-
        {{ define "vitals.title" }}{{ template "vitals.escape" ((index .Alerts.Firing 0).Annotations.summary | reReplaceAll "`" "") }}{{ end -}}
        {{ define "vitals.escape" }}{{ . | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}{{ end -}}
        {{ template "vitals.title" . }}
      fallback: |-
        {{ define "vitals.title" }}{{ template "vitals.escape" ((index .Alerts.Firing 0).Annotations.summary | reReplaceAll "`" "") }}{{ end -}}
        {{ define "vitals.escape" }}{{ . | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}{{ end -}}
        {{ template "vitals.title" . }}
      text: |-
        {{ define "vitals.text" -}}
        {{ range $number, $alert := .Alerts.Firing }}{{ if lt $number 3 -}}
        {{ template "vitals.escape" $alert.Annotations.description }}
        {{ end }}{{ end -}}
        {{ template "vitals.escape" (index .Alerts.Firing 0).Annotations.advice }}{{ template "vitals.owner" . }}
        {{- end -}}
        {{ define "vitals.escape" }}{{ . | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" | reReplaceAll ">" "&gt;" }}{{ end -}}
        {{ define "vitals.owner" -}}
        {{ $first := true -}}
        {{ range (.CommonLabels.Remove (stringSlice "alertname" "dask_cluster" "run" "incident" "kind" "cause" "severity" "hook" "instance")).SortedPairs -}}
        {{ if not (match "^(alertgroup|exported_.*|prometheus|(.*_)?replica|tenant_id|__.*|vm_.*_id)$" .Name) -}}
        {{ if $first }}{{ $first = false }}{{ "\n" }}Owner: {{ else }}, {{ end }}{{ .Name | reReplaceAll "_" " " }} `{{ template "vitals.escape" .Value }}`
        {{- end }}
        {{- end }}
        {{- end -}}
        {{ template "vitals.text" . }}
      titleLink: |-
        {{ define "vitals.dashboard_link" }}{{ template "vitals.dashboard_url" . }}{{ end -}}
        {{ define "vitals.dashboard_url" -}}
          {{ with (index .Alerts.Firing 0) -}}
            {{ template "vitals.grafana_url" }}/d/{{ or .Annotations.dashboard "dask-vitals-fleet" -}}
            ?var-cluster={{ template "vitals.encode" .Labels.dask_cluster -}}
            {{ if .Annotations.dashboard_range }}&{{ template "vitals.range" . }}{{ end -}}
          {{ end -}}
        {{ end -}}
        {{ define "vitals.grafana_url" }}http://localhost:3000{{ end -}}
        {{ define "vitals.encode" }}{{ . | urlquery | reReplaceAll "\\+" "%20" }}{{ end -}}
        {{ define "vitals.range" -}}
          {{ .Annotations.dashboard_range
            | reReplaceAll "now-10m" (printf "%d000" (.StartsAt.Add -600000000000).Unix)
            | reReplaceAll "now-2h" (printf "%d000" (.StartsAt.Add -7200000000000).Unix)
            | reReplaceAll "now$" (printf "%d000" (.StartsAt.Add 1000000000).Unix) -}}
        {{ end -}}
        {{ template "vitals.dashboard_link" . }}
      fields:
      - title: '{{ "" }}'
        value: |-
          {{ define "vitals.links" }}{{ template "vitals.dashboard_item" . }}<{{ template "vitals.runbook_url" . }}|Runbook>{{ template "vitals.silence_item" . }}{{ end -}}
          {{ define "vitals.dashboard_item" }}<{{ template "vitals.dashboard_url" . }}|Dashboard at that moment> · {{ end -}}
          {{ define "vitals.runbook_url" }}{{ template "vitals.docs_url" }}/docs/runbooks/{{ template "vitals.encode" .CommonLabels.alertname }}{{ end -}}
          {{ define "vitals.silence_item" }} · <{{ template "vitals.silence_url" . }}|Silence>{{ end -}}
          {{ define "vitals.silence_url" -}}
            {{ .ExternalURL }}/#/silences/new?filter=
            {{- if .CommonLabels.dask_cluster -}}
              {{ template "vitals.encode" (printf "{alertname=%q,dask_cluster=%q}" .CommonLabels.alertname .CommonLabels.dask_cluster) -}}
            {{ else -}}
              {{ template "vitals.encode" (printf "{alertname=%q}" .CommonLabels.alertname) -}}
            {{ end -}}
          {{ end -}}
          {{ define "vitals.encode" }}{{ . | urlquery | reReplaceAll "\\+" "%20" }}{{ end -}}
          {{ define "vitals.docs_url" }}http://localhost:9787{{ end -}}
          {{ define "vitals.dashboard_url" -}}
            {{ with (index .Alerts.Firing 0) -}}
              {{ template "vitals.grafana_url" }}/d/{{ or .Annotations.dashboard "dask-vitals-fleet" -}}
              ?var-cluster={{ template "vitals.encode" .Labels.dask_cluster -}}
              {{ if .Annotations.dashboard_range }}&{{ template "vitals.range" . }}{{ end -}}
            {{ end -}}
          {{ end -}}
          {{ define "vitals.grafana_url" }}http://localhost:3000{{ end -}}
          {{ define "vitals.range" -}}
            {{ .Annotations.dashboard_range
              | reReplaceAll "now-10m" (printf "%d000" (.StartsAt.Add -600000000000).Unix)
              | reReplaceAll "now-2h" (printf "%d000" (.StartsAt.Add -7200000000000).Unix)
              | reReplaceAll "now$" (printf "%d000" (.StartsAt.Add 1000000000).Unix) -}}
          {{ end -}}
          {{ template "vitals.links" . }}
