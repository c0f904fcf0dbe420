apiVersion: 1
providers:
  - name: tensorgate
    type: file
    options:
      path: /etc/grafana/dashboards
