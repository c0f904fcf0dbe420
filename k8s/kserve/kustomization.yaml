# The runtime alone. inference-service.yaml is an example to copy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - serving-runtime.yaml
