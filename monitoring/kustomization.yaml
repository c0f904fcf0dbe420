# The part of k8s/monitoring that needs these files: Kustomize reads none from outside its folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - prometheus-rule.yaml
configMapGenerator:
  - name: tensorgate-dashboards
    files:
      - dashboards/tensorgate-serving.json
      - dashboards/tensorgate-models.json
      - dashboards/tensorgate-machines.json
    options:
      disableNameSuffixHash: true
      labels:
        # What the sidecar of Grafana's Helm chart looks for.
        grafana_dashboard: "1"
