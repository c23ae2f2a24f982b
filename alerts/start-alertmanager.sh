#!/bin/sh
# Starts Alertmanager, for Compose and for `dask-vitals up`. It reads no environment, so the webhook and
# the links' addresses go into private files first. Arguments are passed on.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
umask 077
mkdir -p "${VITALS_RUN_FOLDER:=/tmp/dask-vitals}"
cd "$VITALS_RUN_FOLDER"

# Takes a setting's name and value. Prints the URL without the quotes, blanks and final slash
# that come with pasting. The error leaves the value out, since it may be a secret.
url() {
    value=$(printf '%s' "$2" | tr -d " \t\r\n\"'<>{}")
    case $value in
        "" | http://* | https://*) printf '%s' "${value%/}" ;;
        *) echo "$1 is not a URL. Set it to one that starts with https:// or http://." >&2; exit 1 ;;
    esac
}
webhook=$(url SLACK_WEBHOOK_URL "${SLACK_WEBHOOK_URL:-}")
grafana=$(url GRAFANA_URL "${GRAFANA_URL:-}")
docs=$(url VITALS_DOCS_URL "${VITALS_DOCS_URL:-}")
external=$(url ALERTMANAGER_URL "${ALERTMANAGER_URL:-}")
unset SLACK_WEBHOOK_URL

# The file's name shows in Alertmanager's status, which is how `dask-vitals doctor` knows.
if [ -n "$webhook" ]; then file=webhook.url; else file=inbox.url; fi
printf '%s' "${webhook:-$VITALS_INBOX_URL}" > "$file"
sed "s/api_url_file: webhook.url/api_url_file: $file/" "$here/alertmanager.yml" > alertmanager.yml
cat "$here/slack.tmpl" > slack.tmpl

define() { printf '{{ define "vitals.%s" }}%s{{ end }}\n' "$1" "$2"; }
{
    define docs_url "$docs"
    if [ -n "$grafana" ]; then
        define grafana_url "$grafana"
    else
        define dashboard_link '{{ template "vitals.runbook_url" . }}'
        define dashboard_item '{{ "" }}'
    fi
} > links.tmpl

exec "${ALERTMANAGER_PROGRAM:-/bin/alertmanager}" --config.file="$PWD/alertmanager.yml" \
    --web.external-url="$external" --web.route-prefix=/ --cluster.listen-address= "$@"
