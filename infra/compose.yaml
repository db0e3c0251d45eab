# Forewarn on one machine. Run compose/setup.sh once, and then `docker compose up -d` in this
# folder. docs/guides/deploy.md has the rest.
name: forewarn

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-image: &image
  image: forewarn:local
  pull_policy: never

x-settings: &settings
  FOREWARN_CONFIG: /etc/forewarn/forewarn.toml
  FOREWARN_TOKENS: /var/lib/forewarn/tokens/tokens.toml
  FOREWARN_BUNDLES: /var/lib/forewarn/bundles
  FOREWARN_KAFKA: kafka:9092
  FOREWARN_TRITON: triton:8001 # asked only for a judge or a probe

x-history: &history
  FOREWARN_CLICKHOUSE: http://forewarn:${CLICKHOUSE_PASSWORD:?run compose/setup.sh}@clickhouse:8123/forewarn

x-role: &role
  <<: [*service, *image]
  environment: *settings
  volumes:
    # Folders and not files, so that the roles see an edit that replaces a file.
    - ./compose/settings:/etc/forewarn:ro
    - tokens:/var/lib/forewarn/tokens:ro
    - bundles:/var/lib/forewarn/bundles:ro
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  init: true
  stop_grace_period: 60s
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as r; r.urlopen('http://127.0.0.1:8470/healthz', timeout=4)
    interval: 10s
    timeout: 5s
    start_period: 60s
  depends_on:
    kafka: {condition: service_healthy}

x-role-with-history: &role-with-history
  <<: *role
  environment:
    <<: [*settings, *history]
  depends_on:
    kafka: {condition: service_healthy}
    clickhouse: {condition: service_healthy}

services:
  gateway:
    <<: *role-with-history
    command: [up, --role, gateway, --host, 0.0.0.0, --grpc-port, "4317"]
    ports: ["127.0.0.1:8470:8470", "127.0.0.1:4317:4317"]

  worker:
    <<: *role
    command: [up, --role, worker, --host, 0.0.0.0]
    deploy: {replicas: 2}

  controller:
    <<: *role
    command: [up, --role, controller, --host, 0.0.0.0]

  recorder:
    <<: *role-with-history
    command: [up, --role, recorder, --host, 0.0.0.0]

  # Any other command: docker compose run --rm cli COMMAND. It also builds the roles' image.
  cli:
    <<: *image
    profiles: [cli]
    build:
      context: ..
      dockerfile: infra/Dockerfile
      args:
        EXTRAS: ${EXTRAS:-}
    environment:
      <<: *settings
      FOREWARN_URL: http://gateway:8470
      FOREWARN_TOKEN: ${ADMIN_TOKEN:-}
    volumes:
      - ./compose/settings:/etc/forewarn:ro
      - tokens:/var/lib/forewarn/tokens
      - bundles:/var/lib/forewarn/bundles
    cap_drop: [ALL]
    init: true

  # It has no password, so its port is not published.
  kafka:
    <<: *service
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: [kafka:/var/lib/kafka/data]
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, kafka:9092, --list]
      interval: 30s
      timeout: 20s
      start_period: 90s

  clickhouse:
    <<: *service
    image: clickhouse/clickhouse-server:26.8
    environment:
      CLICKHOUSE_USER: forewarn
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run compose/setup.sh}
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./clickhouse/logs.xml:/etc/clickhouse-server/config.d/logs.xml:ro
    ulimits: {nofile: 262144}
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  # It has no password either, and is reached through Grafana.
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    volumes:
      - prometheus:/prometheus
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
    secrets: [metrics-token]

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run compose/setup.sh}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/forewarn.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./compose/grafana-source.yml:/etc/grafana/provisioning/datasources/forewarn.yml:ro
      - ./compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/forewarn.yml:ro
      - ./monitoring/dashboard.json:/etc/grafana/dashboards/forewarn.json:ro
    depends_on: [prometheus]

  triton:
    <<: *service
    profiles: [gpu]
    build: {context: .., dockerfile: infra/triton/Dockerfile}
    command: [--auditor, /judge, --gpus, "${GPUS:-1}"]
    volumes:
      - type: bind
        source: ${JUDGE:-../judge}
        target: /judge
        read_only: true
        bind: {create_host_path: false}
      - models:/root/.cache/huggingface
    shm_size: 2gb
    ulimits: {memlock: -1}
    stop_grace_period: 30s
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

secrets:
  metrics-token: {environment: METRICS_TOKEN}

volumes:
  bundles:
  clickhouse:
  grafana:
  kafka:
  models:
  prometheus:
  tokens:
