# For a cluster with the Prometheus Operator. Apply it beside any overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service-monitor.yaml
  - ../../monitoring
labels:
  - pairs:
      app.kubernetes.io/name: tensorgate
      # kube-prometheus-stack takes only what is labelled with the name of its Helm release.
      release: kube-prometheus-stack
