# The runtime alone. The two inference services are examples to copy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - serving-runtime.yaml
