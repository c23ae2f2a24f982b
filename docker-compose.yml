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

services:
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
    read_only: true
    environment:
      VITALS_TARGETS: ${VITALS_TARGETS:-}
      VITALS_TOKEN: ${VITALS_TOKEN:-}
    ports:
      - ${VITALS_BIND:-127.0.0.1}:${VITALS_DOCS_PORT:-9787}:9787
      - ${VITALS_BIND:-127.0.0.1}:${VITALS_INBOX_PORT:-9788}:9788
    volumes:
      # The parent of every user's folder. A folder that Docker created would belong to root.
      - type: bind
        source: ${VITALS_RECORDINGS:-/var/tmp}
        target: /recordings/host
        read_only: true
        bind: {create_host_path: false}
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
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=${PROMETHEUS_RETENTION_TIME:-15d}
      - --storage.tsdb.retention.size=${PROMETHEUS_RETENTION_SIZE:-2GB}
      - --rules.alert.resend-delay=30s
    environment:
      SSL_CERT_DIR: /etc/ssl/certs:/etc/prometheus/site/certs
    ports:
      - ${VITALS_BIND:-127.0.0.1}:${PROMETHEUS_PORT:-9090}:9090
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - ./alerts/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts/rules.yml:/etc/prometheus/rules.yml:ro
      - site:/etc/prometheus/site:ro
      - prometheus-data:/prometheus
    depends_on:
      exporter: {condition: service_healthy}
      alertmanager: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *service
    image: ${ALERTMANAGER_IMAGE:-prom/alertmanager:v0.34.0}
    entrypoint: [/bin/sh, /etc/dask-vitals/start-alertmanager.sh]
    command: [--storage.path=/alertmanager]
    environment:
      SLACK_WEBHOOK_URL: ${SLACK_WEBHOOK_URL:-}
      VITALS_INBOX_URL: http://exporter:9788
      GRAFANA_URL: ${GRAFANA_URL:-http://localhost:${GRAFANA_PORT:-3000}}
      ALERTMANAGER_URL: ${ALERTMANAGER_URL:-http://localhost:${ALERTMANAGER_PORT:-9093}}
      VITALS_DOCS_URL: ${VITALS_DOCS_URL:-http://localhost:${VITALS_DOCS_PORT:-9787}}
    ports:
      - ${VITALS_BIND:-127.0.0.1}:${ALERTMANAGER_PORT:-9093}:9093
    volumes:
      - ./alerts:/etc/dask-vitals:ro
      - alertmanager-data:/alertmanager
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *service
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.4.11}
    # Anyone may view. Unless a password is given, the admin gets a random one that nobody knows.
    entrypoint:
      - /bin/sh
      - -c
      - GF_SECURITY_ADMIN_PASSWORD="$${GRAFANA_ADMIN_PASSWORD:-$$(head -c 24 /dev/urandom | base64)}" exec /run.sh
    env_file: dashboards/provisioning/grafana.env
    environment:
      GRAFANA_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-}
      GF_SERVER_ROOT_URL: ${GRAFANA_URL:-http://localhost:${GRAFANA_PORT:-3000}}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/dashboards/scheduler.json
      VITALS_DASHBOARDS: /etc/dashboards
      VITALS_PROMETHEUS_URL: http://prometheus:9090
    ports:
      - ${VITALS_BIND:-127.0.0.1}:${GRAFANA_PORT:-3000}:3000
    volumes:
      - ./dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/json:/etc/dashboards:ro
      - grafana-data:/var/lib/grafana
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -Y, "off", -O, /dev/null, "http://127.0.0.1:3000/api/health"]

  demo:
    <<: [*service, *image]
    profiles: [demo]
    command: [dask-vitals, demo, --endless]
    init: true
    stop_grace_period: 30s
    environment:
      DASK_VITALS__DIRECTORY: /recordings
    volumes:
      - demo-recordings:/recordings
    depends_on:
      prometheus: {condition: service_healthy}

volumes:
  alertmanager-data:
  demo-recordings:
  exporter-state:
  grafana-data:
  prometheus-data:
  site:
