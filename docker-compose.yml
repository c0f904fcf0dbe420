# tensorgate on ports 8000 and 8001 (gRPC), Grafana on 3000 and Prometheus on 9090, all on loopback.
# For a GPU or a Jetson, add `-f docker-compose.yml -f docker-compose.gpu.yml` or `.jetson.yml`.
name: tensorgate

x-confined: &confined
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  tensorgate:
    <<: *confined
    image: tensorgate:cpu
    pull_policy: build
    build:
      context: .
      target: cpu
    # Unless it is given an admin key, it makes a random one and keeps it in the volume.
    entrypoint:
      - sh
      - -euc
      - |
        if [ -z "$$TENSORGATE_ADMIN_KEY" ]; then
          [ -s admin-key ] || (umask 077; python -Ic 'import secrets; print(secrets.token_hex())' >admin-key)
          TENSORGATE_ADMIN_KEY=$$(cat admin-key)
        fi
        exec tensorgate "$$@"
      - tensorgate
    command: [serve, --example, --grpc-port=8001]
    environment:
      TENSORGATE_ADMIN_KEY: ${TENSORGATE_ADMIN_KEY:-}
      TENSORGATE_INFER_KEY: ${TENSORGATE_INFER_KEY:-}
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    volumes: ["store:/var/lib/tensorgate"]
    read_only: true
    tmpfs: [/tmp]
    init: true
    # Requests in flight get 20 s to finish.
    stop_grace_period: 30s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.13.1
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    read_only: true

  grafana:
    <<: *confined
    image: grafana/grafana:13.2.3
    depends_on: [prometheus]
    environment:
      # Anyone on this machine may look. There is no account, and so no password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tensorgate-serving.json
      # It sends and downloads nothing.
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./monitoring/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./monitoring/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./monitoring/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  store:
  prometheus:
  grafana:
