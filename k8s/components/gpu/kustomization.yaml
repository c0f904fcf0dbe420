# One NVIDIA GPU for each replica.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: deployment.yaml
images:
  - {name: tensorgate, newTag: gpu}
