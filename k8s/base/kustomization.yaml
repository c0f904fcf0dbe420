# What every overlay shares. It has no place for the store: a component adds one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
labels:
  - pairs:
      app.kubernetes.io/name: tensorgate
    includeSelectors: true
