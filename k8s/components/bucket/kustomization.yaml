# Several replicas that share a bucket, and nothing else.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - autoscaler.yaml
  - disruption-budget.yaml
patches:
  - path: deployment.yaml
