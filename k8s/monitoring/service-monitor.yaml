apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tensorgate
spec:
  # The alerts look for job="tensorgate", whatever the Service is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorgate
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
