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
teams=${SLACK_ROUTES:-}
unset SLACK_WEBHOOK_URL SLACK_ROUTES

# The file's name shows in Alertmanager's status, which is how `dask-vitals doctor` knows.
if [ -n "$webhook" ]; then file=webhook.url; else file=inbox.url; fi
printf '%s' "${webhook:-$VITALS_INBOX_URL}" > "$file"

# Prints the proxy that the usual variables give for a webhook, if any.
proxy_for() {
    host=$(printf '%s' "$1" | sed 's|^[a-z]*://||; s|[/?].*||; s|.*@||; s|:[0-9]*$||' | tr A-Z a-z)
    case $host in "" | localhost | 127.* | "[::1]" | exporter) return ;; esac
    set -f
    for entry in $(printf '%s' "${no_proxy:-},${NO_PROXY:-}" | tr , ' ' | tr A-Z a-z); do
        [ "$entry" != "*" ] || return 0
        entry=${entry%:*}; entry=${entry#\*}; entry=${entry#.}
        case $host in "$entry" | *."$entry") return ;; esac
    done
    case $1 in
        https://*) proxy=${https_proxy:-${HTTPS_PROXY:-}} ;;
        *) proxy=${http_proxy:-${HTTP_PROXY:-}} ;;
    esac
    proxy=$(printf '%s' "${proxy:-${all_proxy:-${ALL_PROXY:-}}}" | tr -d " \t\r\n\"'")
    case $proxy in "" | *://*) ;; *) proxy=http://$proxy ;; esac
    # In a container, a proxy on "localhost" is the host's.
    [ -z "${VITALS_HOST_NAME:-}" ] ||
        proxy=$(printf '%s' "$proxy" | sed -E "s#(://|@)(localhost|127\.0\.0\.1)(:|/|$)#\1$VITALS_HOST_NAME\3#")
    printf '%s' "$proxy"
}

# Takes a name, a file and the webhook in it. Prints our Slack receiver for them.
receiver() {
    proxy=$(proxy_for "$3")
    echo "  - name: $1"
    sed '1,/- name: slack$/d' "$here/alertmanager.yml" | while IFS= read -r line; do
        case $line in
            *"api_url_file: webhook.url") line="${line%webhook.url}$2" ;;
            *"http_config: {}") [ -z "$proxy" ] || line="${line%??}{proxy_url: '$proxy'}" ;;
        esac
        printf '%s\n' "$line"
    done
}

# Takes the name of one of the user's own files, and an indentation. Prints its list with that indentation.
own_list() {
    path=${VITALS_ROUTES_FOLDER:-/nonexistent}/$1.yml
    [ -f "$path" ] || path=${path%.yml}.yaml
    [ -f "$path" ] || return 0
    tr -d '\r' < "$path" | sed "1s/^$(printf '\357\273\277')//" | awk -v heading="$1" -v indent="$2" -v path="$path" '
        !margin && ($0 ~ "^ *(#.*|---|" heading ": *(#.*)?)?$") { next }
        !margin && !(margin = match($0, /[^ ]/) * ($0 ~ /^ *- /)) {
            print path " is not a list. Start each entry with \"- \", as in Alertmanager'"'"'s " heading "." > "/dev/stderr"
            exit 1
        }
        { start = match($0, /[^ ]/); print indent substr($0, start && start < margin ? start : margin) }'
}
own_list routes "    " > routes.part
own_list receivers "  " > receivers.part
# Without this, an alert that one of those routes matches and passes on would reach no default.
if [ -s routes.part ]; then echo "    - receiver: slack"; fi > last-route.part

number=0
printf '%s\n' "$teams" | tr ',;' '\n\n' | tr -d "\r\"'" | while read -r entry; do
    [ -n "$entry" ] || continue
    number=$((number + 1))
    matcher=$(printf '%s' "$entry" | sed -nE 's#^([a-zA-Z][a-zA-Z0-9_]*) *= *([^\\]*[^\\ =:])[ =:]+<?https?://[^ ]+$#\1="\2"#p')
    case $matcher in "" | *://*)
        echo "Entry $number of SLACK_ROUTES is not understood. Write LABEL=VALUE URL, with commas between entries." >&2
        exit 1 ;;
    esac
    hook=$(url SLACK_ROUTES "$(printf '%s' "$entry" | sed -E 's#.*(https?://)#\1#')")
    printf '%s' "$hook" > "route-$number.url"
    receiver "slack-$number" "route-$number.url" "$hook" >> receivers.part
    printf '%s\n' "    - matchers: ['$matcher']" "      receiver: slack-$number" "      routes:" >> routes.part
    sed -n '/incident=~/,/repeat_interval/s/^/    /p' "$here/alertmanager.yml" >> routes.part
done

{
    sed -e '/# More routes$/r routes.part' -e '/# The last route$/r last-route.part' \
        -e '/# More receivers$/r receivers.part' -e '/- name: slack$/,$d' "$here/alertmanager.yml"
    receiver slack "$file" "$webhook"
} > alertmanager.yml
rm ./*.part
cat "$here/slack.tmpl" > slack.tmpl

# Debian builds Alertmanager without its pages, and gives it a flag for a folder in which to find them.
program=${ALERTMANAGER_PROGRAM:-/bin/alertmanager}
pages=$("$program" --help 2>&1 | sed -n 's/.*--web.ui-path="\(.*\)".*/\1/p')
if [ -z "$pages" ] || [ -e "$pages/index.html" ]; then has_pages=true; else has_pages=false; fi

define() { printf '{{ define "vitals.%s" }}%s{{ end }}\n' "$1" "$2"; }
{
    define docs_url "$docs"
    [ "${ALERTMANAGER_PAGES:-$has_pages}" = true ] || define silence_item '{{ "" }}'
    if [ -n "$grafana" ]; then
        define grafana_url "$grafana"
    else
        define dashboard_link '{{ template "vitals.runbook_url" . }}'
        define dashboard_item '{{ "" }}'
    fi
} > links.tmpl

exec "$program" --config.file="$PWD/alertmanager.yml" \
    --web.external-url="$external" --web.route-prefix=/ --cluster.listen-address= "$@"
