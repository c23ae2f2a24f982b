# Needs no editing. Settings go in .env; see .env.example.
name: dask-vitals

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  cap_drop: [ALL]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-health: &health
  interval: 3s
  timeout: 3s
  retries: 10
  start_period: 60s

x-image: &image
  image: ${VITALS_IMAGE:-dask-vitals:local}
  pull_policy: never

x-direct: &direct
  # Docker passes the site's proxy to every container, and these must reach each other without it.
  NO_PROXY: prometheus,alertmanager,exporter,localhost,127.0.0.1,${NO_PROXY:-${no_proxy:-}}
  no_proxy: prometheus,alertmanager,exporter,localhost,127.0.0.1,${NO_PROXY:-${no_proxy:-}}

x-password: &password
  VITALS_PASSWORD: ${VITALS_PASSWORD:-}
  GRAFANA_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-}

x-configured: &configured
  config: {condition: service_completed_successfully}

services:
  # Copies the configuration into a volume, since the other services' users cannot read a checkout that
  # was made under umask 027 or that SELinux guards. It needs only a shell, so it borrows an image.
  config:
    <<: *service
    restart: "no"
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.14.0}
    user: "0:0"
    cap_add: [DAC_OVERRIDE]
    security_opt: ["no-new-privileges:true", "label:disable"]
    network_mode: none
    entrypoint:
      - /bin/sh
      - -ec
      - |
        rm -f /config/dashboards/json/*.json /config/routes/*.*
        cp -RL /checkout/alerts /checkout/dashboards /checkout/routes /config/
        chmod -R a+rX /config
    command: []
    volumes:
      - ./alerts:/checkout/alerts:ro
      - ./dashboards:/checkout/dashboards:ro
      - ${VITALS_ROUTES_FOLDER:-./routes}:/checkout/routes:ro
      - config:/config

  exporter:
    <<: [*service, *image]
    build:
      context: .
      dockerfile: exporter/Dockerfile
      args:
        PYTHON_IMAGE: ${PYTHON_IMAGE:-python:3.13-slim}
    command: [dask-vitals, compose]
    # Each user's recordings are private, and this reads them all through a read-only mount.
    cap_add: [DAC_OVERRIDE]
    # Relabelling that folder for SELinux would break the host.
    security_opt: ["no-new-privileges:true", "label:disable"]
    read_only: true
    extra_hosts: ["host.docker.internal:host-gateway"]
    labels:
      dask-vitals.port: ${ALERTMANAGER_PORT:-9093} # By this, doctor and test-alert find the password.
    environment:
      <<: *password
      ALERTMANAGER_URL: ${ALERTMANAGER_URL:-}
      VITALS_DOCS_URL: ${VITALS_DOCS_URL:-}
      VITALS_MESSAGES_URL: http://localhost:${VITALS_INBOX_PORT:-9788}
      VITALS_HOST_PORT: ${VITALS_HOST_PORT:-9786}
      VITALS_SCHEDULERS: ${VITALS_SCHEDULERS:-}
      DASK_DISTRIBUTED__COMM__TLS__CA_FILE:
      DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT:
      DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY:
      DASK_VITALS__DIRECTORY: /state/recordings
      VITALS_TARGETS: ${VITALS_TARGETS:-}
      VITALS_TOKEN: ${VITALS_TOKEN:-}
      VITALS_PUSH_TOKEN: ${VITALS_PUSH_TOKEN:-}
      VITALS_PUSH_TLS_CERT: ${VITALS_PUSH_TLS_CERT:-}
      VITALS_PUSH_TLS_KEY: ${VITALS_PUSH_TLS_KEY:-}
    ports:
      - ${VITALS_BIND:-127.0.0.1}:${VITALS_DOCS_PORT:-9787}:9787
      - ${VITALS_BIND:-127.0.0.1}:${VITALS_INBOX_PORT:-9788}:9788
      # Alertmanager is reached through this service, which refuses the requests of other sites' pages.
      - ${VITALS_BIND:-127.0.0.1}:${ALERTMANAGER_PORT:-9093}:9093
      # Nothing listens behind this one unless VITALS_PUSH_TOKEN is set.
      - ${VITALS_PUSH_BIND:-127.0.0.1}:${VITALS_PUSH_PORT:-${VITALS_PUSH_TOKEN:+9789}}:9789
    volumes:
      # The parent of every user's folder. Only macOS sets that variable, and there Docker shares /private.
      - ${VITALS_RECORDINGS:-${__CF_USER_TEXT_ENCODING:+/private}/var/tmp}:/recordings/host:ro
      - ${VITALS_TARGETS_FOLDER:-./targets}:/targets:ro
      - demo-recordings:/recordings/demo:ro
      - exporter-state:/state
      - site:/site
    healthcheck:
      <<: *health
      interval: 5s
      test: [CMD, python, -S, -c, "import urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:9787/health')"]

  prometheus:
    <<: *service
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.14.0}
    entrypoint: [/bin/sh, -c, 'exec /bin/prometheus ${VITALS_PUSH_TOKEN:+--web.enable-remote-write-receiver} "$$@"', --]
    command:
      - --config.file=/config/alerts/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=${PROMETHEUS_RETENTION_TIME:-15d}
      - --storage.tsdb.retention.size=${PROMETHEUS_RETENTION_SIZE:-2GB}
      - --rules.alert.resend-delay=30s
      - --web.config.file=/config/alerts/site/web.yml
      - --web.cors.origin=none
    environment:
      SSL_CERT_DIR: /etc/ssl/certs:/config/alerts/site/certs
    ports:
      - ${VITALS_BIND:-127.0.0.1}:${PROMETHEUS_PORT:-9090}:9090
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - config:/config:ro
      - site:/config/alerts/site:ro
      - prometheus-data:/prometheus
    depends_on:
      <<: *configured
      exporter: {condition: service_healthy}
      alertmanager: {condition: service_healthy}
    healthcheck:
      <<: *health
      # A refusal shows that it is up. With the password in this command, anyone on the host could read it.
      test: [CMD-SHELL, "wget -q -Y off -O /dev/null http://127.0.0.1:9090/-/ready 2>&1 | grep -q 401"]

  # Writes the webhooks, the routes and the links into a volume that only Alertmanager mounts.
  alertmanager-config:
    <<: [*service, *image]
    restart: "no"
    command: [dask-vitals, compose, --alertmanager]
    network_mode: none
    read_only: true
    volumes:
      - config:/config:ro
      - alertmanager-settings:/settings
    depends_on:
      <<: *configured
      exporter: {condition: service_started} # Which builds the image.
    environment: &alertmanager-settings
      SLACK_WEBHOOK_URL: ${SLACK_WEBHOOK_URL:-}
      SLACK_ROUTES: ${SLACK_ROUTES:-}
      VITALS_INBOX_URL: http://exporter:9788
      # Without a value, each is passed on from your environment, .env or Docker's own proxy settings.
      HTTPS_PROXY:
      https_proxy:
      HTTP_PROXY:
      http_proxy:
      ALL_PROXY:
      all_proxy:
      NO_PROXY:
      no_proxy:
      PROMETHEUS_RETENTION_TIME: ${PROMETHEUS_RETENTION_TIME:-}
      PROMETHEUS_RETENTION_SIZE: ${PROMETHEUS_RETENTION_SIZE:-}
      ALERTMANAGER_PAGES: ${ALERTMANAGER_PAGES:-}
      GRAFANA_URL: ${GRAFANA_URL:-http://localhost:${GRAFANA_PORT:-3000}}
      ALERTMANAGER_URL: ${ALERTMANAGER_URL:-http://localhost:${ALERTMANAGER_PORT:-9093}}
      VITALS_DOCS_URL: ${VITALS_DOCS_URL:-http://localhost:${VITALS_DOCS_PORT:-9787}}

  alertmanager:
    <<: *service
    image: ${ALERTMANAGER_IMAGE:-prom/alertmanager:v0.34.0}
    entrypoint: [/bin/sh, -c, 'exec /bin/alertmanager --web.external-url="$$(cat /settings/external.url)" "$$@"', --]
    command:
      - --config.file=/settings/alertmanager.yml
      - --storage.path=/alertmanager
      # It saves silences and what it has sent only then, and at a clean exit.
      - --data.maintenance-interval=1s
      - --web.config.file=/site/web.yml
      - --web.route-prefix=/
      - --cluster.listen-address=
    # It reads none of these, but Compose starts it afresh when one of them changes.
    environment: *alertmanager-settings
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - config:/config:ro
      - alertmanager-settings:/settings:ro
      - alertmanager-data:/alertmanager
      - site:/site:ro
    depends_on:
      exporter: {condition: service_healthy}
      alertmanager-config: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "wget -q -Y off -O /dev/null http://127.0.0.1:9093/-/ready 2>&1 | grep -q 401"]

  grafana:
    <<: *service
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.4.11}
    # The exporter writes the login there, as Grafana's own environment variables.
    entrypoint: [/bin/sh, -c, ". /site/grafana.sh && exec /run.sh"]
    env_file: dashboards/provisioning/grafana.env
    environment:
      <<: [*direct, *password]
      GF_PATHS_PROVISIONING: /config/dashboards/provisioning
      GF_SERVER_ROOT_URL: ${GRAFANA_URL:-http://localhost:${GRAFANA_PORT:-3000}}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /config/dashboards/json/scheduler.json
      VITALS_DASHBOARDS: /config/dashboards/json
      VITALS_PROMETHEUS_URL: http://prometheus:9090
    ports:
      - ${VITALS_BIND:-127.0.0.1}:${GRAFANA_PORT:-3000}:3000
    volumes:
      - config:/config:ro
      - site:/site:ro
      - grafana-data:/var/lib/grafana
    # It starts last, so that the alerts run even if it cannot.
    depends_on:
      <<: *configured
      prometheus: {condition: service_started}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  demo:
    <<: [*service, *image]
    profiles: [demo]
    command: [dask-vitals, demo, --endless]
    init: true
    stop_grace_period: 60s # Each of its three processes gets 15 s, and a killed scheduler would be a death.
    environment:
      DASK_VITALS__DIRECTORY: /recordings
    volumes:
      - demo-recordings:/recordings
    depends_on:
      prometheus: {condition: service_healthy}

volumes:
  alertmanager-data:
  alertmanager-settings:
  config:
  demo-recordings:
  exporter-state:
  grafana-data:
  prometheus-data:
  site:
