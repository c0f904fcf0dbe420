# Three to ten replicas with a GPU each, sharing a bucket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/bucket
  - ../../components/gpu
patches:
  - path: deployment.yaml
